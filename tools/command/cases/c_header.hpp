#pragma once

#include <string>

#include "cases/case.hpp"

namespace lastbit::cases {

/// Writes a case as C99 constants that need only <stdint.h>: an array of bit patterns for each
/// tensor, and a `struct lb_case` that lists them. Names begin with the file's stem.
void write_c_header(const std::string& path, const Case& contents);

}  // namespace lastbit::cases
