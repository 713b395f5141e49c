#pragma once

// exp, sigmoid and SiLU in a chosen flavour, and every function by its enumerator.

#include "lastbit/math.hpp"
#include "math/ieee.hpp"
#include "math/portable.hpp"
#include "math/precise.hpp"
#include "math/sfu.hpp"
#include "math/special.hpp"

namespace lastbit::detail {

LASTBIT_HOST_DEVICE float exp_fast(float x) { return ex2_approx(x * from_bits(kLog2eBits)); }

LASTBIT_HOST_DEVICE float exp(Math math, float x) {
  if (math == Math::cuda_fast) return exp_fast(x);
  return math == Math::cuda_precise ? exp_precise(x) : exp_portable(x);
}

/// numerator / (1 + exp(-x)).
LASTBIT_HOST_DEVICE float logistic(Math math, float numerator, float x) {
#ifdef __CUDA_ARCH__
  if (math == Math::cuda_fast) {
    // The same bits in fewer instructions: adding 1 hides a subnormal, and the sum is never small.
    const float sum = 1.0F + ex2_ftz(-x * from_bits(kLog2eBits));
    const bool huge = sum > 0x1p126F;
    return (huge ? numerator * 0.25F : numerator) * rcp_ftz(huge ? sum * 0.25F : sum);
  }
#endif
  const float denominator = 1.0F + exp(math, -x);
  return math == Math::cuda_fast ? div_full(numerator, denominator) : numerator / denominator;
}

LASTBIT_HOST_DEVICE float sigmoid(Math math, float x) { return logistic(math, 1.0F, x); }
LASTBIT_HOST_DEVICE float silu(Math math, float x) { return logistic(math, x, x); }

LASTBIT_HOST_DEVICE float softplus(Math math, float x) {
  return x > kSoftplusThreshold ? x : log1p_precise(exp(math, x));
}

LASTBIT_HOST_DEVICE float activate(GateFunction function, Math math, float x) {
  if (function == GateFunction::gelu) return gelu_precise(x);
  if (function == GateFunction::gelu_tanh) return gelu_tanh_precise(x);
  return logistic(math, function == GateFunction::silu ? x : 1.0F, x);
}

/// A NaN stays one.
LASTBIT_HOST_DEVICE float limited(float x, float lowest, float highest) {
  return x < lowest ? lowest : (x > highest ? highest : x);
}

LASTBIT_HOST_DEVICE float apply(Function function, float x, float divisor) {
  switch (function) {
    case Function::identity:
      return x;
    case Function::ex2_ftz:
      return ex2_ftz(x);
    case Function::rcp_ftz:
      return rcp_ftz(x);
    case Function::rsqrt_ftz:
      return rsqrt_ftz(x);
    case Function::ex2_approx:
      return ex2_approx(x);
    case Function::rsqrt_approx:
      return rsqrt_approx(x);
    case Function::div_full:
      return div_full(x, divisor);
    case Function::exp_fast:
      return exp_fast(x);
    case Function::sigmoid_fast:
      return sigmoid(Math::cuda_fast, x);
    case Function::silu_fast:
      return silu(Math::cuda_fast, x);
    case Function::exp_precise:
      return exp_precise(x);
    case Function::log_precise:
      return log_precise(x);
    case Function::sin_precise:
      return sin_precise(x);
    case Function::cos_precise:
      return cos_precise(x);
    case Function::sigmoid_precise:
      return sigmoid(Math::cuda_precise, x);
    case Function::silu_precise:
      return silu(Math::cuda_precise, x);
    case Function::exp_portable:
      return exp_portable(x);
    case Function::sigmoid_portable:
      return sigmoid(Math::portable, x);
    case Function::silu_portable:
      return silu(Math::portable, x);
    case Function::sqrt_ftz:
      return sqrt_ftz(x);
    case Function::lg2_ftz:
      return lg2_ftz(x);
    case Function::tanh_precise:
      return tanh_precise(x);
    case Function::erf_precise:
      return erf_precise(x);
    case Function::log1p_precise:
      return log1p_precise(x);
    case Function::softplus_precise:
      return softplus_precise(x);
    case Function::gelu_precise:
      return gelu_precise(x);
    case Function::gelu_tanh_precise:
      return gelu_tanh_precise(x);
    case Function::sqrt_precise:
      return sqrt(x);
    case Function::expm1_precise:
      return expm1_precise(x);
    case Function::log2_precise:
      return log2_precise(x);
  }
  return not_a_number();
}

}  // namespace lastbit::detail
