#include "cases/case.hpp"

#include <algorithm>

#include "cases/blueprint.hpp"
#include "cases/json.hpp"
#include "cases/spelling.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

[[noreturn]] void refuse_name(const Operation& operation, std::string_view name, bool input) {
  const Texts known =
      tensor_names(operation, input ? &TensorField::is_read : &TensorField::is_written);
  fail(operation.name, ": got the ", input ? "input " : "output ", quote(name),
       ", expected one of ", join(known));
}

void read_metadata(const std::map<std::string, std::string>& metadata, Case& into) {
  const auto text = [&](const char* key) {
    const auto found = metadata.find(key);
    return found == metadata.end() ? nullptr : &found->second;
  };
  if (text("format") == nullptr || *text("format") != kCaseFormat) {
    fail("format: expected the metadata '", kCaseFormat, "', got ",
         text("format") == nullptr ? "none" : quote(*text("format")),
         "; for loose tensors name the operation with --op");
  }
  if (text("op") == nullptr) fail("op: expected an operation's name in the metadata, got none");
  into.operation = &operation_named(*text("op"));
  if (const std::string* const origin = text("origin")) into.origin = *origin;
  if (const std::string* const params = text("params")) {
    const Json given = within("params", [&] { return parse_json(*params); });
    Json::object_t spelled;
    for (const auto& [key, value] : expect(given, Kind::object, "params").items()) {
      const std::string name = option_name(*into.operation, key);
      if (name != key && (given.contains(name) || spelled.count(name) > 0)) {
        fail("params: ", name, " is given twice");
      }
      spelled.emplace_back(name, value);
    }
    into.params = one_line(spelled);
  }
  if (const std::string* const inexact = text("inexact")) {
    const Json list = within("inexact", [&] { return parse_json(*inexact); });
    for (const Json& item : expect(list, Kind::array, "inexact")) {
      const std::string name = expect(item, Kind::string, "inexact");
      into.inexact.push_back(
          within("inexact", [&] { return require_output(*into.operation, name); }));
    }
  }
  if (const std::string* const tolerance = text("tolerance")) {
    into.tolerance = parse_tolerance(*tolerance);
  }
  if (const std::string* const dtype = text("intermediates")) {
    into.intermediates = parse_intermediates(*dtype);
  }
}

Json option_value(const OptionField& field, const std::string& text) {
  if (const auto known = choices(field.type); !known.empty()) {
    return known[parse_name<uint8_t>(field.name, text, known)];
  }
  if (field.type == OptionType::boolean) {
    if (text == "true" || text == "True" || text == "1") return true;
    if (text == "false" || text == "False" || text == "0") return false;
    fail(field.name, ": expected true or false, got ", quote(text));
  }
  if (field.type == OptionType::real || field.type == OptionType::optional_real) {
    return parse_real(field.name, text);
  }
  return parse_integer(field.name, text);
}

}  // namespace

std::string Case::option(const std::string& name) const {
  const Json value = parse_json(params)[name];
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : one_line(value);
}

void Case::set_option(const std::string& name, const std::optional<std::string>& text) {
  const std::string spelled = option_name(*operation, name);
  const auto field = std::ranges::find(operation->options, spelled, &OptionField::name);
  // The library's error lists the options.
  if (field == operation->options.end()) return require(Call(*operation).set_choice(name, ""));
  Json values = parse_json(params);
  values[spelled] = text ? option_value(*field, *text) : Json();
  params = one_line(values);
}

Call bind_inputs(const Case& contents) {
  const Operation& operation = *contents.operation;
  Call call(operation);
  Json params = parse_json(contents.params);
  for (const auto& [name, value] : params.items()) {
    const auto field = std::ranges::find(operation.options, name, &OptionField::name);
    const bool is_flag = field != operation.options.end() && field->type == OptionType::boolean;
    if (value.is_string()) {
      require(call.set_choice(name, value.get<std::string>()));
    } else if (value.is_number() || (value.is_boolean() && is_flag)) {
      require(call.set_number(name, number_of(value)));
    } else if (!value.is_null()) {
      fail(operation.name, ": option ", quote(name), ": expected a name or a number, got ",
           quote(one_line(value)));
    }
  }
  for (const OptionField& field : operation.options) {
    if (field.presence == Presence::required && params[field.name].is_null()) {
      fail(operation.name, ": ", field.name, ": expected a value (it has no default), got none");
    }
  }
  for (const auto& [name, array] : contents.inputs) {
    require_input(operation, name);
    *call.input(name) = array.view;
  }
  return call;
}

