#pragma once

// Tuples' items, without the checks where the ABI allows that.

#include "errors.hpp"

namespace lastbit::python {

inline nb::handle item(nb::handle tuple, size_t index) {
#ifdef Py_LIMITED_API
  return PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(index));
#else
  return PyTuple_GET_ITEM(tuple.ptr(), static_cast<Py_ssize_t>(index));
#endif
}

/// Fills a place in a new tuple.
inline void set_item(nb::handle tuple, size_t index, nb::object value) {
#ifdef Py_LIMITED_API
  PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(index), value.release().ptr());
#else
  PyTuple_SET_ITEM(tuple.ptr(), static_cast<Py_ssize_t>(index), value.release().ptr());
#endif
}

}  // namespace lastbit::python
