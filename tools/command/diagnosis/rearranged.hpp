#pragma once

// A tensor's values in other places. Nothing is copied: each value is fetched when it is read, so a
// look at a small part of a large case costs little.

#include <functional>

#include "cases/array.hpp"
#include "diagnosis/deadline.hpp"

namespace lastbit::cases {

/// What a shifted axis finds past its end.
enum class Edge : uint8_t {
  zero,
  wrapped,
  repeated,
  adjacent,  // The next value in memory, or NaN past the tensor's end.
  unknown,   // NaN.
};

/// Index i of the axis, which gets that length, has the values of index from(i).
Array reindexed(const Array& array, int axis, int64_t length,
                const std::function<int64_t(int64_t)>& from);
/// Index i has the values of index i + step.
Array shifted(const Array& array, int axis, int64_t step, Edge edge);
/// In its own shape, as if its memory had the two axes in each other's place; or the inverse.
Array transposed_in_memory(const Array& array, int first, int second, bool inverse);
Array with_values(const Array& array, const std::function<double(int64_t position)>& value);
/// In memory of its own, if it has a formula.
Array materialised(const Array& array, const Deadline& deadline);

}  // namespace lastbit::cases
