#pragma once

// The loop around a kernel that reduces rows. It shares the rows among threads, and hands them over
// a few at a time, dense and padded: in the tensors if they are like that, and else in buffers.
// Short and transposed rows come as across.hpp has them.

#include <algorithm>
#include <cstring>

#include "carver.hpp"
#include "merge_rows.hpp"
#include "simd/loops/across.hpp"
#include "simd/memory/lookahead.hpp"

namespace lastbit::detail::simd {

inline constexpr int64_t kMaxGroupRows = kAcross;

struct RowGroup {
  Grid x;  // Zeros follow each row, up to a multiple of the padding.
  Grid y;  // May be `x`. Anything may be written up to that multiple.
  int64_t first;
  int64_t rows;
  bool stream;       // `y` is aligned, and is to be written past the caches.
  std::byte* extra;  // The worker's scratch space.
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

class RowGroups {
 public:
  /// `y` has the shape of `x`, or is absent. Rows count as short below `long_row`.
  RowGroups(const Tensor& x, const Tensor& y, int64_t padding, int64_t long_row)
      : x_(x.rank == 1 ? x.unsqueeze(0) : x),
        y_(!y.present() ? x_ : (y.rank == 1 ? y.unsqueeze(0) : y)),
        writes_(y.present()),
        width_(x.width()),
        padded_(round_up(width_, padding)) {
    if (width_ > 0) merge_rows({&x_, &y_});
    const int64_t area = x_.step() == 1 && y_.step() == 1 ? kRowGroupArea : kTransposedRowGroupArea;
    rows_ = std::clamp<int64_t>(area / (width_ + 1), 1, std::min(kMaxGroupRows, x_.rows()));
    across_ = suits_across(x_, width_, long_row);
    if (across_) rows_ = kAcross, padded_ = width_;
  }

  bool across() const { return across_; }

  /// The most in a group.
  int64_t rows() const { return rows_; }

  Scratch scratch(uint64_t extra_bytes = 0) const {
    return {.per_worker = Buffers{*this, nullptr}.carver.bytes() + extra_bytes};
  }

  /// `cost` is that of an element, as in Launch::workers_for.
  template <class Body>
  void for_each(const Launch& launch, int64_t cost, const Body& body) const {
    const bool stream = writes_ && (across_ || !is_staged(y_)) && x_.data != y_.data &&
                        launch.streams(y_.size() * size_of(y_.dtype));
    const bool prefetches = across_ && x_.size() * size_of(x_.dtype) >= least_burst_bytes();
    const auto work = [&](int64_t first, int64_t end, int worker) HWY_ATTR {
      std::byte* const memory = launch.worker_scratch(worker);
      const Buffers buffers{*this, memory};
      if (padded_ != width_ || across_)
        std::memset(buffers.x, 0, static_cast<size_t>(buffer_bytes(x_)));
      const int64_t neighbours = x_.shape[x_.rank - 2];
      for (int64_t rows = 0; first < end; first += rows) {
        rows = std::min({rows_, end - first, neighbours - first % neighbours});
        const Grid own = rows_at(x_, first);
        // A sum reads each element once, so rows that are transposed already stay
        // where they are.
        const bool stays =
            !is_staged(x_) || (across_ && !writes_ && own.row_step == 1 && rows == kAcross);
        const Grid x = stays ? own : staged(buffers.x, x_);
        const Grid y = is_staged(y_) ? staged(buffers.y, y_) : rows_at(y_, first);
        if (!stays) copy_grid(own, x, rows, width_);
        if (prefetches && own.step == 1) prefetch_rows(own.at(rows), rows, width_);
        body(RowGroup{x, y, first, rows, stream && !across_ && is_aligned(y),
                      memory + buffers.carver.bytes()});
        if (writes_ && is_staged(y_)) copy_grid(y, rows_at(y_, first), rows, width_, stream);
      }
      if (stream) hwy::FlushStream();
    };
    for_each_range(launch, x_.rows(), cost * (width_ + 1), work, rows_);
  }

 private:
  struct Buffers {
    const RowGroups& groups;
    Carver<> carver;
    std::byte* x = carver.take<std::byte>(groups.buffer_bytes(groups.x_));
    std::byte* y = carver.take<std::byte>(groups.writes_ ? groups.buffer_bytes(groups.y_) : 0);
  };

  bool is_staged(const Tensor& t) const { return across_ || padded_ != width_ || t.step() != 1; }
  Grid staged(std::byte* buffer, const Tensor& t) const {
    return across_ ? across_grid(buffer, t.dtype) : Grid{buffer, t.dtype, padded_};
  }
  int64_t buffer_bytes(const Tensor& t) const {
    return is_staged(t) ? saturating_product(rows_ * size_of(t.dtype), padded_) : 0;
  }

  Tensor x_;
  Tensor y_;
  bool writes_;
  int64_t width_;
  int64_t padded_;
  int64_t rows_;
  bool across_;
};

/// Stores one value for each row of a group, in a tensor that lacks the rows' axis.
inline void store_per_row(const float* values, const RowGroup& group, const Tensor& to) {
  if (to.is_contiguous()) return store_floats(values, run_at(to, group.first, 1), group.rows);
  const Tensor column = to.unsqueeze(-1);
  for (int64_t row = 0; row < group.rows; ++row)
    RowOf(column, group.first + row).set(0, values[row]);
}

/// Element i of 4 * lanes() goes to lane i / 4 of the vector i mod 4.
template <DType kType>
HWY_INLINE void load_quads(const Raw<kType>* from, VF& v0, VF& v1, VF& v2, VF& v3) {
  if constexpr (kType == DType::bf16) {
    const VU low = hn::BitCast(du, hn::LoadU(du16, from));
    const VU high = hn::BitCast(du, hn::LoadU(du16, from + pair_lanes()));
    unpack<kType>(hn::BitCast(du16, hn::ConcatEven(du, high, low)), v0, v1);
    unpack<kType>(hn::BitCast(du16, hn::ConcatOdd(du, high, low)), v2, v3);
  } else {
    VF low_even, low_odd, high_even, high_odd;
    pair_of<DType::bf16>(load<kType>(from), load<kType>(from + lanes()), low_even, low_odd);
    from += pair_lanes();
    pair_of<DType::bf16>(load<kType>(from), load<kType>(from + lanes()), high_even, high_odd);
    pair_of<DType::bf16>(low_even, high_even, v0, v2);
    pair_of<DType::bf16>(low_odd, high_odd, v1, v3);
  }
}

/// Calls step(half) for half a vector's lanes, a quarter, and so on, each as a constant.
template <class Step>
HWY_INLINE void for_each_half(const Step& step) {
  if (lanes() > 8) step(8);
  if (lanes() > 4) step(4);
  step(2);
  step(1);
}

/// The scalar `halve` of values that it overwrites.
template <size_t kCount>
HWY_INLINE float halve_floats(float (&values)[kCount]) {
  static_assert(kCount >= kMaxLanes);
  for (int64_t half = kCount / 2; half >= lanes(); half /= 2) {
    for (int64_t i = 0; i < half; i += lanes()) {
      hn::Store(hn::Add(hn::Load(df, values + i), hn::Load(df, values + i + half)), df, values + i);
    }
  }
  VF v = hn::Load(df, values);
  for_each_half([&](size_t half) HWY_ATTR { v = hn::Add(v, hn::SlideDownLanes(df, v, half)); });
  return hn::GetLane(v);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
