// core/src/math/special.hpp on arrays. Both sides of a branch are computed, and one is chosen.

#include <algorithm>

#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// y = finish(x, tanh(argument(x))), for at most a tile.
template <class Argument, class Finish>
HWY_INLINE void through_tanh(const float* x, float* y, int64_t count, const Argument& argument,
                             const Finish& finish) {
  HWY_ASSUME(count > 0);
  HWY_ALIGN float tile[kMathTile];
  map(x, tile, count,
      [&](VF v) HWY_ATTR { return hn::Mul(hn::Abs(argument(v)), splat_bits(0x4038AA3B)); });
  apply(Function::ex2_ftz, tile, tile, count);
  map(tile, tile, count, [](VF v) HWY_ATTR { return hn::Add(v, splat(1.0F)); });
  apply(Function::rcp_ftz, tile, tile, count);
  for_each_vector(count, [&](int64_t i) HWY_ATTR {
    const VF v = hn::LoadU(df, x + i);
    const VF t = argument(v);
    const VF size = hn::Abs(t);
    const VF near = hn::MulAdd(horner(hn::Mul(t, t), TanhSeries()), t, t);
    const VF far = hn::IfThenElse(hn::Ge(size, splat_bits(0x41102CB4)), splat(1.0F),
                                  hn::MulAdd(hn::Load(df, tile + i), splat(-2.0F), splat(1.0F)));
    const VF tanh =
        hn::IfThenElse(hn::Lt(size, splat_bits(0x3F19999A)), near, hn::CopySign(far, t));
    hn::StoreU(finish(v, tanh), df, y + i);
  });
}

/// y = finish(x, erf(x * factor)), for at most a tile.
template <class Finish>
HWY_INLINE void through_erf(const float* x, float factor, float* y, int64_t count,
                            const Finish& finish) {
  HWY_ASSUME(count > 0);
  HWY_ALIGN float tile[kMathTile];
  map(x, tile, count, [&](VF v) HWY_ATTR {
    const VF size = hn::Abs(hn::Mul(v, splat(factor)));
    return hn::MulAdd(horner(size, ErfTailSeries()), hn::Neg(size), hn::Neg(size));
  });
  apply(Function::ex2_ftz, tile, tile, count);
  for_each_vector(count, [&](int64_t i) HWY_ATTR {
    const VF v = hn::LoadU(df, x + i);
    const VF t = hn::Mul(v, splat(factor));
    const VF near = hn::MulAdd(horner(hn::Mul(t, t), ErfSeries()), t, t);
    const VF far = hn::CopySign(hn::Sub(splat(1.0F), hn::Load(df, tile + i)), t);
    const VF erf = hn::IfThenElse(hn::Lt(hn::Abs(t), splat_bits(0x3F8060FE)), near, far);
    hn::StoreU(finish(v, erf), df, y + i);
  });
}

HWY_INLINE VF log1p_precise(VF x) {
  const VF one = splat(1.0F);
  const VF sum = hn::Add(one, x);
  const auto rounded_up = hn::Gt(hn::Sub(sum, hn::Max(x, one)), hn::Min(x, one));
  const VI truncated_sum = hn::Add(bits_of(sum), bits_of(hn::VecFromMask(df, rounded_up)));
  const VI exponent = hn::ShiftRight<23>(hn::Sub(truncated_sum, hn::Set(di, 0x3F400000)));
  const VI scaling = hn::ShiftLeft<23>(exponent);
  const VF m =
      hn::Add(hn::MulSub(splat(0.25F), as_float(hn::Sub(hn::Set(di, 0x40800000), scaling)), one),
              as_float(hn::Sub(bits_of(x), scaling)));
  const VF result = hn::MulAdd(hn::ConvertTo(df, exponent), splat_bits(kLn2Bits),
                               hn::MulAdd(hn::Mul(m, horner(m, Log1pSeries())), m, m));
  return hn::IfThenElse(hn::Eq(x, hn::Zero(df)), x, logarithm_of(sum, result));
}

