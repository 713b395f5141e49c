#pragma once

// Rounding activations. A warp takes `kPaddedTerms` of a row, which are whole blocks of any format.

#include <cstdint>

#include "gpu/ops/quantized_matmul/product.cuh"

namespace lastbit::detail::gpu::quantized {

inline constexpr int kLaneTerms = kPaddedTerms / kWarp;
inline constexpr int kWarpRuns = kPaddedTerms / kRunTerms;

/// The lane's share of the terms from `first` on, in the row at that offset. Zeros follow its end.
LASTBIT_DEVICE Bits<kLaneTerms> fetch_terms(const Product& p, int64_t row, int64_t first) {
  const int64_t term = first + lane_index() * kLaneTerms;
  Bits<kLaneTerms> bits = {};
  if (term >= p.terms()) return bits;
  if (p.x_has_packs) return fetch<kLaneTerms>(p.x.dtype, p.x.data, row + term);
#pragma unroll
  for (int i = 0; i < kLaneTerms; ++i) {
    const uint32_t one = fetch_one(p.x, row + (term + i) * p.x.step()).words[0];
    if (p.x.dtype == DType::f32) {
      bits.words[i] = one;
    } else {
      bits.words[i / 2] |= one << i % 2 * 16;
    }
  }
  return bits;
}

/// The whole warp writes its `kWarpRuns` runs.
LASTBIT_DEVICE void round_terms(const Pack<kLaneTerms>& x, const weights::Format& format,
                                RoundedRun* runs) {
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kLaneTerms; ++i) largest = max(largest, to_bits(x[i]) & ~kSignBit);
#pragma unroll
  for (int half = kWarp / 2; half > 0; half /= 2) {
    if (half * kLaneTerms < format.terms)
      largest = max(largest, __shfl_xor_sync(kWholeWarp, largest, half));
  }
  const auto rounding = weights::Rounding::of(largest);
  const auto two = [&](int i) {
    return __byte_perm(static_cast<uint32_t>(rounding.level(x[i])),
                       static_cast<uint32_t>(rounding.level(x[i + 1])), 0x40);
  };
  const uint32_t levels[] = {__byte_perm(two(0), two(2), 0x5410),
                             __byte_perm(two(4), two(6), 0x5410)};
  RoundedRun& run = runs[lane_index() / 4];
  const int quarter = lane_index() % 4;
  write_words<sizeof levels>(&run.levels[2 * quarter], levels);
  if (quarter == 0) run.scale = rounding.scale;
  if (!format.has_minimum()) return;
  int sum = 0;
#pragma unroll
  for (const uint32_t four : levels) sum = __dp4a(static_cast<int>(four), 0x01010101, sum);
  sum += __shfl_xor_sync(kWholeWarp, sum, 1);
  if (format.group == kRunTerms) sum += __shfl_xor_sync(kWholeWarp, sum, 2);
  if (quarter % 2 == 0) run.sums[quarter / 2] = static_cast<float>(sum);
}

}  // namespace lastbit::detail::gpu::quantized
