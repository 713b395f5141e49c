#pragma once

// The arithmetic of the fused norm that all backends share.

#include <cstdint>

#include "generated/declarations.hpp"
#include "math/dot.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail::fused_norm {

using Args = FusedRmsNormArgs;

/// The squares are float32, whatever `x` is.
inline constexpr SumOrder kSumOrder = row_sum_order(DType::f32);
inline constexpr int kSumGroup = kSumOrder.group;

constexpr int64_t group_width(const Args& a) { return a.x.width() / a.groups; }

/// The argument of the reciprocal root, as PyTorch's mean gives it.
LASTBIT_HOST_DEVICE float mean_plus_eps(const Args& a, float squares, int64_t width) {
  return squares * (1.0F / static_cast<float>(width)) + static_cast<float>(a.eps);
}

/// Whether the product with the weight is rounded too. In PyTorch a wider factor would prevent it.
constexpr bool rounds_after_weight(const Args& a) {
  return a.round_before_weight && a.weight.present() && a.weight.dtype == a.x.dtype;
}

constexpr bool gates_before(const Args& a) { return a.gate.present() && a.gate_first; }
constexpr bool gates_after(const Args& a) { return a.gate.present() && !a.gate_first; }

}  // namespace lastbit::detail::fused_norm
