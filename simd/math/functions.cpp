// The array functions that go through the special function unit, and the choice of a function.

#include "simd/math/functions.hpp"

#include <algorithm>

#include "simd/math/ex2.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// y[i] = finish(i, key, mantissa) with key = prepare(i), a tile at a time.
template <Sfu kSfu, class Prepare, class Finish>
HWY_INLINE void through_sfu(float* y, int64_t count, const Prepare& prepare, const Finish& finish) {
  HWY_ALIGN int32_t keys[kMathTile];
  HWY_ALIGN int32_t mantissas[kMathTile];
  for (int64_t first = 0; first < count; first += kMathTile) {
    const int64_t size = std::min(kMathTile, count - first);
    for_each_vector(size, [&](int64_t i) HWY_ATTR { hn::Store(prepare(first + i), di, keys + i); });
    interpolate<kSfu>(keys, mantissas, size);
    for_each_vector(size, [&](int64_t i) HWY_ATTR {
      hn::StoreU(finish(first + i, hn::Load(di, keys + i), hn::Load(di, mantissas + i)), df,
                 y + first + i);
    });
  }
}

HWY_INLINE VF flushed(VI bits) {
  return as_float(hn::IfThenElseZero(hn::Gt(bits, hn::Set(di, (1 << 23) - 1)), bits));
}
HWY_INLINE VI exponent_field(VI bits) { return hn::And(bits, hn::Set(di, kInfinityBits)); }

/// Of a normal or infinite number, without its sign.
HWY_INLINE VI rcp_bits(VI key, VI mantissa) {
  return hn::Add(mantissa, hn::Sub(hn::Set(di, 252 << 23), exponent_field(key)));
}
HWY_INLINE VF rcp_magnitude(VI key, VI mantissa) { return flushed(rcp_bits(key, mantissa)); }
HWY_INLINE VF infinite_if_tiny(VF x, VF result) {
  const auto tiny = hn::Lt(hn::Abs(x), splat(kSmallestNormal));
  return hn::IfThenElse(tiny, hn::CopySignToAbs(splat_bits(kInfinityBits), x), keep_nan(x, result));
}
HWY_INLINE VF rcp_result(VI key, VI mantissa) {
  return infinite_if_tiny(as_float(key),
                          hn::CopySignToAbs(rcp_magnitude(key, mantissa), as_float(key)));
}

/// ex2(x * factor); with `subnormals` it is ex2_approx, else ex2_ftz.
void ex2(const float* x, float factor, bool subnormals, float* y, int64_t count) {
  const VF halved_below = subnormals ? splat(-126.0F) : splat_bits(kSignBit | kInfinityBits);
  const auto power = [&](int64_t i)
                         HWY_ATTR { return hn::Mul(hn::LoadU(df, x + i), splat(factor)); };
  through_sfu<Sfu::ex2>(
      y, count,
      [&](int64_t i) HWY_ATTR {
        const VF t = power(i);
        return ex2_key(hn::IfThenElse(hn::Lt(t, halved_below), hn::Mul(t, splat(0.5F)), t),
                       -127.0F);
      },
      [&](int64_t i, VI key, VI mantissa) HWY_ATTR {
        const VF t = power(i);
        const VF root = flushed(ex2_bits(key, mantissa));
        return keep_nan(t,
                        hn::Mul(root, hn::IfThenElse(hn::Lt(t, halved_below), root, splat(1.0F))));
      });
}

void rsqrt(const float* x, bool subnormals, float* y, int64_t count) {
  const auto factor = [&](int64_t i, float scale) HWY_ATTR {
    const auto tiny = hn::Lt(hn::Abs(hn::LoadU(df, x + i)), splat(kSmallestNormal));
    return hn::IfThenElse(tiny, splat(subnormals ? scale : 1.0F), splat(1.0F));
  };
  through_sfu<Sfu::rsqrt>(
      y, count,
      [&](int64_t i)
          HWY_ATTR { return bits_of(hn::Mul(hn::LoadU(df, x + i), factor(i, 0x1p24F))); },
      [&](int64_t i, VI key, VI mantissa) HWY_ATTR {
        const VI unbiased = hn::Sub(key, hn::Set(di, 127 << 23));
        const auto power_of_four = hn::Eq(hn::ShiftLeft<8>(unbiased), hn::Zero(di));
        const VI exponent =
            hn::ShiftLeft<23>(hn::Sub(hn::Set(di, 125), hn::ShiftRight<24>(unbiased)));
        VF result = as_float(
            hn::Add(exponent, hn::IfThenElse(power_of_four, hn::Set(di, 1 << 24), mantissa)));
        result = hn::IfThenZeroElse(hn::Eq(as_float(key), splat_bits(kInfinityBits)), result);
        result = hn::IfThenElse(hn::Lt(as_float(key), hn::Zero(df)), splat_bits(kNan32), result);
        return hn::Mul(infinite_if_tiny(as_float(key), result), factor(i, 0x1p12F));
      });
}

