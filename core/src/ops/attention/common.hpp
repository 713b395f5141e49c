#pragma once

// What every order of attention shares, on the host and in CUDA: a call's lengths, the elements of
// a cache, and which keys a query sees.

#include <algorithm>
#include <cstdint>

#include "element.hpp"
#include "lastbit/attention.hpp"
#include "math/scale.hpp"
#include "ops/quantized_matmul/formats.hpp"

namespace lastbit::detail::attend {

/// A block of Q8_0 is a scale in f16, and then a signed byte for each of its channels.
inline constexpr int64_t kBlockChannels = weights::format_of(WeightFormat::q8_0).terms;
inline constexpr int64_t kBlockBytes = weights::format_of(WeightFormat::q8_0).bytes;
inline constexpr int64_t kScaleBytes = kBlockBytes - kBlockChannels;

/// The bound of offsets, as of the numbers of queries and keys. Distances then fit 32 bits.
inline constexpr int64_t kMostPositions = int64_t{1} << 30;

/// A channel of the row of `k` or `v` that begins at `offset`. Q8_0's product is exact.
LASTBIT_HOST_DEVICE float cached(const Tensor& cache, int64_t offset, int64_t channel) {
  const int64_t step = cache.strides[3];
  if (cache.dtype != DType::u8) return load(cache, offset + channel * step);
  const int64_t block = channel / kBlockChannels * kBlockBytes;
  const auto byte = [&](int64_t i) {
    return raw_at<DType::u8>(cache, offset + (block + i) * step);
  };
  const float scale = from_16_bits(DType::f16, static_cast<uint16_t>(byte(0) | byte(1) << 8));
  return scale *
         static_cast<float>(static_cast<int8_t>(byte(kScaleBytes + channel % kBlockChannels)));
}

/// The indices from `begin` up to `end`.
struct Span {
  int64_t begin;
  int64_t end;

  constexpr int64_t size() const { return end - begin; }
};

/// What multiplies a product: the scale, divided by the soft cap if there is one.
inline float scale_of(const AttentionArgs& args) {
  return static_cast<float>(scale_or_default(args.scale, args.q.width()) /
                            args.soft_cap.value_or(1));
}

/// A call, with its options resolved and a stride of 0 on each axis that the mask lacks.
struct Problem {
  explicit Problem(const AttentionArgs& args)
      : q(args.q),
        k(args.k),
        v(args.v),
        key_rows(args.key_rows),
        mask(args.mask),
        slopes(args.slopes),
        sinks(args.sinks),
        y(args.y),
        logsumexp(args.logsumexp),
        group(q.shape[1] / k.shape[1]),
        keys(key_rows.present() ? key_rows.width() : k.shape[2]),
        offset(args.offset),
        behind(std::min(args.window.value_or(INT64_MAX), kFar)),
        ahead(args.causal ? 1 : behind),
        scale(scale_of(args)),
        soft_cap(static_cast<float>(args.soft_cap.value_or(0))) {
    for (int axis = 0; axis < mask.rank; ++axis) {
      if (mask.shape[axis] == 1) mask.strides[axis] = 0;
    }
  }

  constexpr int64_t queries() const { return q.shape[2]; }
  constexpr int64_t depth() const { return q.shape[3]; }
  constexpr int64_t channels() const {
    return v.dtype == DType::u8 ? v.shape[3] / kBlockBytes * kBlockChannels : v.shape[3];
  }
  constexpr bool adds_mask() const { return mask.present() && mask.dtype != DType::boolean; }

  /// What `causal` and `window` leave to query `m`. Both ends grow with `m`.
  constexpr Span span_of(int64_t m) const {
    const auto limited = [&](int64_t n) { return n < 0 ? 0 : (n > keys ? keys : n); };
    return {limited(m + offset - behind + 1), limited(m + offset + ahead)};
  }

  /// The row of `k` and `v` for key `n`, or -1. Nobody has checked the indices on a device.
  LASTBIT_HOST_DEVICE int64_t row_of(int64_t b, int64_t n) const {
    const int64_t row = key_rows.present() ? get_index(key_rows, b, n) : n;
    return row >= 0 && row < k.shape[2] ? row : -1;
  }

  /// For the key at this offset into the mask, if there is one.
  LASTBIT_HOST_DEVICE bool mask_hides(int64_t place) const {
    if (!mask.present()) return false;
    return adds_mask() ? load(mask, place) == -infinity() : raw_at<DType::u8>(mask, place) == 0;
  }

  LASTBIT_HOST_DEVICE float slope_of(int64_t h) const {
    return slopes.present() ? get(slopes, h) : 1.0F;
  }
  /// Without sinks, a score that has no weight.
  LASTBIT_HOST_DEVICE float sink_of(int64_t h) const {
    return sinks.present() ? get(sinks, h) : -infinity();
  }

  /// A window that hides nothing.
  static constexpr int64_t kFar = 4 * kMostPositions;

  Tensor q, k, v, key_rows, mask, slopes, sinks, y, logsumexp;
  int64_t group;  // The query heads that share a key head.
  int64_t keys;
  int64_t offset;
  int64_t behind;  // The distances from a query at which keys are hidden.
  int64_t ahead;
  float scale;     // Divided by the soft cap, if there is one.
  float soft_cap;  // Or 0.
};

}  // namespace lastbit::detail::attend
