#pragma once

// The sum of a row, or of its squares, in the order of `row_sum`.

#include <cstdint>

#include "ops/sums/common.hpp"
#include "simd/loops/row_groups.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

template <DType kType>
inline constexpr SumOrder kRowSum = row_sum_order(kType);

template <bool kSquares>
HWY_INLINE VF term(VF v) {
  return kSquares ? hn::Mul(v, v) : v;
}

template <DType kType, bool kSquares>
HWY_INLINE float short_sum(const Raw<kType>* x, int64_t width) {
  constexpr int kLanes = kRowSum<kType>.lanes;
  HWY_ALIGN float totals[kLanes];
  for (int64_t lane = 0; lane < kLanes; lane += lanes()) {
    VF sum = hn::Zero(df);
    for (int64_t i = lane; i < width; i += kLanes)
      sum = hn::Add(sum, term<kSquares>(load_n<kType>(x + i, width - i)));
    hn::Store(sum, df, totals + lane);
  }
  return halve_floats(totals);
}

/// The accumulators of a long row, in order.
template <DType kType, bool kSquares>
HWY_INLINE void accumulate(const Raw<kType>* x, int64_t width, float* sums) {
  constexpr int64_t kGroup = kRowSum<kType>.group;
  constexpr int64_t kCount = kRowSum<kType>.lanes * kGroup;
  const int64_t whole = width - width % kGroup;
  fill_zeros(sums, kCount);
  const auto add = [&](int64_t at, VF v) HWY_ATTR {
    hn::Store(hn::Add(hn::Load(df, sums + at), term<kSquares>(v)), df, sums + at);
  };
  int64_t first = 0;
  for (; first + kCount <= whole; first += kCount) {
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kCount; i += pair_lanes()) {
      if (!kSquares) prefetch_pair(x + first + i);
      add(i, load<kType>(x + first + i));
      add(i + lanes(), load<kType>(x + first + i + lanes()));
    }
  }
  for (int64_t i = first; i < whole; i += lanes()) add(i - first, load_n<kType>(x + i, whole - i));
  for (int64_t i = whole; i < width; ++i) {
    sums[(i - whole) * kGroup] += hn::GetLane(term<kSquares>(load_n<kType>(x + i, 1)));
  }
}

template <DType kType, bool kSquares>
HWY_INLINE float long_sum(const Raw<kType>* x, int64_t width) {
  constexpr int kLanes = kRowSum<kType>.lanes;
  constexpr int64_t kGroup = kRowSum<kType>.group;
  static_assert(kGroup == 4 || kGroup == 8, "a lane's accumulators are loaded as one or two quads");
  HWY_ALIGN float sums[kLanes * kGroup];
  accumulate<kType, kSquares>(x, width, sums);
  HWY_ALIGN float totals[kLanes];
  for (int64_t lane = 0; lane < kLanes; lane += lanes()) {
    VF a0, a1, a2, a3;
    load_quads<DType::f32>(sums + lane * kGroup, a0, a1, a2, a3);
    VF total = hn::Add(hn::Add(hn::Add(a0, a1), a2), a3);
    if constexpr (kGroup == 8) {
      // A lane's first four accumulators are in the even quads, and its others in the odd ones.
      VF b0, b1, b2, b3;
      load_quads<DType::f32>(sums + lane * kGroup + 4 * lanes(), b0, b1, b2, b3);
      total = hn::ConcatEven(df, hn::Add(hn::Add(hn::Add(b0, b1), b2), b3), total);
      total = hn::Add(hn::Add(total, hn::ConcatOdd(df, b0, a0)), hn::ConcatOdd(df, b1, a1));
      total = hn::Add(hn::Add(total, hn::ConcatOdd(df, b2, a2)), hn::ConcatOdd(df, b3, a3));
    }
    hn::Store(total, df, totals + lane);
  }
  return halve_floats(totals);
}

template <DType kType, bool kSquares = false>
HWY_INLINE float sum_of_row(const Raw<kType>* x, int64_t width) {
  return width < kRowSum<kType>.long_row ? short_sum<kType, kSquares>(x, width)
                                         : long_sum<kType, kSquares>(x, width);
}

/// The sums of `pair_lanes()` rows whose columns lie `step` apart, as a pair.
template <DType kType, bool kSquares = false, SumOrder kOrder = kRowSum<kType>>
HWY_INLINE void sum_across(const Raw<kType>* tile, int64_t step, int64_t width, VF& total_a,
                           VF& total_b) {
  constexpr int64_t kGroup = kOrder.group;
  const bool is_long = width >= kOrder.long_row;
  HWY_ALIGN float totals[kOrder.lanes * kMaxPairLanes];
  VF a, b;
  const auto add = [&](int64_t i) HWY_ATTR {
    VF x_a, x_b;
    load_pair<kType>(tile + i * step, x_a, x_b);
    a = hn::Add(a, term<kSquares>(x_a));
    b = hn::Add(b, term<kSquares>(x_b));
  };
  const int64_t whole = width - width % kGroup;
  const int64_t present = std::min<int64_t>(is_long ? whole / kGroup : width, kOrder.lanes);
  for (int64_t lane = 0; !is_long && lane < present; ++lane) {
    a = b = hn::Zero(df);
    for (int64_t i = lane; i < width; i += kOrder.lanes) add(i);
    store_pair<DType::f32, true>(a, b, totals + lane * pair_lanes());
  }
  for (int64_t lane = 0; is_long && lane < present; ++lane) {
    total_a = total_b = hn::Zero(df);
    for (int64_t member = 0; member < kGroup; ++member) {
      a = b = hn::Zero(df);
      for (int64_t i = lane * kGroup; i < whole; i += kOrder.lanes * kGroup) add(i + member);
      if (member == 0 && whole + lane < width) add(whole + lane);
      total_a = hn::Add(total_a, a);
      total_b = hn::Add(total_b, b);
    }
    store_pair<DType::f32, true>(total_a, total_b, totals + lane * pair_lanes());
  }
  halve_pairs(totals, kOrder.lanes, present);
  load_pair<DType::f32>(totals, total_a, total_b);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
