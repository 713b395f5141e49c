#pragma once

// The steps of the order `portable`, for the host and for CUDA. Nothing in them knows where a key
// lies: the largest score is the same in any order, and so is the denominator, a sum of integers.

#include <cstdint>

#include "math/portable.hpp"
#include "math/special.hpp"
#include "ops/attention/common.hpp"

namespace lastbit::detail::attend {

/// A key whose score is further below the largest has no weight. Products with the other weights
/// are then seldom subnormal, which some processors are slow at.
inline constexpr float kLeastExponent = -64.0F;
/// The denominator counts weights in units of one over this.
inline constexpr float kUnitsInOne = 0x1p30F;

/// The score of key `n`, from its product with query `m` of head `h`; -inf if the mask hides it.
/// A NaN becomes +inf, which spoils the row as well, and which a maximum cannot lose.
LASTBIT_HOST_DEVICE float score_of(const Problem& p, float product, int64_t b, int64_t h, int64_t m,
                                   int64_t n) {
  const int64_t place = offset_of(p.mask, b, h, m, n);
  if (p.mask_hides(place)) return -infinity();
  float x = product * p.scale;
  if (p.soft_cap != 0) x = tanh_precise(x) * p.soft_cap;
  if (p.adds_mask()) {
    x = fma(p.slope_of(h), load(p.mask, place), x);
  } else if (p.slopes.present()) {
    x = fma(p.slope_of(h), -magnitude(static_cast<float>(static_cast<int32_t>(m + p.offset - n))),
            x);
  }
  return is_nan(x) ? infinity() : x;
}

/// Where the search for head `h`'s largest score starts.
LASTBIT_HOST_DEVICE float first_top(const Problem& p, int64_t h) {
  const float sink = p.sink_of(h);
  return is_nan(sink) ? infinity() : sink;
}

/// `top` is the row's largest score. If that is infinite, no key has a weight.
LASTBIT_HOST_DEVICE float weight_of(float score, float top) {
  const float exponent = score - top;
  return exponent >= kLeastExponent ? exp_portable_of_moderate(exponent) : 0.0F;
}

LASTBIT_HOST_DEVICE uint32_t units_of(float weight) {
  return static_cast<uint32_t>(fma(weight, kUnitsInOne, 0.5F));
}

/// What a row's weighted sums are divided by.
class Denominator {
 public:
  /// `units` is the sum for the keys, without the sink.
  LASTBIT_HOST_DEVICE Denominator(const Problem& p, int64_t h, float top, uint64_t units)
      : top_(top) {
    if (p.sinks.present()) units += units_of(weight_of(p.sink_of(h), top));
    value_ = units == 0 ? 1.0F : static_cast<float>(static_cast<int64_t>(units)) / kUnitsInOne;
    if (top == infinity()) value_ = not_a_number();
  }

  LASTBIT_HOST_DEVICE float value() const { return value_; }
  /// A zero sum loses its sign first: a kernel may have added keys of no weight to it.
  LASTBIT_HOST_DEVICE float divide(float sum) const { return (sum + 0.0F) / value_; }
  LASTBIT_HOST_DEVICE float logsumexp() const { return top_ + log_precise(value_); }

 private:
  float top_;
  float value_;
};

}  // namespace lastbit::detail::attend