void sqrt_ftz(const float* x, float* y, int64_t count) {
  map(x, y, count, [](VF v) HWY_ATTR {
    const VI unbiased = hn::Sub(bits_of(v), hn::Set(di, 127 << 23));
    VI unused;
    const VI mantissa = hn::ShiftRight<6>(concave_quadratic<kSqrtTable>(unbiased, unused));
    const VI exponent = hn::Sub(hn::ShiftRight<24>(unbiased), hn::Set(di, 23));
    VF result = hn::Mul(hn::ConvertTo(df, mantissa), power_of_two(exponent));
    result = hn::IfThenElse(hn::Lt(v, splat_bits(kInfinityBits)), result, v);
    result = hn::IfThenElse(hn::Lt(v, hn::Zero(df)), splat_bits(kNan32), result);
    return hn::IfThenElse(hn::Lt(hn::Abs(v), splat(kSmallestNormal)), flush_subnormal(v), result);
  });
}

void lg2_ftz(const float* x, float* y, int64_t count) {
  map(x, y, count, [](VF v) HWY_ATTR {
    VI low;
    const VI high = concave_quadratic<kLg2Table>(bits_of(v), low);
    const VI signed_whole = hn::Add(hn::Sub(hn::ShiftRight<23>(bits_of(v)), hn::Set(di, 127)),
                                    hn::ShiftRight<27>(high));
    // The magnitude, which the hardware gets by complementing, in fields of 7, 27 and 9 bits.
    const VI sign = hn::BroadcastSignBit(signed_whole);
    const VI whole = hn::Xor(signed_whole, sign);
    const VI upper = hn::And(hn::Xor(high, sign), hn::Set(di, (1 << 27) - 1));
    const VI lower = hn::And(hn::Xor(hn::ShiftRight<3>(low), sign), hn::Set(di, 511));
    // Of three windows of 31 bits, the lowest that holds its top bit.
    const auto large = hn::Ne(whole, hn::Zero(di));
    const auto medium = hn::Ge(upper, hn::Set(di, 1 << 22));
    const auto pick = [&](VI top, VI middle, VI bottom) HWY_ATTR {
      return hn::IfThenElse(large, top, hn::IfThenElse(medium, middle, bottom));
    };
    const VI window = pick(hn::Or(hn::ShiftLeft<24>(whole), hn::ShiftRight<3>(upper)),
                           hn::Or(hn::ShiftLeft<4>(upper), hn::ShiftRight<5>(lower)),
                           hn::Or(hn::ShiftLeft<9>(upper), lower));
    const VI exponent = pick(hn::Set(di, -24), hn::Set(di, -31), hn::Set(di, -36));
    VI dropped = hn::ShiftRight<24>(window);
    dropped = hn::Or(dropped, hn::ShiftRight<1>(dropped));
    dropped = hn::Or(dropped, hn::ShiftRight<2>(dropped));
    dropped = hn::Or(dropped, hn::ShiftRight<4>(dropped));
    const VF size = hn::Mul(hn::ConvertTo(df, hn::AndNot(dropped, window)), power_of_two(exponent));
    const VF result = hn::CopySignToAbs(size, as_float(sign));
    return logarithm_of(flush_subnormal(v), hn::IfThenZeroElse(hn::Eq(v, splat(1.0F)), result));
  });
}

