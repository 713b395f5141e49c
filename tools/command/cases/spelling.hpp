#pragma once

// Names as kernel authors write them: in any letter case, with or without underscores, or as other
// libraries have them. Each function returns lastbit's name, or `given` if it knows none.

#include <string>
#include <string_view>

#include "cases/text.hpp"
#include "lastbit/catalog.hpp"

namespace lastbit::cases {

Texts operation_names();
Texts tensor_names(const Operation& operation, bool (TensorField::*is_listed)() const);

std::string operation_name(std::string_view given);
std::string input_name(const Operation& operation, std::string_view given);
/// Of an output, or of an input that one overwrites.
std::string output_name(const Operation& operation, std::string_view given);
std::string option_name(const Operation& operation, std::string_view given);

/// An option's flag, without its dashes. `--format` and `--layout` are about files.
inline std::string flag_of(const std::string& option) {
  return option == "format" || option == "layout" ? "weight-" + option : option;
}

}  // namespace lastbit::cases
