// lastbit._native: the catalog of operations and the way to call them. Nothing here knows one
// operation from another; the typed functions are in Python.

#include "cases.hpp"
#include "lastbit/names.hpp"
#include "options.hpp"
#include "plan.hpp"
#include "settings.hpp"

namespace lastbit::python {
namespace {

const char* role_name(Role role) {
  constexpr const char* kNames[] = {"input", "index", "output", "inout"};
  return kNames[static_cast<size_t>(role)];
}

const char* kind_name(OptionType type) {
  if (!choices(type).empty()) return "str";
  if (type == OptionType::boolean) return "bool";
  return type == OptionType::integer || type == OptionType::optional_integer ? "int" : "float";
}

nb::dict catalog() {
  nb::dict all;
  for (const Operation* operation : operations()) {
    nb::list tensors;
    nb::list options;
    for (const TensorField& field : operation->tensors) {
      tensors.append(nb::make_tuple(field.name, role_name(field.role)));
    }
    for (const OptionField& field : operation->options) {
      options.append(nb::make_tuple(field.name, kind_name(field.type)));
    }
    all[operation->name] = nb::make_tuple(tensors, options);
  }
  return all;
}

/// An option's value as the library takes it: a choice's own name, and the default for None.
nb::object canonical(const char* operation, const char* option, nb::handle value) {
  Call call(operation_named(operation));
  const OptionField& field = option_named(call.operation(), option);
  if (!value.is_none()) set_option(call, field, value);
  const auto optional = [](const auto& held) { return held ? nb::cast(*held) : nb::none(); };
  switch (field.type) {
    case OptionType::boolean:
      return nb::cast(call.at<bool>(field.offset));
    case OptionType::integer:
      return nb::cast(call.at<int64_t>(field.offset));
    case OptionType::optional_integer:
      return optional(call.at<std::optional<int64_t>>(field.offset));
    case OptionType::real:
      return nb::cast(call.at<double>(field.offset));
    case OptionType::optional_real:
      return optional(call.at<std::optional<double>>(field.offset));
    default:
      return nb::cast(choices(field.type)[call.at<uint8_t>(field.offset)]);
  }
}

/// The names of the backends or targets that can run here, without the automatic choice.
template <class Enum>
nb::list available() {
  nb::list found;
  for (size_t index = 1; index < names(Enum{}).size(); ++index) {
    if (is_available(static_cast<Enum>(index))) found.append(names(Enum{})[index]);
  }
  return found;
}

nb::tuple get_settings() {
  const Settings& current = settings();
  return nb::make_tuple(name_of(current.backend), name_of(current.target), current.threads,
                        current.check_device_indices);
}

void set_settings(const char* backend, const char* target, int threads, bool check_indices) {
  Settings chosen{.threads = threads, .check_device_indices = check_indices};
  check(parse("backend", backend, chosen.backend));
  check(parse("target", target, chosen.target));
  settings() = chosen;
}

}  // namespace
}  // namespace lastbit::python

NB_MODULE(_native, module) {
  using namespace lastbit::python;
  // PyTorch's operator registry keeps plans alive past the end of the interpreter.
  nb::set_leak_warnings(false);
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<const char*, const nb::tuple&, const nb::tuple&, const nb::tuple&>())
      .def("run", &Plan::run)
      .def("validate", &Plan::validate);
  module.def("catalog", catalog);
  module.def("canonical", canonical, nb::arg(), nb::arg(), nb::arg().none());
  module.def("version", lastbit::version);
  module.def("backends", available<lastbit::Backend>);
  module.def("targets", available<lastbit::Target>);
  module.def("get_settings", get_settings);
  module.def("set_settings", set_settings);
  define_case_functions(module);
}
