#pragma once

// One step of a dot product on a tensor core, in integers.

#include <bit>
#include <cstdint>

#include "math/orders.hpp"

namespace lastbit::detail::tensor_core {

/// A finite |x| is significand * 2^(exponent - 23).
struct Parts {
  int32_t exponent;
  uint32_t significand;
};

LASTBIT_HOST_DEVICE Parts parts_of(float x) {
  const auto field = static_cast<int32_t>((to_bits(x) >> 23) & 255);
  const uint32_t fraction = to_bits(x) & kFractionMask;
  return field == 0 ? Parts{-126, fraction} : Parts{field - 127, fraction + kFractionMask + 1};
}

LASTBIT_HOST_DEVICE int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }
LASTBIT_HOST_DEVICE bool is_finite(float x) { return magnitude(x) < infinity(); }

/// size * 2^-shift, truncated, with the sign bit of `sign`.
LASTBIT_HOST_DEVICE int64_t term(uint32_t sign, uint64_t size, int32_t shift) {
  const auto kept = static_cast<int64_t>(shift < 64 ? size >> shift : 0);
  return (sign & kSignBit) != 0 ? -kept : kept;
}

/// sum * 2^scale, truncated to a float32.
LASTBIT_HOST_DEVICE float truncate(int64_t sum, int32_t scale) {
  const auto size = static_cast<uint64_t>(sum < 0 ? -sum : sum);
#ifdef __CUDA_ARCH__
  const int32_t width = 64 - __clzll(static_cast<int64_t>(size));
#else
  const auto width = static_cast<int32_t>(std::bit_width(size));
#endif
  const int32_t exponent = larger(width - 1 + scale, -126);
  const int32_t shift = exponent - 23 - scale;
  const auto significand = static_cast<uint32_t>(shift < 0 ? size << -shift : size >> shift);
  if (significand == 0) return 0.0F;
  const uint32_t bits =
      exponent > 127 ? kInfinityBits : (static_cast<uint32_t>(exponent + 126) << 23) + significand;
  return from_bits(sum < 0 ? bits | kSignBit : bits);
}

/// The mask that cuts a float32 to so many significant bits.
constexpr uint32_t kept_digits(int digits) { return ~0U << (24 - digits); }

/// c + the sum of a[i] * b[i], for at most `core.terms` widened operands.
LASTBIT_HOST_DEVICE float step(TensorCore core, const float* a, const float* b, int count,
                               float c) {
  const auto operand = [&](float x) { return from_bits(to_bits(x) & core.read_bits); };
  const auto exponent = [](float x, int least) { return larger(parts_of(x).exponent, least); };
  float unbounded = is_finite(c) ? 0.0F : c;
  int32_t top = c == 0 ? core.least_top : parts_of(c).exponent;
  for (int i = 0; i < count; ++i) {
    const float x = operand(a[i]);
    const float y = operand(b[i]);
    if (!is_finite(x) || !is_finite(y)) unbounded = unbounded + x * y;
    if (x == 0 || y == 0) continue;
    top = larger(top, exponent(x, core.least_exponent) + exponent(y, core.least_exponent_of_b));
  }
  if (unbounded != 0) return unbounded;

  int64_t sum = 0;
  if (c != 0) {
    const Parts parts = parts_of(c);
    sum = term(to_bits(c), uint64_t{parts.significand} << 23,
               top - parts.exponent + 2 * 23 - core.kept_bits);
  }
  for (int i = 0; i < count; ++i) {
    const Parts x = parts_of(operand(a[i]));
    const Parts y = parts_of(operand(b[i]));
    const uint64_t product = uint64_t{x.significand} * y.significand;
    if (product == 0) continue;
    sum += term(to_bits(a[i]) ^ to_bits(b[i]), product,
                top - x.exponent - y.exponent + 2 * 23 - core.kept_bits);
  }
  return from_bits(to_bits(truncate(sum, top - core.kept_bits)) & kept_digits(core.digits));
}

/// The term that takes this place among kInterleavedTerms.
constexpr int interleaved_term(int place) {
  return place % 16 / 2 * 4 + place / 16 * 2 + place % 2;
}

/// Continues `c` with the pairs (a(k), b(k)), for k from `begin` up to `end`.
template <class A, class B>
LASTBIT_HOST_DEVICE float chain(const TensorCore& core, const A& a, const B& b, int64_t begin,
                                int64_t end, float c) {
  const int span = core.interleaves ? kInterleavedTerms : core.terms;
  for (int64_t first = begin; first < end; first += span) {
    float left[kMostTensorCoreTerms];
    float right[kMostTensorCoreTerms];
    for (int i = 0; i < span; ++i) {
      const int64_t k = first + (core.interleaves ? interleaved_term(i) : i);
      left[i] = k < end ? a(k) : 0.0F;
      right[i] = k < end ? b(k) : 0.0F;
    }
    for (int i = 0; i < span; i += core.terms) c = step(core, left + i, right + i, core.terms, c);
  }
  return c;
}

}  // namespace lastbit::detail::tensor_core
