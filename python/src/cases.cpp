// A case crosses to and from Python as its file holds it: (metadata, tensors), two dicts.

#include "cases.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <cstring>
#include <string>

#include "arrays.hpp"
#include "cases/compute.hpp"
#include "cases/reshape.hpp"
#include "cases/text.hpp"
#include "diagnosis/report.hpp"
#include "generator/generate.hpp"
#include "gil.hpp"
#include "settings.hpp"

namespace lastbit::python {
namespace {

using cases::Array;
using cases::Case;

nb::str text_of(const std::string& text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

using Settings = std::map<std::string, std::string>;

/// Calls `body` without the GIL, and raises its refusals as ValueError.
template <class Body>
auto unlocked(const Body& body) {
  try {
    const Unlocked released;
    return body();
  } catch (const cases::Error& error) {
    raise(PyExc_ValueError, error.what());
  }
}

Array borrowed(nb::handle array, const std::string& name) {
  const Label label{"lastbit.testing", name.c_str(), kAllDTypes};
  Tensor tensor;
  view_of(array, label, tensor);
  if (tensor.device != Device::cpu) label.refuse(PyExc_ValueError, "a host tensor", "a device one");
  return unlocked([&] { return Array::borrow(tensor); });
}

nb::object copied(const Array& array, bool as_torch) {
  const Torch* torch = as_torch ? Torch::get() : nullptr;
  Allocation unused;
  nb::object copy = torch != nullptr ? torch->allocate(array.view, unused)
                                     : NumPy::get().allocate(array.view, unused);
  if (array.size() > 0) std::memcpy(data_of(copy), array.view.data, array.bytes.size());
  return copy;
}

Case from_python(const Settings& metadata, const nb::dict& tensors) {
  cases::TensorFile file{{}, metadata, {}};
  for (const auto& [key, array] : tensors) {
    const auto name = nb::cast<std::string>(key);
    file.tensors[name] = borrowed(array, name);
  }
  return unlocked([&] { return cases::case_from_file(file); });
}

/// With the shapes that the operation takes.
Case to_compute(const Settings& metadata, const nb::dict& tensors) {
  Case contents = from_python(metadata, tensors);
  unlocked([&] {
    cases::reshape_inputs(contents);
    cases::reshape_outputs(contents);
  });
  return contents;
}

nb::tuple to_python(const Case& contents, bool as_torch) {
  const cases::TensorFile file = cases::case_to_file(contents);
  const nb::dict metadata;
  const nb::dict tensors;
  for (const auto& [key, value] : file.metadata) metadata[text_of(key)] = text_of(value);
  for (const auto& [key, array] : file.tensors) tensors[text_of(key)] = copied(array, as_torch);
  return nb::make_tuple(metadata, tensors);
}

nb::tuple read_case(const nb::bytes& path, bool as_torch) {
  const std::string name = path.c_str();
  return to_python(unlocked([&] { return cases::read_case(name); }), as_torch);
}

void write_case(const nb::bytes& path, const Settings& metadata, const nb::dict& tensors) {
  const std::string name = path.c_str();
  const Case contents = from_python(metadata, tensors);
  unlocked([&] {
    cases::bind_inputs(contents);  // Refuses bad options before they reach a file.
    cases::write_case(name, contents);
  });
  const auto warning = cases::format_warning(name);
  if (warning && PyErr_WarnEx(PyExc_UserWarning, warning->c_str(), 2) != 0) {
    throw nb::python_error();
  }
}

nb::tuple run_case(const Settings& metadata, const nb::dict& tensors, bool as_torch) {
  const Case contents = to_compute(metadata, tensors);
  const Context context = current_context();
  return to_python(unlocked([&] { return cases::complete(contents, context); }), as_torch);
}

nb::tuple check_case(const Settings& metadata, const nb::dict& tensors, const char* title,
                     double search_seconds) {
  const Case contents = to_compute(metadata, tensors);
  const Context context = current_context();
  cases::Report report = unlocked(
      [&] { return cases::check_case(contents, context, {.search_seconds = search_seconds}); });
  report.path = title;
  return nb::make_tuple(report.passed(), text_of(to_text(report)), text_of(to_json(report)));
}

/// `settings` has the texts of `lastbit gen`'s own flags, by the names of the recipe's members.
cases::Recipe recipe_of(const Settings& settings) {
  cases::Recipe recipe;
  for (const auto& [name, text] : settings) recipe.set(name, text);
  return recipe;
}

nb::tuple generate_case(Settings texts, const Settings& options, bool as_torch) {
  const Context context = current_context();
  const Case made = unlocked([&] {
    cases::Recipe recipe = recipe_of(texts);
    recipe.operation = &cases::operation_named(texts["op"]);
    recipe.options = options;
    return cases::generate(recipe, context, cases::parse_integer("max_bytes", texts["max_bytes"]));
  });
  return to_python(made, as_torch);
}

nb::dict generate_suite(Settings texts, bool as_torch) {
  const Context context = current_context();
  const std::vector<cases::SuiteCase> entries = unlocked([&] {
    return cases::suite(recipe_of(texts), cases::split(texts["ops"], ','),
                        cases::split(texts["dtypes"], ','));
  });
  nb::dict made;
  for (const cases::SuiteCase& entry : entries) {
    made[text_of(entry.name)] =
        to_python(unlocked([&] { return cases::generate(entry.recipe, context); }), as_torch);
  }
  return made;
}

/// In the order in which the operation's function returns them.
nb::list output_names(const char* op) {
  const Operation& operation = *unlocked([&] { return &cases::operation_named(op); });
  nb::list names;
  for (const Role role : {Role::output, Role::inout}) {
    for (const TensorField& field : operation.tensors) {
      if (field.role == role) names.append(field.name);
    }
  }
  return names;
}

/// `settings` has the rule, and for each side the type whose bits its dtype carries, if any.
nb::tuple compare(const char* name, nb::handle actual, nb::handle reference, Settings settings) {
  Array ours = borrowed(reference, "reference");
  Array theirs = borrowed(actual, "actual");
  ours.foreign = cases::foreign_spelled(settings["reference"]);
  theirs.foreign = cases::foreign_spelled(settings["actual"]);
  const cases::TensorReport report = unlocked([&] {
    cases::Rule rule{settings.contains("inexact")};
    if (settings.contains("tolerance"))
      rule.tolerance = cases::parse_tolerance(settings["tolerance"]);
    if (settings.contains("intermediates")) {
      rule.intermediates = cases::parse_intermediates(settings["intermediates"]);
    }
    return cases::compare_without_formula(name, theirs, ours, rule);
  });
  return nb::make_tuple(report.comparison.passed(), text_of(to_text(report)),
                        text_of(to_json(report)));
}

}  // namespace

void define_case_functions(nb::module_& module) {
  module.def("read_case", read_case);
  module.def("write_case", write_case);
  module.def("run_case", run_case);
  module.def("check_case", check_case);
  module.def("generate_case", generate_case);
  module.def("generate_suite", generate_suite);
  module.def("output_names", output_names);
  module.def("compare", compare, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
}

}  // namespace lastbit::python
