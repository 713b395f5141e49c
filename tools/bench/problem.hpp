#pragma once

#include <utility>
#include <vector>

#include "cases/array.hpp"
#include "memory.hpp"
#include "workloads.hpp"

namespace lastbit::bench {

using cases::require;

/// Of the rotary tables.
inline constexpr int kFirstPosition = 1000;

/// A row's call, with its tensors.
class Problem {
 public:
  /// Adds the tensors to what the arena holds.
  Problem(const Row& row, Arena& arena);

  /// Gives the states their first contents again, lest repeated calls make them drift.
  void restore() const;
  /// The bytes that the operation must read and write.
  int64_t bytes_moved() const;
  /// The call on one part of each cut's axes; a `position` of 0 is the first, and 1 the last.
  Call part(const std::vector<Cut>& cuts, double position) const;

  Call call;
  /// Without cuts the reference checks the whole call.
  std::vector<Cut> verified_cuts;

 private:
  std::vector<std::pair<Tensor, cases::Array>> saved_states_;
};

}  // namespace lastbit::bench
