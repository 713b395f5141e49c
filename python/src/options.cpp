#include "options.hpp"

#include <string_view>

#include "cases/spelling.hpp"

namespace lastbit::python {

const Operation& operation_named(const char* name) {
  if (const Operation* operation = find_operation(name)) return *operation;
  Label{"lastbit", "operation"}.refuse(PyExc_ValueError,
                                       "one of " + cases::join(cases::operation_names()), name);
}

const OptionField& option_named(const Operation& operation, const char* name) {
  for (const OptionField& field : operation.options) {
    if (std::string_view(name) == field.name) return field;
  }
  // The library's refusal lists the options.
  raise(PyExc_ValueError, Call(operation).set_number(name, 0).message());
}

void set_option(Call& call, const OptionField& field, nb::handle value) {
  const Label label{call.operation().name, field.name};
  if (!choices(field.type).empty()) {
    if (!PyUnicode_Check(value.ptr())) label.refuse(PyExc_TypeError, "a str", type_of(value));
    Py_ssize_t length = 0;
    const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &length);
    if (text == nullptr) throw nb::python_error();
    check(call.set_choice(field.name, {text, static_cast<size_t>(length)}));
    return;
  }
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    label.refuse(PyExc_TypeError, "a number", type_of(value));
  }
  check(call.set_number(field.name, number));
}

}  // namespace lastbit::python
