#pragma once

// How the scans reach a state. A vector holds neighbouring columns of one row, so that dot16 runs
// down the rows, with the same additions at any vector width and none across lanes.

#include <cstdint>

#include "math/dot.hpp"
#include "simd/memory/lookahead.hpp"
#include "simd/memory/shuffles.hpp"
#include "simd/scan/work.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Tokens of a [B, T, heads, width] tensor, from `column` on.
inline Grid token_rows(const Tensor& x, const Sequence& tokens, int64_t head, int64_t column = 0) {
  // An axis of length 1 may have any stride, even one that overflows in a prefetch's address.
  return grid_at(x, offset_of(x, tokens.batch, tokens.begin, head, column),
                 x.shape[1] > 1 ? x.strides[1] : 0, x.step());
}

/// A sheet's place in a state tensor.
struct SheetIndex {
  int64_t slot;
  int64_t head;
  int64_t column;

  SheetIndex in(int64_t other_slot) const { return {other_slot, head, column}; }
};

/// Writes the zeros of a share that is padding.
void clear_share(const Tensor& y, const Share& share);

/// Presents a state as sheets. A buffer has padded(rows) rows of pair_lanes() floats.
class StateSheets {
 public:
  /// `state` is [slots, heads, ., .] or absent.
  StateSheets(const Tensor& state, int row_axis, int64_t rows);

  /// An absent state, or a negative slot, reads as zeros. An absent state is not written.
  void read(const SheetIndex& at, float* buffer) const;
  void write(const float* buffer, const SheetIndex& at) const;
  /// Whether its view is a whole sheet of dense float32 rows.
  bool has_view(const SheetIndex& at) const {
    return viewable_ && at.slot >= 0 && at.column + pair_lanes() <= columns_;
  }
  /// The sheet where it lies.
  Grid view(const SheetIndex& at) const {
    const int64_t offset = offset_of(state_, at.slot, at.head) + at.column * column_stride_;
    return grid_at(state_, offset, row_stride_, column_stride_);
  }

 private:
  int64_t columns_at(const SheetIndex& at) const {
    return std::min(pair_lanes(), columns_ - at.column);
  }

  const Tensor& state_;
  int64_t rows_;
  int64_t columns_;
  int64_t row_stride_;
  int64_t column_stride_;
  bool transposed_;
  bool viewable_;
};

/// Gives the NaNs among `count` rows of `width` floats their canonical bits.
inline void make_canonical(float* rows, int64_t stride, int64_t count, int64_t width) {
  store_rows(rows, stride, {rows, DType::f32, stride}, count, width);
}

/// Steps through the rows of a square. The compiler is kept from seeing how, or it would work out
/// every row's address in advance and keep them all on the stack.
template <class Float>
class RowWalk {
 public:
  RowWalk(Float* first, int64_t stride) : row_(first), stride_(stride) {}

  /// `i` counts from 0.
  Float* next(int64_t i) {
    if (i > 0) row_ += stride_;
    asm("" : "+r"(row_));
    return row_;
  }

 private:
  Float* row_;
  int64_t stride_;
};

/// Takes lanes() vectors from source(i), then gives sink(j, v) the vector of their lanes j. Both
/// are called in ascending order.
template <class Source, class Sink>
HWY_INLINE void transpose_square(const Source& source, const Sink& sink) {
#if HWY_HAVE_SCALABLE
  HWY_ALIGN float square[kMaxLanes * kMaxLanes];
  for (int64_t i = 0; i < lanes(); ++i) hn::Store(source(i), df, square + i * kMaxLanes);
  const VI column = hn::Mul(hn::Iota(di, 0), hn::Set(di, kMaxLanes));
  for (int64_t j = 0; j < lanes(); ++j) sink(j, hn::GatherIndex(df, square + j, column));
#else
  constexpr int kLanes = hn::MaxLanes(df);
  VF v[kLanes];
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) {
#pragma GCC unroll 4
    for (int j = i; j < i + 4; ++j) v[j] = source(j);
    transpose_words(df, v[i], v[i + 1], v[i + 2], v[i + 3]);
  }
#if HWY_MAX_BYTES == 64
  alignas(64) static constexpr int32_t kPicks[2][kLanes] = {
      {0, 1, 2, 3, 16, 17, 18, 19, 8, 9, 10, 11, 24, 25, 26, 27},
      {4, 5, 6, 7, 20, 21, 22, 23, 12, 13, 14, 15, 28, 29, 30, 31}};
#pragma GCC unroll 8
  for (const int i : {0, 1, 2, 3, 8, 9, 10, 11}) {
    const VF first = v[i];
    v[i] = hn::TwoTablesLookupLanes(df, first, v[i + 4], hn::SetTableIndices(df, kPicks[0]));
    v[i + 4] = hn::TwoTablesLookupLanes(df, first, v[i + 4], hn::SetTableIndices(df, kPicks[1]));
  }
#endif
  constexpr int kHalf = kLanes / 2;
#pragma GCC unroll 16
  for (int j = 0; j < kLanes; ++j) {
    if constexpr (kLanes == 4) {
      sink(j, v[j]);
    } else {
      sink(j, j < kHalf ? hn::ConcatLowerLower(df, v[j % kHalf + kHalf], v[j % kHalf])
                        : hn::ConcatUpperUpper(df, v[j % kHalf + kHalf], v[j % kHalf]));
    }
  }
#endif
}

/// dot16 over whole runs of rows. square(row, run) chains lanes() rows onto `run`.
template <class Square>
HWY_INLINE VF dot_squares(int64_t rows, const Square& square) {
  VF total = hn::Zero(df);
  for (int64_t first = 0; first < rows; first += kDotRun) {
    VF run = hn::Zero(df);
#pragma GCC unroll 1
    for (int64_t i = 0; i < kDotRun; i += lanes()) run = square(first + i, run);
    total = hn::Add(total, run);
  }
  return total;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
