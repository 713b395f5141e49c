#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "lastbit/status.hpp"
#include "lastbit/tensor.hpp"

namespace lastbit::python {

namespace nb = nanobind;

[[noreturn]] inline void raise(PyObject* type, const std::string& message) {
  // Unlike PyErr_SetString, this survives a message that was cut inside a UTF-8 sequence.
  PyErr_Format(type, "%s", message.c_str());
  throw nb::python_error();
}

inline PyObject* exception_for(Code code) {
  if (code == Code::invalid_argument) return PyExc_ValueError;
  if (code == Code::invalid_dtype) return PyExc_TypeError;
  return code == Code::out_of_memory ? PyExc_MemoryError : PyExc_RuntimeError;
}

inline void check(const Status& status) {
  if (!status.ok()) raise(exception_for(status.code()), status.message());
}

/// An argument, as errors name it.
struct Label {
  const char* operation;
  const char* argument;
  DTypeSet dtypes = kUsualFloats;  // Those that it may have.

  std::string dtype_names() const {
    std::string names;
    for (const DType dtype : dtypes) {
      names.append(dtypes.separator(dtype)).append(info_of(dtype).python);
    }
    return names;
  }

  [[noreturn]] void refuse(PyObject* type, const std::string& expected,
                           const std::string& got) const {
    raise(type,
          std::string(operation) + ": " + argument + ": expected " + expected + ", got " + got);
  }
};

inline std::string type_of(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace lastbit::python
