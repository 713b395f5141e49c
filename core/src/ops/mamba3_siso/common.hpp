#pragma once

// The element functions of the Mamba-3 scan, for the host and for CUDA.

#include <cstdint>

#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

inline constexpr float kPi = 0x1.921FB6p1F;
inline constexpr float kTwoPi = 0x1.921FB6p2F;

/// Below this, 1 - exp(-2x) cancels, and tanh(x) = x + c3 x^3 + ... + c9 x^9 takes over.
inline constexpr float kTanhSeriesLimit = 0.25F;
inline constexpr float kTanhC3 = -1.0F / 3;
inline constexpr float kTanhC5 = 2.0F / 15;
inline constexpr float kTanhC7 = -17.0F / 315;
inline constexpr float kTanhC9 = 62.0F / 2835;

LASTBIT_HOST_DEVICE float tanh_portable(float x) {
  const float size = magnitude(x);
  if (size < kTanhSeriesLimit) {
    const float s = size * size;
    const float p = fma(fma(fma(kTanhC9, s, kTanhC7), s, kTanhC5), s, kTanhC3);
    return with_sign_of(x, fma(p * s, size, size));
  }
  const float e = exp_portable(-2.0F * size);
  return with_sign_of(x, (1.0F - e) / (1.0F + e));
}

/// IEEE's floor, without the C library.
LASTBIT_HOST_DEVICE float round_down(float x) {
  if (!(magnitude(x) < 0x1p23F)) return x;
  const float truncated = with_sign_of(x, static_cast<float>(static_cast<int32_t>(magnitude(x))));
  return truncated > x ? truncated - 1.0F : truncated;
}

/// Into [0, 2 pi). Infinities and NaNs give NaN.
LASTBIT_HOST_DEVICE float wrap_angle(float theta) {
  float rest = fma(-round_down(theta / kTwoPi), kTwoPi, theta);
  if (rest < 0) rest = rest + kTwoPi;
  return rest < 0 || rest >= kTwoPi ? 0.0F : rest;
}

/// The part of a token's turn that does not depend on the tokens before it.
LASTBIT_HOST_DEVICE float angle_step(AngleMode mode, float angle, float dt) {
  return (mode == AngleMode::raw ? angle : tanh_portable(angle) * kPi) * dt;
}

LASTBIT_HOST_DEVICE float advance_angle(AngleMode mode, float theta, float step) {
  return mode == AngleMode::raw ? theta + step : wrap_angle(theta + step);
}

/// Rotates the pair (even, odd) in place. `round` rounds to the pair's dtype and widens again.
template <class Round>
LASTBIT_HOST_DEVICE void rotate_pair(const Round& round, float cos, float sin, float& even,
                                     float& odd) {
  const float c = round(cos);
  const float s = round(sin);
  const float e = even;
  even = round(round(e * c) - round(odd * s));
  odd = round(round(e * s) + round(odd * c));
}

}  // namespace lastbit::detail