/// y = finish(i, exp_precise(sign * x)), where a NaN gives any exponential.
template <class Finish>
HWY_INLINE void through_exp_precise(const float* x, float sign, float* y, int64_t count,
                                    const Finish& finish) {
  HWY_ALIGN float scales[kMathTile];
  through_sfu<Sfu::ex2>(
      y, count,
      [&](int64_t i) HWY_ATTR {
        // Beyond +-170 the result is zero or infinite already; within, `rest` needs no clamp.
        const VF t = hn::Mul(clamp(hn::LoadU(df, x + i), -170.0F, 170.0F), splat(sign));
        const VF position = clamp(hn::MulAdd(t, splat_bits(0x3BBB989D), splat(0.5F)), 0.0F, 1.0F);
        const VF nearest = hn::Sub(hn::MulAdd(position, splat(252.0F), splat(kRoundingShift)),
                                   splat(kRoundingShift));
        const auto rounded_up = hn::Lt(hn::MulSub(position, splat(252.0F), nearest), hn::Zero(df));
        const VF minus_exponent =
            hn::Sub(hn::IfThenElse(rounded_up, splat(127.0F), splat(126.0F)), nearest);
        const VI biased = bits_of(hn::Sub(splat(kRoundingShift + 127.0F), minus_exponent));
        hn::Store(as_float(hn::ShiftLeft<23>(biased)), df, scales + (i & (kMathTile - 1)));
        const VF rest = hn::MulAdd(t, splat_bits(0x32A57060),
                                   hn::MulAdd(t, splat_bits(kLog2eBits), minus_exponent));
        return ex2_key(hn::Mul(rest, splat(0x1p23F)));
      },
      [&](int64_t i, VI key, VI mantissa) HWY_ATTR {
        return finish(i, hn::Mul(as_float(ex2_bits(key, mantissa)),
                                 hn::Load(df, scales + (i & (kMathTile - 1)))));
      });
}

enum class Logistic : uint8_t { sigmoid, silu, sigmoid_ftz };

/// The flavour cuda_fast: both tables, one after the other.
template <Logistic kKind>
void logistic_fast(const float* x, float* y, int64_t count) {
  HWY_ALIGN int32_t keys[kMathTile];
  HWY_ALIGN int32_t mantissas[kMathTile];
  for (int64_t size = 0; count > 0; count -= size, x += size, y += size) {
    size = std::min(kMathTile, count);
    for_each_vector(size, [&](int64_t i) HWY_ATTR {
      hn::Store(logistic_key(hn::LoadU(df, x + i), -1.0F), di, keys + i);
    });
    interpolate<Sfu::ex2>(keys, mantissas, size);
    VI largest = hn::Zero(di);
    for_each_vector(size, [&](int64_t i) HWY_ATTR {
      const VI denominator =
          bits_of(one_plus_ex2(hn::Load(di, keys + i), hn::Load(di, mantissas + i)));
      largest = hn::Max(largest, denominator);
      hn::Store(denominator, di, keys + i);
    });
    interpolate<Sfu::rcp>(keys, mantissas, size);
    if (HWY_LIKELY(hn::AllTrue(di, hn::Lt(largest, bits_of(splat(0x1p125F)))))) {
      // No reciprocal comes near the subnormals.
      for_each_vector(size, [&](int64_t i) HWY_ATTR {
        const VF input = hn::LoadU(df, x + i);
        const VF sigmoid = as_float(rcp_bits(hn::Load(di, keys + i), hn::Load(di, mantissas + i)));
        hn::StoreU(kKind == Logistic::silu ? hn::Mul(input, sigmoid) : keep_nan(input, sigmoid), df,
                   y + i);
      });
      continue;
    }
    for_each_vector(size, [&](int64_t i) HWY_ATTR {
      const VF input = hn::LoadU(df, x + i);
      VF numerator = kKind == Logistic::silu ? input : keep_nan(input, splat(1.0F));
      VI denominator = hn::Load(di, keys + i);
      const auto huge = hn::Gt(as_float(denominator), splat(0x1p126F));
      // div_full takes a quarter of both sides, which leaves the denominator's mantissa as it is.
      if (kKind != Logistic::sigmoid_ftz && HWY_UNLIKELY(!hn::AllFalse(df, huge))) {
        const VF factor = hn::IfThenElse(huge, splat(0.25F), splat(1.0F));
        numerator = hn::Mul(numerator, factor);
        denominator = bits_of(hn::Mul(as_float(denominator), factor));
      }
      hn::StoreU(hn::Mul(numerator, rcp_magnitude(denominator, hn::Load(di, mantissas + i))), df,
                 y + i);
    });
  }
}

