#include "simd/ops/causal_conv1d/activation.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "simd/math/logistic/estimate.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Stores activated(i) plus the residual, a little after begin(i).
template <DType kType, class Begin, class Activated>
HWY_INLINE void store_outputs(const ConvProblem& p, const Outputs o, Lookahead& lookahead,
                              const Begin& begin, const Activated& activated) {
  const bool adds = p.residual.present();
  const bool flush = p.order == Order::bias_first;
  const auto add = [&](VF y, VF residual) HWY_ATTR {
    return flush ? flush_subnormal(hn::Add(y, flush_subnormal(residual))) : hn::Add(y, residual);
  };
  pipeline<kType>(
      o.rows, o.columns, lookahead, begin, [&](int64_t i, int64_t row, int64_t column) HWY_ATTR {
        VF a = activated(i);
        VF b = activated(i + lanes());
        if (HWY_UNLIKELY(adds)) {
          VF residual_a, residual_b;
          load_pair<kType>(o.residual.element<Raw<kType>>(row, column), residual_a, residual_b);
          a = add(a, residual_a);
          b = add(b, residual_b);
        }
        store_pair<kType>(a, b, o.y.element<Raw<kType>>(row, column), o.stream);
      });
}

void sigmoids_of(const ConvProblem& p, const float* z, float* sigmoids, int64_t count) {
  if (p.order == Order::bias_first) return sigmoid_ftz(z, sigmoids, count);
  sigmoid(p.math, z, sigmoids, count);
}

}  // namespace

void Epilogue::correct_doubts() {
  // Streamed lines have left the cache.
  for (int64_t i = 0; i < doubts_; i += 2) prefetch(targets_[i / 2], 0);
  const int64_t count = round_up(doubts_, pair_lanes());
  std::fill(z_ + doubts_, z_ + count, 0.0F);
  std::fill(residuals_ + doubts_, residuals_ + count, 0);
  HWY_ALIGN float sigmoids[kMathPiece];
  HWY_ALIGN uint16_t exact[kMathPiece];
  sigmoids_of(p_, z_, sigmoids, count);
  with_16_bit_dtype(p_.x.dtype, [&]<DType kType>() HWY_ATTR {
    for (int64_t i = 0; i < count; i += lanes()) {
      const VF y = hn::Mul(hn::LoadU(df, z_ + i), hn::Load(df, sigmoids + i));
      store<kType>(p_.residual.present() ? hn::Add(y, load<kType>(residuals_ + i)) : y, exact + i);
    }
  });
  for (int64_t i = 0; i < doubts_; i += 2) std::memcpy(targets_[i / 2], exact + i, 4);
  doubts_ = 0;
}

void Epilogue::add_doubt(const Outputs& outputs, int64_t i) {
  const int64_t row = static_cast<uint32_t>(i) / static_cast<uint32_t>(outputs.columns);
  const int64_t column = i - row * outputs.columns;
  const bool even_odd = p_.x.dtype == DType::bf16;
  const float* z = outputs.z + (even_odd ? i - i % pair_lanes() / 2 : i);
  z_[doubts_] = z[0];
  z_[doubts_ + 1] = z[even_odd ? lanes() : 1];
  if (p_.residual.present()) {
    std::memcpy(residuals_ + doubts_, outputs.residual.element<uint16_t>(row, column), 4);
  }
  targets_[doubts_ / 2] = outputs.y.element<uint16_t>(row, column);
  doubts_ += 2;
  if (doubts_ == kMathPiece) correct_doubts();
}

