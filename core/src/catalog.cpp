#include "lastbit/catalog.hpp"

#include <optional>

#include "lastbit/names.hpp"
#include "operation.hpp"

namespace lastbit {
namespace {

#define LASTBIT_ENTRY(name, Args) &detail::name##_operation,
constexpr const Operation* kOperations[] = {LASTBIT_FOR_EACH_OPERATION(LASTBIT_ENTRY)};
#undef LASTBIT_ENTRY

const OptionField* find_option(const Operation& operation, std::string_view name, Status& status) {
  for (const OptionField& field : operation.options) {
    if (name == field.name) return &field;
  }
  status = Status(Code::invalid_argument);
  status << operation.name << ": got the option '" << name << "', expected ";
  if (operation.options.empty()) status << "none";
  for (const OptionField& field : operation.options) {
    status << (&field == operation.options.data() ? "one of " : ", ") << field.name;
  }
  return nullptr;
}

Status wrong_kind(const Operation& operation, const OptionField& field, const char* got) {
  const char* expected = "a number";
  if (!choices(field.type).empty()) expected = "a name";
  if (field.type == OptionType::boolean) expected = "true or false";
  if (field.type == OptionType::integer || field.type == OptionType::optional_integer) {
    expected = "an integer within 2^53";
  }
  return Status(Code::invalid_argument)
         << operation.name << ": " << field.name << ": expected " << expected << ", got " << got;
}

}  // namespace

std::span<const Operation* const> operations() { return kOperations; }

const Operation* find_operation(std::string_view name) {
  for (const Operation* operation : kOperations) {
    if (name == operation->name) return operation;
  }
  return nullptr;
}

Tensor* Call::input(std::string_view name) {
  for (const TensorField& field : operation_->tensors) {
    if (field.is_read() && name == field.name) return &tensor(field);
  }
  return nullptr;
}

Tensor* Call::output(std::string_view name) {
  for (const TensorField& field : operation_->tensors) {
    if (field.is_written() && name == field.name) return &tensor(field);
  }
  return nullptr;
}

Status Call::set_choice(std::string_view option, std::string_view value) {
  Status status;
  const OptionField* field = find_option(*operation_, option, status);
  if (field == nullptr) return status;
  if (choices(field->type).empty()) return wrong_kind(*operation_, *field, "text");
  status = parse_choice(field->name, value, choices(field->type), at<uint8_t>(field->offset));
  if (status.ok()) return status;
  return Status(status.code()) << operation_->name << ": " << status.message();
}

Status Call::set_number(std::string_view option, double value) {
  Status status;
  const OptionField* field = find_option(*operation_, option, status);
  if (field == nullptr) return status;
  const bool in_range = value >= -0x1p53 && value <= 0x1p53;
  const int64_t integer = in_range ? static_cast<int64_t>(value) : 0;
  const bool whole = in_range && static_cast<double>(integer) == value;
  if (field->type == OptionType::real) {
    at<double>(field->offset) = value;
  } else if (field->type == OptionType::optional_real) {
    at<std::optional<double>>(field->offset) = value;
  } else if (field->type == OptionType::integer && whole) {
    at<int64_t>(field->offset) = integer;
  } else if (field->type == OptionType::optional_integer && whole) {
    at<std::optional<int64_t>>(field->offset) = integer;
  } else if (field->type == OptionType::boolean && (value == 0 || value == 1)) {
    at<bool>(field->offset) = value == 1;
  } else {
    return wrong_kind(*operation_, *field,
                      choices(field->type).empty() ? "another number" : "a number");
  }
  return status;
}

}  // namespace lastbit
