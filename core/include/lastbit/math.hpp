#pragma once

#include <cstdint>

#include "lastbit/export.h"

namespace lastbit {

/// The flavour of exp, sigmoid and SiLU. Each gives the same bits on every backend.
enum class Math : uint8_t {
  automatic,     // The operation's default.
  cuda_fast,     // What Triton computes.
  cuda_precise,  // What PyTorch's CUDA kernels compute.
  portable,      // Polynomials only: the fastest in float32 on a CPU.
};

/// The float32 functions that the operations are made of.
enum class Function : uint8_t {
  identity,
  ex2_ftz,
  rcp_ftz,
  rsqrt_ftz,
  ex2_approx,
  rsqrt_approx,
  div_full,
  exp_fast,
  sigmoid_fast,
  silu_fast,
  exp_precise,
  log_precise,
  sin_precise,
  cos_precise,
  sigmoid_precise,
  silu_precise,
  exp_portable,
  sigmoid_portable,
  silu_portable,
};

/// One value of a function. Only `div_full` reads `divisor`. An unknown function gives NaN.
LASTBIT_API float evaluate(Function function, float x, float divisor = 1.0F);

}  // namespace lastbit
