#pragma once

// What the two RoPE kernels share. Each first writes a group of heads into a dense *stage*, in the
// output's dtype, and then computes every vector of a head in the same way, whatever the rotary
// width:
//
//     y[c] = a[c] * low + b[c] * high     low  = c < half ? x[c] : x[c - half]
//                                         high = c < half ? x[c + half] : x[c]

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "carver.hpp"
#include "ops/rotary.hpp"
#include "simd/memory/copy.hpp"
#include "simd/ops/rotary_tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

inline constexpr int64_t kMaxGroup = kMaxPairLanes;

/// A worker's scratch, which has the same size in every dtype.
template <DType kType>
struct Rotation {
  using Bits = hwy::MakeUnsigned<Raw<kType>>;
  static constexpr hn::Repartition<Bits, DF> kBits{};
  static constexpr int64_t kPerFloat = sizeof(float) / sizeof(Bits);

  int64_t half;
  int64_t rotary;  // The rotary width and a head's, rounded up to kMaxPairLanes.
  int64_t width;
  int64_t group =
      width <= 128 ? kMaxGroup : ceil_div(128 * kMaxGroup, width);  // Heads in the stage.
  Carver<> carver;
  float* cos = carver.take(rotary);  // A token's, in order.
  float* sin = carver.take(rotary);
  float* tables = carver.take(4, rotary);                // For the kernel to lay out.
  Bits* is_high = carver.take<Bits>(kPerFloat, rotary);  // All ones from `half` on.
  Bits* is_kept = carver.take<Bits>(kPerFloat, rotary);  // All ones from twice `half` on.
  /// Reads reach `half` elements to either side of it, into its neighbours.
  Raw<kType>* stage = carver.take<Raw<kType>>(group, width);
  /// The rest, for heads that are strided or end in a part vector.
  Raw<kType>* spare = carver.take<Raw<kType>>((2 * kPerFloat - 1) * group, width);

  Rotation(const Tensor& x, const Tensor& cos_table, std::byte* scratch)
      : half(rotary_half(cos_table)),
        rotary(round_up(2 * half, kMaxPairLanes)),
        width(round_up(std::max<int64_t>(x.width(), 1), kMaxPairLanes)),
        carver(scratch) {
    for (int64_t c = 0; scratch != nullptr && c < rotary; c += kPerFloat * lanes()) {
      hn::Store(hn::Not(hn::VecFromMask(kBits, below(kBits, half - c))), kBits, is_high + c);
      hn::Store(hn::Not(hn::VecFromMask(kBits, below(kBits, 2 * half - c))), kBits, is_kept + c);
    }
  }

  /// Leaves a token's a in `cos` and its b in `sin`, with 0 and 1 past the rotary width.
  void load(const Tensor& cos_table, const Tensor& sin_table, int64_t batch, int64_t token) const {
    if (half == 0) return;
    copy(run_at(cos_table, rotary_row(cos_table, batch, token), cos_table.step()),
         {cos, DType::f32}, 2 * half);
    copy(run_at(sin_table, rotary_row(sin_table, batch, token), sin_table.step()),
         {sin, DType::f32}, 2 * half);
    for (int64_t c = 0; c < rotary; c += lanes()) {
      const auto low = below(df, half - c);
      const auto rotated = below(df, 2 * half - c);
      const VF cosine = hn::Load(df, cos + c);
      const VF sine = hn::Load(df, sin + c);
      hn::Store(hn::IfThenElseZero(rotated, hn::IfThenElse(low, cosine, sine)), df, cos + c);
      hn::Store(hn::IfThenElse(rotated, hn::IfThenElse(low, hn::Neg(sine), cosine), splat(1.0F)),
                df, sin + c);
    }
  }

  /// The operands of the vector at `x` in the stage, given its part of `is_high`.
  HWY_INLINE void operands(const Raw<kType>* x, hn::Vec<decltype(kBits)> upper,
                           hn::Vec<decltype(kBits)>& low, hn::Vec<decltype(kBits)>& high) const {
    const auto own = bits_at(x);
    low = hn::IfVecThenElse(upper, bits_at(x - half), own);
    high = hn::IfVecThenElse(upper, own, bits_at(x + half));
  }

  static HWY_INLINE auto bits_at(const Raw<kType>* from) {
    return hn::BitCast(kBits, hn::LoadU(hn::Rebind<Raw<kType>, decltype(kBits)>(), from));
  }

 private:
  template <class D>
  static HWY_INLINE auto below(D d, int64_t count) {
    return hn::FirstN(d, static_cast<size_t>(std::clamp<int64_t>(count, 0, kMaxPairLanes)));
  }
};

/// For tables of the shape [B or 1, T, 1, C].
inline RotaryProblem problem_of(RotaryFormula formula, const Tensor& x, const Tensor& y,
                                const Tensor& cos, const Tensor& sin) {
  if (!cos.present()) return {formula, x, y, {}, {}, 0};
  return {formula, x, y, cos.select(2, 0), sin.select(2, 0), rotary_half(cos)};
}

/// The bytes from a head to the one that is needed `heads` later, or else a token later.
inline int64_t prefetch_distance(const Tensor& x, int64_t heads) {
  const bool tokens_abut = x.strides[1] == x.shape[2] * x.strides[2];
  return (tokens_abut ? heads * x.strides[2] : x.strides[1]) * size_of(x.dtype);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
