#pragma once

// Whether strided views share memory. Views that interleave, as q and k of one projection do, have
// overlapping address ranges and no common element, so ranges alone cannot tell.

#include <cstdint>

#include "lastbit/tensor.hpp"

namespace lastbit::detail {

/// The addresses [begin, end) that a view spans; empty for an empty view.
struct Extent {
  uintptr_t begin;
  uintptr_t end;

  bool meets(const Extent& other) const { return begin < other.end && other.begin < end; }
};

/// `undecided`: the strides are so irregular that a bounded search could not settle it.
enum class Overlap : uint8_t { none, some, undecided };

/// Both take views that are not empty and whose sizes do not overflow.
Overlap overlap(const Tensor& first, const Tensor& second);
Overlap self_overlap(const Tensor& tensor);

/// The same elements in the same order and dtype.
bool same_view(const Tensor& first, const Tensor& second);

}  // namespace lastbit::detail
