#pragma once

#include "element.hpp"
#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

/// `alone`, or else the first or second half of `x`'s rows.
inline Tensor half_of(const Tensor& x, int64_t second, const Tensor& alone) {
  Tensor half = x.present() ? x : alone;
  if (x.rank < 1) return half;
  const int64_t width = half.shape[x.rank - 1] = x.width() / 2;
  if (x.data != nullptr)
    half.data = static_cast<char*>(x.data) + second * width * x.step() * size_of(x.dtype);
  return half;
}
inline Tensor gate_of(const SwigluArgs& args) { return half_of(args.x, 0, args.gate); }
inline Tensor value_of(const SwigluArgs& args) { return half_of(args.x, 1, args.value); }

/// In the tensors' dtype, as PyTorch's clamp leaves it.
inline float limit_of(const SwigluArgs& args, DType dtype) {
  return args.limit.has_value() ? round_to(dtype, static_cast<float>(*args.limit)) : infinity();
}

/// Whether it is round(silu(gate)) * value, which has kernels of its own.
constexpr bool is_plain(const SwigluArgs& args) {
  return args.gate_function == GateFunction::silu && !args.single_rounding && !args.limit;
}

}  // namespace lastbit::detail