HWY_INLINE VF sin_in_quadrant(VI quadrant, VF odd_series, VF even_series) {
  const auto bit = [&](int32_t mask) HWY_ATTR {
    return hn::RebindMask(df, hn::TestBit(quadrant, hn::Set(di, mask)));
  };
  const VF y = hn::IfThenElse(bit(1), even_series, odd_series);
  return hn::IfThenElse(bit(2), hn::Sub(hn::Zero(df), y), y);
}

/// Angles beyond kLargeAngle need 192-bit arithmetic, which no vector has.
HWY_NOINLINE void reduce_lanes(const float* x, int32_t* quadrants, float* remainders) {
  for (int64_t lane = 0; lane < lanes(); ++lane) {
    if (magnitude(x[lane]) < kLargeAngle) continue;
    const ReducedAngle reduced = reduce_angle(x[lane]);
    quadrants[lane] = static_cast<int32_t>(reduced.quadrant);
    remainders[lane] = reduced.remainder;
  }
}

}  // namespace

void sincos(const float* x, float* sin, float* cos, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes()) {
    const VF angle = hn::LoadU(df, x + i);
    const VF shifted = hn::Add(hn::Mul(angle, splat_bits(0x3F22F983)), splat(kRoundingShift));
    const VF q = hn::Sub(shifted, splat(kRoundingShift));
    VI quadrant = bits_of(shifted);
    VF r = hn::MulAdd(q, splat_bits(0xB3A22168), hn::MulAdd(q, splat_bits(0xBFC90FDA), angle));
    r = hn::MulAdd(q, splat_bits(0xA7C234C5), r);
    if (HWY_UNLIKELY(!hn::AllTrue(df, hn::Lt(hn::Abs(angle), splat(kLargeAngle))))) {
      HWY_ALIGN int32_t quadrants[kMaxLanes];
      HWY_ALIGN float remainders[kMaxLanes];
      hn::Store(quadrant, di, quadrants);
      hn::Store(r, df, remainders);
      reduce_lanes(x + i, quadrants, remainders);
      quadrant = hn::Load(di, quadrants);
      r = hn::Load(df, remainders);
    }
    const VF s = hn::Mul(r, r);
    const VF even = horner(s, CosSeries());
    const VF odd = hn::MulAdd(horner(s, SinSeries()), hn::MulAdd(s, r, hn::Zero(df)), r);
    if (sin != nullptr) hn::StoreU(sin_in_quadrant(quadrant, odd, even), df, sin + i);
    if (cos != nullptr)
      hn::StoreU(sin_in_quadrant(hn::Add(quadrant, hn::Set(di, 1)), odd, even), df, cos + i);
  }
}

void div_full(const float* a, const float* b, float* y, int64_t count) {
  const auto scaled = [&](const float* operand, int64_t i) HWY_ATTR {
    const VF size = hn::Abs(hn::LoadU(df, b + i));
    const VF usual = hn::IfThenElse(hn::Gt(size, splat(0x1p126F)), splat(0.25F), splat(1.0F));
    return hn::Mul(hn::LoadU(df, operand + i),
                   hn::IfThenElse(hn::Lt(size, splat(kSmallestNormal)), splat(0x1p24F), usual));
  };
  through_sfu<Sfu::rcp>(
      y, count, [&](int64_t i) HWY_ATTR { return bits_of(scaled(b, i)); },
      [&](int64_t i, VI key, VI mantissa)
          HWY_ATTR { return hn::Mul(scaled(a, i), rcp_result(key, mantissa)); });
}

void exp(Math math, const float* x, float* y, int64_t count) {
  if (math == Math::cuda_fast) {
    ex2(x, from_bits(kLog2eBits), true, y, count);
  } else if (math == Math::cuda_precise) {
    through_exp_precise(x, 1.0F, y, count, [&](int64_t i, VF e) HWY_ATTR {
      return keep_nan(hn::LoadU(df, x + i), e);
    });
  } else {
    map(x, y, count, [](VF v) HWY_ATTR { return exp_portable(v); });
  }
}