template <DType kType, bool kResidual, bool kSaturates>
HWY_NOINLINE bool Epilogue::try_estimates(const Outputs& given, Lookahead& lookahead) {
  const Outputs o = given;  // It stays in registers, since its address is not taken.
  const Tolerance tolerance(p_.math);
  HWY_ALIGN float denominators[kRing];
  Certainties certainties;
  VI largest = hn::Zero(di);
  pipeline<kType>(
      o.rows, o.columns, lookahead,
      [&](int64_t i) HWY_ATTR {
        VF a, b;
        load_pair<DType::f32>(o.z + i, a, b);
        largest = hn::Max(largest, hn::Max(bits_of(hn::Abs(a)), bits_of(hn::Abs(b))));
        if constexpr (kSaturates) a = clamp(a, -80.0F, 80.0F), b = clamp(b, -80.0F, 80.0F);
        store_pair<DType::f32, true>(estimate_denominator(a), estimate_denominator(b),
                                     denominators + in_ring(i));
      },
      [&](int64_t i, int64_t row, int64_t column) HWY_ATTR {
        const float* below = denominators + in_ring(i);
        const auto numerator = [&](int64_t at) HWY_ATTR {
          const VF z = hn::LoadU(df, o.z + at);
          return kSaturates ? hn::IfThenElse(hn::Lt(z, splat(kSigmoidVanishes)), splat(-0.0F), z)
                            : z;
        };
        const VF z_a = numerator(i);
        const VF z_b = numerator(i + lanes());
        const VF a = hn::Div(z_a, hn::Load(df, below));
        const VF b = hn::Div(z_b, hn::Load(df, below + lanes()));
        VU16 doubts;
        const VU16 y = kResidual
                           ? round_sums<kType>(tolerance, a, b, z_a, z_b,
                                               o.residual.element<Raw<kType>>(row, column), doubts)
                           : round_estimates<kType>(tolerance, a, b, doubts);
        LASTBIT_TARGET::write(y, du16, o.y.element<Raw<kType>>(row, column), o.stream);
        if constexpr (kSaturates) {
          VF even, odd;
          load_pair<DType::f32, kType == DType::bf16 ? DType::f32 : DType::bf16>(o.z + i, even,
                                                                                 odd);
          doubts = hn::Or(doubts, unsaturated_beyond(tolerance, even, odd));
        }
        certainties.set(i, doubts);
      });
  saturates_ = !hn::AllFalse(di, hn::Gt(largest, bits_of(splat(tolerance.limit))));
  if (saturates_ && !kSaturates) return false;
  certainties.for_each_doubt(o.rows * o.columns, [&](int64_t i) HWY_ATTR { add_doubt(given, i); });
  return true;
}

template <DType kType, bool kResidual>
void Epilogue::write_estimates(const Outputs& outputs, Lookahead& lookahead) {
  if (saturates_ || !try_estimates<kType, kResidual, false>(outputs, lookahead)) {
    try_estimates<kType, kResidual, true>(outputs, lookahead);
  }
}

template <DType kType>
void Epilogue::write_as(const Outputs& outputs, Lookahead& lookahead) {
  const float* z = outputs.z;
  if (p_.activation != Activation::silu) {
    const bool relu = p_.activation == Activation::relu;
    return store_outputs<kType>(
        p_, outputs, lookahead, [](int64_t /*i*/) {},
        [&](int64_t i) HWY_ATTR {
          const VF sum = hn::LoadU(df, z + i);
          return relu ? hn::IfThenZeroElse(hn::Le(sum, hn::Zero(df)), sum) : sum;
        });
  }
  HWY_ALIGN float ring[kRing];
  if constexpr (k16BitFloats.has(kType)) {
    if (!outputs.tiny && !p_.residual.present())
      return write_estimates<kType, false>(outputs, lookahead);
    if (p_.order == Order::bias_last) return write_estimates<kType, true>(outputs, lookahead);
  } else if (p_.math == Math::portable) {
    return store_outputs<kType>(
        p_, outputs, lookahead,
        [&](int64_t i) HWY_ATTR {
          store_pair<DType::f32, true>(one_plus_exp_portable<-1>(hn::LoadU(df, z + i)),
                                       one_plus_exp_portable<-1>(hn::LoadU(df, z + i + lanes())),
                                       ring + in_ring(i));
        },
        [&](int64_t i) HWY_ATTR {
          return hn::Mul(hn::LoadU(df, z + i),
                         hn::Div(splat(1.0F), hn::Load(df, ring + in_ring(i))));
        });
  }
  const int64_t count = outputs.rows * outputs.columns;
  store_outputs<kType>(
      p_, outputs, lookahead,
      [&](int64_t i) HWY_ATTR {
        if (i % kMathPiece == 0)
          sigmoids_of(p_, z + i, ring + in_ring(i), std::min(kMathPiece, count - i));
      },
      [&](int64_t i) HWY_ATTR {
        const VF sum = hn::LoadU(df, z + i);
        const VF sigmoid = hn::Load(df, ring + in_ring(i));
        // Without a tiny operand, no product comes near the subnormals.
        return outputs.tiny ? fma_ftz(sum, sigmoid, splat(-0.0F)) : hn::Mul(sum, sigmoid);
      });
}

void Epilogue::write(Outputs outputs, Lookahead& lookahead) {
  if (outputs.y.row_step == outputs.columns && outputs.residual.row_step == outputs.columns) {
    outputs.columns *= std::exchange(outputs.rows, 1);
  }
  with_dtype(p_.x.dtype, [&]<DType kType>() HWY_ATTR { write_as<kType>(outputs, lookahead); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
