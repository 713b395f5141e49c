#pragma once

// What the two RoPE operations share. In their tuned kernels a head lies within one warp, a pack in
// each lane, so lanes trade the halves that rotate together. A thread takes the same pack of
// several heads of a token, and reads its part of the tables once for all of them.

#include <bit>
#include <cstdint>

#include "gpu/pack.cuh"
#include "ops/rotary.hpp"

namespace lastbit::detail::gpu {

inline constexpr int kHeadsPerThread = 4;

/// A thread's share: one pack of the heads `head + i * HeadGrid::groups.value()`.
struct HeadPlace {
  int64_t batch;
  int64_t token;
  int64_t head;
  int channel;
  bool active;  // An idle thread still takes part in shuffles.
};

struct HeadGrid {
  int64_t rows;  // Batch times tokens.
  Divisor tokens;
  Divisor groups;
  int width;
  int lane_bits;  // A head has 2^lane_bits lanes.

  /// `x` is [B, T, ., D]; a head gets lanes for at least `least_width` channels.
  HeadGrid(const Tensor& x, int64_t heads, int64_t least_width)
      : rows(x.shape[0] * x.shape[1]),
        tokens(x.shape[1]),
        groups(ceil_div(heads, kHeadsPerThread)),
        width(static_cast<int>(x.width())),
        lane_bits(static_cast<int>(std::bit_width(
            static_cast<uint64_t>(most(x.width(), least_width) / lanes_of(x.dtype) - 1)))) {}

  Grid grid() const { return threads_for(rows * groups.value() << lane_bits); }

  template <int N>
  LASTBIT_DEVICE HeadPlace locate() const {
    const auto [row, head] = groups.divide(thread_index() >> lane_bits);
    const auto [batch, token] = tokens.divide(row);
    const int channel = (lane_index() & ((1 << lane_bits) - 1)) * N;
    return {batch, token, head, channel, row < rows && channel < width};
  }
};

inline bool fits_a_warp(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  const int lanes = lanes_of(x.dtype);
  return x.width() <= kWarp * lanes && rotary_half(cos) % lanes == 0 &&
         are_whole_packs(lanes, x, cos, sin);
}

/// A thread's part in the rotation.
template <int N>
struct Rotation {
  bool rotates;
  bool is_low;  // In the first half of the rotary channels.
  int partner;  // The lane that holds the other half.
  Pack<N> cos = {};
  Pack<N> sin = {};

  LASTBIT_DEVICE Rotation(const Tensor& cos_table, const Tensor& sin_table, const HeadPlace& at) {
    const auto half = static_cast<int>(rotary_half(cos_table));
    rotates = at.active && at.channel < 2 * half;
    is_low = at.channel < half;
    partner = lane_index() + (is_low ? half : -half) / N;
    if (!rotates) return;
    const auto read = [&](const Tensor& table) {
      return fetch<N>(table.dtype, table.data, rotary_row(table, at.batch, at.token) + at.channel);
    };
    const Bits<N> cos_bits = read(cos_table);
    const Bits<N> sin_bits = read(sin_table);
    cos = widen(cos_table.dtype, cos_bits);
    sin = widen(sin_table.dtype, sin_bits);
  }

  LASTBIT_DEVICE Bits<N> partner_of(DType dtype, Bits<N> bits) const {
#pragma unroll
    for (int i = 0; i < N * size_of(dtype) / 4; ++i) {
      bits.words[i] = __shfl_sync(kWholeWarp, bits.words[i], partner);
    }
    return bits;
  }
};

/// One value of a table, for the kernels that take any layout.
LASTBIT_DEVICE float table_at(const Tensor& table, int64_t batch, int64_t token, int64_t channel) {
  return load(table, rotary_row(table, batch, token) + channel * table.strides[3]);
}

}  // namespace lastbit::detail::gpu
