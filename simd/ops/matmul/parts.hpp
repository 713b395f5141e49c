#pragma once

// The product is cut into *panels*: one pair's columns, for some rows and some terms of their
// sums. Lanes run across the columns, so every sum keeps its order.

#include <cstddef>
#include <cstdint>

#include "math/orders.hpp"
#include "simd/memory/lookahead.hpp"

namespace lastbit::detail::simd {

/// `b` is widened this many rows at a time.
inline constexpr int64_t kSlice = 16;
/// Panels begin at multiples of this many terms.
inline constexpr int64_t kDepthGrain = 128;

struct Panel {
  const std::byte* prepared;  // The rows of `a`, as `Method::prepare` left them.
  Grid b;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  float* sums;  // A pair for each row.
  const TensorCore& core;
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Requests the part of `b` that comes next, a share with each slice.
struct NextPart {
  Lookahead lines;
  int64_t lines_per_slice = 0;

  HWY_INLINE void fetch() {
    for (int64_t i = 0; i < lines_per_slice; ++i) lines.step_far();
  }
};

/// An order of summation, for one dtype.
struct Method {
  /// The size of a prepared row of kDepthGrain terms.
  int64_t grain_bytes;
  void (*prepare)(const TensorCore& core, const Grid& a, int64_t rows, int64_t depth,
                  std::byte* prepared);
  /// Continues the sums. `next` travels by value, to stay in registers.
  NextPart (*multiply)(const Panel& panel, NextPart next);
};

Method chain_method(DType dtype);
Method tensor_core_method(DType dtype, const TensorCore& core);

/// Copies 8-bit operands to `buffer` as f16, which is how the methods take them. `lines` has a row
/// for each row of `a` or column of `b`. Zeros fill the last kInterleavedTerms of each, and the
/// terms are put in the order of `core`.
Grid widened_lines(const Grid& lines, int64_t count, int64_t depth, const TensorCore& core,
                   uint16_t* buffer);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
