#pragma once

#include <cstdint>
#include <stdexcept>

#include "problem.hpp"

namespace lastbit::bench {

struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Runs the whole call once and compares its outputs with the scalar reference's, bit for bit:
/// all of them, or the first, middle and last part along the problem's cuts. Returns how many
/// values were compared, or throws `Mismatch`.
int64_t verify(const Problem& problem, const Context& context);

}  // namespace lastbit::bench
