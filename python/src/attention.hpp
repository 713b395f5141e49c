#pragma once

#include "errors.hpp"

namespace lastbit::python {

/// (kernel, block, splits, lanes), or nothing if the order does not take the call. Each tensor is
/// its dtype's name and then its lengths; an absent one is empty.
nb::tuple attention_plan(const char* order, const nb::tuple& q, const nb::tuple& k,
                         const nb::tuple& v, const nb::tuple& mask, bool causal);

}  // namespace lastbit::python
