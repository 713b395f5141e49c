#pragma once

// Widens a slice of `b` where it is needed, so that no second copy of the weights exists.

#include <algorithm>
#include <bit>

#include "simd/memory/shuffles.hpp"
#include "simd/ops/matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// A *sink* takes a slice four terms at a time: put(d, term, column, v0, v1, v2, v3). For bf16 it
/// may be given two terms to a lane instead, as they lie in memory: put(d, term, column, low,
/// high).
struct FloatSink {
  float* slice;

  template <class D>
  HWY_INLINE void put(D d, int64_t term, int64_t column, hn::Vec<D> v0, hn::Vec<D> v1,
                      hn::Vec<D> v2, hn::Vec<D> v3) const {
    float* to = slice + term * pair_lanes() + column;
    hn::Store(v0, d, to);
    hn::Store(v1, d, to + pair_lanes());
    hn::Store(v2, d, to + 2 * pair_lanes());
    hn::Store(v3, d, to + 3 * pair_lanes());
  }

  template <class D, class Words>
  HWY_INLINE void put(D d, int64_t term, int64_t column, Words low, Words high) const {
    const auto first = [&](Words v) HWY_ATTR { return hn::BitCast(d, hn::ShiftLeft<16>(v)); };
    const auto second = [&](Words v) HWY_ATTR {
      return hn::BitCast(d, hn::And(v, hn::Set(hn::DFromV<Words>(), 0xFFFF0000)));
    };
    put(d, term, column, first(low), second(low), first(high), second(high));
  }
};

/// From a panel's columns that are each dense, `pitch` apart: a linear layer's weights.
template <DType kType, class Sink>
HWY_INLINE void transpose_slice(const Raw<kType>* from, int64_t pitch, const Sink& sink) {
  const hn::CappedTag<float, HWY_HAVE_SCALABLE ? 4 : kMaxLanes> dw;
  const hn::RebindToUnsigned<decltype(dw)> dwu;
  const hn::Repartition<Raw<kType>, decltype(dw)> draw;
  static_assert(kType == DType::f32 || k16BitFloats.has(kType));
  constexpr int64_t kPiece = 16 / sizeof(Raw<kType>);
  const auto count = static_cast<int64_t>(hn::Lanes(dw));
  for (int64_t column = 0; column < pair_lanes(); column += count, from += count * pitch) {
    const auto get = [&](int64_t line, int64_t term) HWY_ATTR {
      return hn::BitCast(dwu, load_blocks(draw, from + line * pitch + term, 4 * pitch));
    };
    const auto put_pairs = [&](auto low, auto high, int64_t term) HWY_ATTR {
      if constexpr (kType == DType::bf16) {
        sink.put(dw, term, column, low, high);
      } else if constexpr (kType == DType::f16) {
        const hn::Half<decltype(draw)> dlow;
        const auto even = hn::ConcatEven(draw, hn::BitCast(draw, high), hn::BitCast(draw, low));
        const auto odd = hn::ConcatOdd(draw, hn::BitCast(draw, high), hn::BitCast(draw, low));
        sink.put(dw, term, column, widen_f16(dw, hn::LowerHalf(dlow, even)),
                 widen_f16(dw, hn::LowerHalf(dlow, odd)), widen_f16(dw, hn::UpperHalf(dlow, even)),
                 widen_f16(dw, hn::UpperHalf(dlow, odd)));
      }
    };
    const auto finish = [&](auto a, auto b, auto c, auto e, int64_t term) HWY_ATTR {
      transpose_words(dwu, a, b, c, e);
      put_pairs(a, b, term);
      put_pairs(c, e, term + 4);
      if constexpr (kType == DType::f32) {
        sink.put(dw, term, column, hn::BitCast(dw, a), hn::BitCast(dw, b), hn::BitCast(dw, c),
                 hn::BitCast(dw, e));
      }
    };
    for (int64_t first = 0; first < kSlice; first += 2 * kPiece) {
      // A column's two pieces are loaded together: the columns may all fall in one cache set.
      const int64_t second = first + kPiece;
      const auto a0 = get(0, first), a1 = get(0, second), b0 = get(1, first), b1 = get(1, second);
      const auto c0 = get(2, first), c1 = get(2, second), e0 = get(3, first), e1 = get(3, second);
      finish(a0, b0, c0, e0, first);
      finish(a1, b1, c1, e1, second);
    }
  }
}

/// From dense rows, `pitch` apart.
template <DType kType, class Sink>
HWY_INLINE void widen_slice(const Raw<kType>* from, int64_t pitch, const Sink& sink) {
  for (int64_t term = 0; term < kSlice; term += 4, from += 4 * pitch) {
    for (int64_t i = 0; i < pair_lanes(); i += lanes()) {
      sink.put(df, term, i, load<kType>(from + i), load<kType>(from + pitch + i),
               load<kType>(from + 2 * pitch + i), load<kType>(from + 3 * pitch + i));
    }
  }
}

/// Copies a slice that is ragged or has no dense axis. Ones fill the rest.
template <DType kType>
HWY_NOINLINE Grid staged_slice(const Panel& panel, int64_t first, Raw<kType>* staged) {
  constexpr hwy::MakeUnsigned<Raw<kType>> kOne = (1 - info_of(kType).least_exponent())
                                                 << info_of(kType).fraction_bits;
  std::fill_n(staged, kSlice * pair_lanes(), std::bit_cast<Raw<kType>>(kOne));
  const Grid to =
      panel.b.step == 1 ? Grid{staged, kType, pair_lanes()} : Grid{staged, kType, 1, kSlice};
  const int64_t depth = std::min(kSlice, panel.depth - first);
  if (panel.b.step == 1) {
    copy_grid(panel.b.at(first), to, depth, panel.columns);
  } else {
    copy_grid(panel.b.at(first).transposed(), to.transposed(), panel.columns, depth);
  }
  return to;
}

/// Gives the sink kSlice terms of a panel, from the term `first` on.
template <DType kType, class Sink>
HWY_INLINE void load_slice(const Panel& panel, int64_t first, const Sink& sink) {
  HWY_ALIGN Raw<kType> staged[kSlice * kMaxPairLanes];
  int64_t row_step = panel.b.row_step;
  int64_t step = panel.b.step;
  const Raw<kType>* from = panel.b.element<Raw<kType>>(first);
  if (HWY_UNLIKELY(first + kSlice > panel.depth || panel.columns < pair_lanes() ||
                   (row_step != 1 && step != 1))) {
    const Grid copied = staged_slice<kType>(panel, first, staged);
    from = staged, row_step = copied.row_step, step = copied.step;
  }
  if (row_step == 1) {
    transpose_slice<kType>(from, step, sink);
  } else {
    widen_slice<kType>(from, row_step, sink);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
