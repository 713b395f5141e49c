#pragma once

// Sigmoid and SiLU of packs, with the bits of core's functions in fewer instructions and branches.
// `elementwise` runs these too, so `lastbit math` tries them on every input.

#include "gpu/pack.cuh"

namespace lastbit::detail::gpu {

static __device__ __noinline__ float extreme_logistic(float numerator, float x) {
  return logistic(Math::cuda_precise, numerator, x);
}

/// One step of Newton's method on the hardware's reciprocal.
LASTBIT_DEVICE float refined_reciprocal(float x) {
  const float estimate = rcp_ftz(x);
  return fma(estimate, fma(-x, estimate, 1.0F), estimate);
}

/// With `kSilu` the numerator is x, otherwise 1. IEEE division is Newton's method on the hardware's
/// reciprocal, plus care for extreme exponents, which here one test serves for the whole pack.
template <bool kSilu, int N>
LASTBIT_DEVICE Pack<N> precise_logistic(const Pack<N>& x) {
  constexpr float kModerate = 80;
  float largest = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) largest = fmaxf(largest, magnitude(x[i]));
  if (largest > kModerate) {
    return make_pack<N>([&](int i) { return extreme_logistic(kSilu ? x[i] : 1.0F, x[i]); });
  }
  return make_pack<N>([&](int i) {
    const float sum = 1.0F + exp_precise(-x[i]);
    const float reciprocal = refined_reciprocal(sum);
    if (!kSilu) return reciprocal;
    const float quotient = x[i] * reciprocal;
    return fma(-fma(sum, quotient, -x[i]), reciprocal, quotient);  // These signs keep a -0.
  });
}

template <int N>
LASTBIT_DEVICE Pack<N> sigmoid_of(Math math, const Pack<N>& x) {
  if (math == Math::cuda_precise) return precise_logistic<false>(x);
  if (math == Math::portable)
    return make_pack<N>([&](int i) { return sigmoid(Math::portable, x[i]); });
  // `div_full` scales only a huge divisor by 1/4, but for the others that is exact.
  return make_pack<N>([&](int i) {
    return 0.25F * rcp_ftz(fma(ex2_ftz(-x[i] * from_bits(kLog2eBits)), 0.25F, 0.25F));
  });
}

template <int N>
LASTBIT_DEVICE Pack<N> silu_of(Math math, const Pack<N>& x) {
  if (math == Math::cuda_precise) return precise_logistic<true>(x);
  if (math == Math::portable)
    return make_pack<N>([&](int i) { return silu(Math::portable, x[i]); });
  return make_pack<N>([&](int i) { return silu(Math::cuda_fast, x[i]); });
}

/// Out of line for its size, but a whole pack at a time, so that its elements overlap.
template <int N>
__device__ __noinline__ Pack<N> gelu_of(GateFunction function, Pack<N> x) {
  if (function == GateFunction::gelu)
    return make_pack<N>([&](int i) { return gelu_precise(x[i]); });
  return make_pack<N>([&](int i) { return gelu_tanh_precise(x[i]); });
}

template <int N>
LASTBIT_DEVICE Pack<N> activated(GateFunction function, Math math, const Pack<N>& x) {
  if (function == GateFunction::silu) return silu_of(math, x);
  if (function == GateFunction::sigmoid) return sigmoid_of(math, x);
  return gelu_of(function, x);
}

}  // namespace lastbit::detail::gpu
