#pragma once

// What the two RoPE operations share. In their tuned kernels a head lies within one warp. A thread
// takes the same channels of several heads of a token, and reads its part of the tables once for
// all of them.

#include <bit>
#include <cstdint>

#include "gpu/pack.cuh"
#include "ops/rotary.hpp"

namespace lastbit::detail::gpu {

struct HeadPlace {
  int64_t batch;
  int64_t token;
  int64_t group;
  int lane;     // Within the head.
  bool active;  // An idle thread still takes part in shuffles.
};

/// For each token, some groups of lanes, each of which takes several heads.
struct HeadGrid {
  int64_t rows;  // Batch times tokens.
  Divisor tokens;
  Divisor groups;
  int lane_bits;  // A group has 2^lane_bits lanes.

  /// `x` is [B, T, ., D].
  HeadGrid(const Tensor& x, int64_t groups_of_token, int64_t least_lanes)
      : rows(x.shape[0] * x.shape[1]),
        tokens(x.shape[1]),
        groups(groups_of_token),
        lane_bits(static_cast<int>(std::bit_width(static_cast<uint64_t>(least_lanes - 1)))) {}

  Grid grid(int block = kBlock) const {
    return threads_for(rows * groups.value() << lane_bits, block);
  }

  LASTBIT_DEVICE HeadPlace locate() const {
    const auto [row, group] = groups.divide(thread_index() >> lane_bits);
    const auto [batch, token] = tokens.divide(row);
    return {batch, token, group, lane_index() & ((1 << lane_bits) - 1), row < rows};
  }
};

/// Whether a head and the halves that rotate are whole packs, at most `most_packs`.
inline bool is_head_of_packs(const Tensor& x, const Tensor& cos, const Tensor& sin,
                             int most_packs) {
  const int lanes = lanes_of(x.dtype);
  return x.width() <= most_packs * lanes && rotary_half(cos) % lanes == 0 &&
         are_whole_packs(lanes, x, cos, sin);
}

template <int N>
LASTBIT_DEVICE Bits<N> fetch_table(const Tensor& table, const HeadPlace& at, int channel) {
  return fetch<N>(table.dtype, table.data, rotary_row(table, at.batch, at.token) + channel);
}

/// One value of a table, for the kernels that take any layout.
LASTBIT_DEVICE float table_at(const Tensor& table, int64_t batch, int64_t token, int64_t channel) {
  return load(table, rotary_row(table, batch, token) + channel * table.strides[3]);
}

}  // namespace lastbit::detail::gpu