void one_plus_exp(Math math, const float* x, float* y, int64_t count) {
  if (math == Math::cuda_fast) {
    through_sfu<Sfu::ex2>(
        y, count, [&](int64_t i) HWY_ATTR { return logistic_key(hn::LoadU(df, x + i), 1.0F); },
        [](int64_t /*i*/, VI key, VI mantissa) HWY_ATTR { return one_plus_ex2(key, mantissa); });
  } else if (math == Math::cuda_precise) {
    through_exp_precise(x, 1.0F, y, count,
                        [](int64_t /*i*/, VF e) HWY_ATTR { return hn::Add(e, splat(1.0F)); });
  } else {
    map(x, y, count, [](VF v) HWY_ATTR { return one_plus_exp_portable(v); });
  }
}

void sigmoid(Math math, const float* x, float* y, int64_t count) {
  if (math == Math::cuda_fast) {
    logistic_fast<Logistic::sigmoid>(x, y, count);
  } else if (math == Math::cuda_precise) {
    through_exp_precise(x, -1.0F, y, count, [&](int64_t i, VF e) HWY_ATTR {
      return keep_nan(hn::LoadU(df, x + i), hn::Div(splat(1.0F), hn::Add(e, splat(1.0F))));
    });
  } else {
    map(x, y, count, [](VF v) HWY_ATTR { return keep_nan(v, sigmoid_portable_of_number(v)); });
  }
}

void silu(Math math, const float* x, float* y, int64_t count) {
  if (math == Math::cuda_fast) {
    logistic_fast<Logistic::silu>(x, y, count);
  } else if (math == Math::cuda_precise) {
    through_exp_precise(x, -1.0F, y, count, [&](int64_t i, VF e) HWY_ATTR {
      return hn::Div(hn::LoadU(df, x + i), hn::Add(e, splat(1.0F)));
    });
  } else {
    map(x, y, count, [](VF v) HWY_ATTR { return silu_portable(v); });
  }
}

void sigmoid_ftz(const float* x, float* y, int64_t count) {
  logistic_fast<Logistic::sigmoid_ftz>(x, y, count);
}

void apply(Function function, const float* x, float* y, int64_t count) {
  switch (function) {
    case Function::identity:
    case Function::div_full:  // It has a function of its own, for the divisor.
      return map(x, y, count, [](VF v) HWY_ATTR { return v; });
    case Function::ex2_ftz:
      return ex2(x, 1.0F, false, y, count);
    case Function::ex2_approx:
      return ex2(x, 1.0F, true, y, count);
    case Function::rcp_ftz:
      return through_sfu<Sfu::rcp>(
          y, count, [&](int64_t i) HWY_ATTR { return bits_of(hn::LoadU(df, x + i)); },
          [](int64_t /*i*/, VI key, VI mantissa) HWY_ATTR { return rcp_result(key, mantissa); });
    case Function::rsqrt_ftz:
      return rsqrt(x, false, y, count);
    case Function::rsqrt_approx:
      return rsqrt(x, true, y, count);
    case Function::log_precise:
      return map(x, y, count, [](VF v) HWY_ATTR { return log_precise(v); });
    case Function::sin_precise:
      return sincos(x, y, nullptr, count);
    case Function::cos_precise:
      return sincos(x, nullptr, y, count);
    case Function::exp_fast:
      return exp(Math::cuda_fast, x, y, count);
    case Function::exp_precise:
      return exp(Math::cuda_precise, x, y, count);
    case Function::exp_portable:
      return exp(Math::portable, x, y, count);
    case Function::sigmoid_fast:
      return sigmoid(Math::cuda_fast, x, y, count);
    case Function::sigmoid_precise:
      return sigmoid(Math::cuda_precise, x, y, count);
    case Function::sigmoid_portable:
      return sigmoid(Math::portable, x, y, count);
    case Function::silu_fast:
      return silu(Math::cuda_fast, x, y, count);
    case Function::silu_precise:
      return silu(Math::cuda_precise, x, y, count);
    case Function::silu_portable:
      return silu(Math::portable, x, y, count);
    case Function::sqrt_ftz:
      return sqrt_ftz(x, y, count);
    case Function::lg2_ftz:
      return lg2_ftz(x, y, count);
    case Function::sqrt_precise:
      return map(x, y, count, [](VF v) HWY_ATTR { return hn::Sqrt(v); });
    default:
      return apply_special(function, x, y, count);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