const Operation& operation_named(std::string_view name) {
  if (const Operation* const operation = find_operation(operation_name(name))) return *operation;
  fail("op: got ", quote(name), ", expected one of ", join(operation_names()));
}

const TensorField* input_field(const Operation& operation, std::string_view name) {
  for (const TensorField& field : operation.tensors) {
    if (field.is_read() && name == field.name) return &field;
  }
  return nullptr;
}

const TensorField* output_field(const Operation& operation, std::string_view name) {
  if (const auto front = output_in_front_of(operation, name); !front.empty()) name = front;
  for (const TensorField& field : operation.tensors) {
    if (field.is_written() && name == field.name) return &field;
  }
  for (const TensorField& field : operation.tensors) {
    for (const char* input : field.in_place_of) {
      if (input != nullptr && name == input) return &field;
    }
  }
  return nullptr;
}

std::string require_input(const Operation& operation, std::string_view name) {
  std::string spelled = input_name(operation, name);
  if (input_field(operation, spelled) == nullptr) refuse_name(operation, name, true);
  return spelled;
}

std::string require_output(const Operation& operation, std::string_view name) {
  std::string spelled = output_name(operation, name);
  if (output_field(operation, spelled) == nullptr) refuse_name(operation, name, false);
  return spelled;
}

void add_tensor(Arrays& arrays, std::string_view prefix, const std::string& name,
                const Array& array) {
  if (!arrays.emplace(name, array).second) fail(prefix, name, " is given twice");
}

double parse_tolerance(std::string_view text) {
  const double tolerance = parse_real("tolerance", text);
  if (tolerance < 0) fail("tolerance: expected at least 0, got ", tolerance);
  return tolerance;
}

DType parse_intermediates(std::string_view text) {
  const auto dtype = parse_name<DType>("intermediates", text);
  if (size_of(dtype) != 2) fail("intermediates: expected bf16 or f16, got ", dtype);
  return dtype;
}

bool is_case(const TensorFile& file) {
  const auto format = file.metadata.find("format");
  return format != file.metadata.end() && format->second == kCaseFormat;
}

Case case_from_file(const TensorFile& file) {
  Case result;
  read_metadata(file.metadata, result);
  for (const auto& [name, array] : file.all()) {
    if (name.starts_with(kInputPrefix)) {
      add_tensor(result.inputs, kInputPrefix,
                 require_input(*result.operation, name.substr(kInputPrefix.size())), array);
    } else if (name.starts_with(kOutputPrefix)) {
      add_tensor(result.outputs, kOutputPrefix,
                 require_output(*result.operation, name.substr(kOutputPrefix.size())), array);
    } else {
      fail("expected tensors named in.NAME and out.NAME, got ", quote(name));
    }
  }
  return result;
}

TensorFile case_to_file(const Case& contents) {
  TensorFile file;
  file.metadata = {{"format", std::string(kCaseFormat)},
                   {"op", contents.operation->name},
                   {"params", contents.params},
                   {"origin", contents.origin},
                   {"inexact", one_line(contents.inexact)}};
  if (contents.tolerance) file.metadata["tolerance"] = one_line(*contents.tolerance);
  if (contents.intermediates) file.metadata["intermediates"] = name_of(*contents.intermediates);
  for (const auto& [name, array] : contents.inputs)
    file.tensors[concat(kInputPrefix, name)] = array;
  for (const auto& [name, array] : contents.outputs) {
    file.tensors[concat(kOutputPrefix, name)] = array;
  }
  return file;
}

Case read_case(const std::string& path, const ReadOptions& options) {
  const TensorFile file = read_tensor_file(path, options);
  return within(path, [&] { return case_from_file(file); });
}

std::optional<std::string> format_warning(const std::string& path) {
  for (const char* suffix : {".safetensors", ".npz", ".npy", ".h"}) {
    if (has_suffix(path, suffix)) return std::nullopt;
  }
  return concat(escaped(path), " is written as safetensors; for another format end its name in ",
                ".npz or .h");
}

void write_case(const std::string& path, const Case& contents) {
  if (has_suffix(path, ".h")) {
    write_c_header(path, contents);
  } else {
    write_tensor_file(path, case_to_file(contents));
  }
}

}  // namespace lastbit::cases
