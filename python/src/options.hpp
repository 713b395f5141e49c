#pragma once

// Operations and their options by name, with Python's values and errors.

#include "errors.hpp"
#include "lastbit/catalog.hpp"

namespace lastbit::python {

const Operation& operation_named(const char* name);
const OptionField& option_named(const Operation& operation, const char* name);
/// Takes a name or a number, as the option's type requires.
void set_option(Call& call, const OptionField& field, nb::handle value);

}  // namespace lastbit::python
