#pragma once

#include "errors.hpp"

namespace lastbit::python {

/// Adds what lastbit.testing needs: the command line's own reading, comparing and reporting.
void define_case_functions(nb::module_& module);

}  // namespace lastbit::python
