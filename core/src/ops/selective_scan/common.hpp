#pragma once

// The element functions of the selective scan, for the host and for CUDA.

#include <cstdint>

#include "element.hpp"
#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail::selective {

using Args = SelectiveScanArgs;

/// The stride along an axis that may have one element for all.
constexpr int64_t stride_of(const Tensor& t, int axis) {
  return t.present() && t.shape[axis] > 1 ? t.strides[axis] : 0;
}

/// Whether a token has one step and one decay for a whole head, as in Mamba-2.
constexpr bool decays_by_head(const Args& a) {
  return stride_of(a.dt, 3) == 0 && stride_of(a.dt_bias, 1) == 0 && stride_of(a.A, 1) == 0 &&
         stride_of(a.A, 2) == 0;
}

/// Of `D` or `dt_bias`.
LASTBIT_HOST_DEVICE float of_channel(const Tensor& t, int64_t head, int64_t channel) {
  return load(t, offset_of(t, head) + channel * stride_of(t, 1));
}

LASTBIT_HOST_DEVICE float least_step(const Args& a) {
  return a.dt_min.has_value() ? static_cast<float>(*a.dt_min) : -infinity();
}
LASTBIT_HOST_DEVICE float largest_step(const Args& a) {
  return a.dt_max.has_value() ? static_cast<float>(*a.dt_max) : infinity();
}

LASTBIT_HOST_DEVICE float given_step(const Args& a, int64_t batch, int64_t token, int64_t head,
                                     int64_t channel) {
  return load(a.dt, offset_of(a.dt, batch, token, head) + channel * stride_of(a.dt, 3));
}

/// Without a `dt_bias`, `bias` is -0, which changes nothing.
LASTBIT_HOST_DEVICE float step_of(const Args& a, float given, float bias) {
  const float biased = given + bias;
  return limited(a.softplus ? softplus(math_of(a), biased) : biased, least_step(a),
                 largest_step(a));
}
LASTBIT_HOST_DEVICE float bias_of(const Args& a, int64_t head, int64_t channel) {
  return a.dt_bias.present() ? of_channel(a.dt_bias, head, channel) : -0.0F;
}

LASTBIT_HOST_DEVICE float rate_of(const Args& a, int64_t head, int64_t channel, int64_t entry) {
  const float given =
      load(a.A, offset_of(a.A, head) + channel * stride_of(a.A, 1) + entry * stride_of(a.A, 2));
  return a.log_rates ? -exp(math_of(a), given) : given;
}

}  // namespace lastbit::detail::selective
