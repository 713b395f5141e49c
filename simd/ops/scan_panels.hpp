#pragma once

// How the scans reach tensors. A vector holds neighbouring columns of one row of the state, so that
// dot16 runs down the rows, with the same additions at any vector width and none across lanes.

#include <cstdint>
#include <cstring>

#include "simd/copy.hpp"
#include "simd/ops/scan_work.hpp"
#include "simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// `count` rows of `width` elements in a tensor, `stride` elements apart.
struct Rows {
  Run first;
  int64_t stride;
  int64_t count;
  int64_t width;

  Run operator[](int64_t row) const {
    return {static_cast<std::byte*>(first.data) + row * stride * size_of(first.dtype), first.dtype,
            first.step};
  }
};

/// Tokens of a [B, T, heads, width] tensor, from `column` on.
inline Rows token_rows(const Tensor& x, const Sequence& tokens, int64_t head, int64_t column,
                       int64_t width) {
  return {run_at(x, offset_of(x, tokens.batch, tokens.begin, head, column), x.step()), x.strides[1],
          tokens.end - tokens.begin, width};
}

/// Widens the rows, and fills each with +0 up to a multiple of block().
void load_rows(const Rows& from, float* to, int64_t pitch);
void store_rows(const float* from, int64_t pitch, const Rows& to);

/// `count` is a multiple of lanes().
HWY_INLINE void fill_zeros(float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes()) hn::StoreU(hn::Zero(df), df, to + i);
}

/// A float32 panel with a multiple of four rows. `stride` separates its rows or, if it is
/// transposed, its columns; the other axis is dense.
struct Panel {
  float* data;
  int64_t stride;
  bool transposed = false;
};

/// A panel's place in a state tensor.
struct PanelIndex {
  int64_t slot;
  int64_t head;
  int64_t column;
};

/// Presents a state as panels: its own memory where that is possible, else a buffer.
class StatePanels {
 public:
  /// `state` is [slots, heads, ., .] or absent. `buffer` has padded(rows) * kPadding floats.
  StatePanels(const Tensor& state, int row_axis, float* buffer);

  /// Zeros if the state is absent.
  Panel read(const PanelIndex& at) const;
  /// Where to put a panel, for `commit` to finish.
  Panel target(const PanelIndex& at) const;
  void commit(const PanelIndex& at) const;
  /// As many bytes as a panel has, of the state that comes next in memory: worth a prefetch.
  const float* upcoming(const PanelIndex& at) const;

 private:
  bool is_direct(const PanelIndex& at) const { return direct_ && at.column + block() <= columns_; }
  Rows rows_at(const PanelIndex& at) const;

  const Tensor& state_;
  float* buffer_;
  int64_t rows_;
  int64_t columns_;
  int64_t row_stride_;
  int64_t column_stride_;
  bool transposed_;
  bool direct_;
};

/// Each 128-bit block of the vector has its own address, `stride` floats after the last.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else if constexpr (HWY_HAVE_SCALABLE) {
    HWY_ALIGN float joined[kMaxLanes];
    for (int64_t i = 0; i < lanes() / 4; ++i) std::memcpy(joined + 4 * i, from + i * stride, 16);
    return hn::Load(d, joined);
  } else {
    const hn::Half<D> half;
    const float* upper = from + int64_t{hn::MaxLanes(D()) / 8} * stride;
    return hn::Combine(d, load_blocks(half, upper, stride), load_blocks(half, from, stride));
  }
}

template <class D>
HWY_INLINE void store_blocks(hn::Vec<D> v, D d, float* to, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(v, d, to);
  } else if constexpr (HWY_HAVE_SCALABLE) {
    HWY_ALIGN float joined[kMaxLanes];
    hn::Store(v, d, joined);
    for (int64_t i = 0; i < lanes() / 4; ++i) std::memcpy(to + i * stride, joined + 4 * i, 16);
  } else {
    const hn::Half<D> half;
    float* upper = to + int64_t{hn::MaxLanes(D()) / 8} * stride;
    store_blocks(hn::LowerHalf(half, v), half, to, stride);
    store_blocks(hn::UpperHalf(half, v), half, upper, stride);
  }
}

/// Transposes the 4 x 4 matrix in each 128-bit block.
HWY_INLINE void transpose_blocks(VF& a, VF& b, VF& c, VF& d) {
  const VF ac_low = hn::InterleaveLower(df, a, c);
  const VF ac_high = hn::InterleaveUpper(df, a, c);
  const VF bd_low = hn::InterleaveLower(df, b, d);
  const VF bd_high = hn::InterleaveUpper(df, b, d);
  a = hn::InterleaveLower(df, ac_low, bd_low);
  b = hn::InterleaveUpper(df, ac_low, bd_low);
  c = hn::InterleaveLower(df, ac_high, bd_high);
  d = hn::InterleaveUpper(df, ac_high, bd_high);
}

/// Four rows of a vector's worth of columns.
template <bool kTransposed>
HWY_INLINE void load_four(Panel panel, int64_t row, int64_t column, VF& a, VF& b, VF& c, VF& d) {
  const int64_t stride = panel.stride;
  const float* from = panel.data + (kTransposed ? column * stride + row : row * stride + column);
  const auto line = [&](int64_t i) HWY_ATTR {
    return kTransposed ? load_blocks(df, from + i * stride, 4 * stride)
                       : hn::LoadU(df, from + i * stride);
  };
  a = line(0);
  b = line(1);
  c = line(2);
  d = line(3);
  if constexpr (kTransposed) transpose_blocks(a, b, c, d);
}

/// NaNs become canonical.
template <bool kTransposed>
HWY_INLINE void store_four(VF a, VF b, VF c, VF d, Panel panel, int64_t row, int64_t column) {
  if (HWY_UNLIKELY(any_nan(hn::Add(a, b), hn::Add(c, d)))) {
    a = canonical(a);
    b = canonical(b);
    c = canonical(c);
    d = canonical(d);
  }
  if constexpr (kTransposed) transpose_blocks(a, b, c, d);
  const int64_t stride = panel.stride;
  float* to = panel.data + (kTransposed ? column * stride + row : row * stride + column);
  const auto line = [&](VF v, int64_t i) HWY_ATTR {
    if constexpr (kTransposed) {
      store_blocks(v, df, to + i * stride, 4 * stride);
    } else {
      hn::StoreU(v, df, to + i * stride);
    }
  };
  line(a, 0);
  line(b, 1);
  line(c, 2);
  line(d, 3);
}

/// Adds the terms of four rows to a run of dot16, leaving out those from row `count` on.
HWY_INLINE VF chain_four(VF run, VF a, VF b, VF c, VF d, const float* factors, int64_t count) {
  run = hn::MulAdd(a, splat(factors[0]), run);
  if (HWY_LIKELY(count >= 4)) {
    run = hn::MulAdd(c, splat(factors[2]), hn::MulAdd(b, splat(factors[1]), run));
    return hn::MulAdd(d, splat(factors[3]), run);
  }
  if (count > 1) run = hn::MulAdd(b, splat(factors[1]), run);
  return count > 2 ? hn::MulAdd(c, splat(factors[2]), run) : run;
}

/// Asks for four rows' worth of StatePanels::upcoming.
HWY_INLINE void prefetch_four(const float* upcoming, int64_t row) {
  for (int64_t i = 0; i < 4 * block(); i += kCacheLine / 4)
    prefetch<0>(upcoming + row * block() + i);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