HWY_INLINE VF expm1_precise(VF x) {
  const VF octaves = hn::IfThenZeroElse(hn::Lt(hn::Abs(x), splat_bits(0x3ED1EB85)),
                                        hn::Round(hn::Mul(x, splat_bits(kLog2eBits))));
  const VF r = hn::NegMulAdd(octaves, splat_bits(0x35BFBE8E),
                             hn::NegMulAdd(octaves, splat_bits(0x3F317200), x));
  const VF scale = power_of_two(truncated(clamp(octaves, -25.0F, 127.0F)));
  VF result = hn::MulAdd(hn::MulAdd(hn::Mul(r, horner(r, Expm1Series())), r, r), scale,
                         hn::Sub(scale, splat(1.0F)));
  result = hn::IfThenElse(hn::Eq(octaves, splat(128.0F)), hn::Add(result, result), result);
  result = hn::IfThenElse(hn::Gt(octaves, splat(128.0F)), splat_bits(kInfinityBits), result);
  result = hn::IfThenElse(hn::Lt(octaves, splat(-25.0F)), splat(-1.0F), result);
  return hn::IfThenElse(hn::Eq(x, hn::Zero(df)), x, result);
}

HWY_INLINE VF log2_precise(VF x) {
  VF exponent;
  const VF m = hn::Sub(octave_of(x, exponent), splat(1.0F));
  const VF rest = hn::Mul(m, hn::Mul(m, horner(m, Log2Series())));
  return logarithm_of(x, hn::Add(exponent, hn::MulAdd(m, splat_bits(kLog2eBits), rest)));
}

void softplus_of_tile(Math math, const float* x, float* y, int64_t count) {
  HWY_ALIGN float tile[kMathTile];
  exp(math, x, tile, count);
  for_each_vector(count, [&](int64_t i) HWY_ATTR {
    const VF v = hn::LoadU(df, x + i);
    const VF curved = log1p_precise(hn::Load(df, tile + i));
    hn::StoreU(hn::IfThenElse(hn::Gt(v, splat(kSoftplusThreshold)), v, curved), df, y + i);
  });
}

void apply_to_tile(Function function, const float* x, float* y, int64_t count) {
  const auto alone = [](VF /*x*/, VF result) HWY_ATTR { return result; };
  const auto gated = [](VF v, VF gate) HWY_ATTR {
    return hn::Mul(hn::Mul(v, splat(0.5F)), hn::Add(splat(1.0F), gate));
  };
  const auto itself = [](VF v) HWY_ATTR { return v; };
  const auto cubic = [](VF v) HWY_ATTR {
    const VF cube = hn::Mul(hn::Mul(v, v), v);
    return hn::Mul(splat_bits(0x3F4C422A), hn::MulAdd(splat_bits(0x3D372713), cube, v));
  };
  switch (function) {
    case Function::tanh_precise:
      return through_tanh(x, y, count, itself, alone);
    case Function::gelu_tanh_precise:
      return through_tanh(x, y, count, cubic, gated);
    case Function::erf_precise:
      return through_erf(x, 1.0F, y, count, alone);
    case Function::gelu_precise:
      return through_erf(x, from_bits(kRootHalfBits), y, count, gated);
    case Function::log1p_precise:
      return map(x, y, count, [](VF v) HWY_ATTR { return log1p_precise(v); });
    case Function::expm1_precise:
      return map(x, y, count, [](VF v) HWY_ATTR { return expm1_precise(v); });
    case Function::log2_precise:
      return map(x, y, count, [](VF v) HWY_ATTR { return log2_precise(v); });
    default:
      return softplus_of_tile(Math::cuda_precise, x, y, count);
  }
}

}  // namespace

void softplus(Math math, const float* x, float* y, int64_t count) {
  for (int64_t first = 0; first < count; first += kMathTile) {
    softplus_of_tile(math, x + first, y + first, std::min(kMathTile, count - first));
  }
}

void activate(GateFunction function, Math math, const float* x, float* y, int64_t count) {
  if (function == GateFunction::silu) return silu(math, x, y, count);
  if (function == GateFunction::sigmoid) return sigmoid(math, x, y, count);
  const bool is_exact = function == GateFunction::gelu;
  apply_special(is_exact ? Function::gelu_precise : Function::gelu_tanh_precise, x, y, count);
}

void apply_special(Function function, const float* x, float* y, int64_t count) {
  for (int64_t first = 0; first < count; first += kMathTile) {
    apply_to_tile(function, x + first, y + first, std::min(kMathTile, count - first));
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
