#pragma once

// A thread's view of a convolution, one block of channels at a time. A *tile* is a dense float32
// array with a row of `pitch()` for each token, in the lane order of x's pairs. Tiles serve every
// stride, dtype and edge; kernels bypass them where a tensor can be read as it lies.

#include <algorithm>
#include <cstdint>

#include "carver.hpp"
#include "ops/causal_conv1d/problem.hpp"
#include "simd/ops/causal_conv1d/sums.hpp"

namespace lastbit::detail::simd {

/// What the buffers of a worker hold, in floats. It depends on the filter's width alone.
struct TileSizes {
  int64_t taps;
  int64_t channels;  // The most in a block.
  int64_t tile;
  int64_t filter;

  explicit TileSizes(int64_t width)
      : taps(width),
        channels(width <= 8 ? 512 : (width <= 32 ? 128 : kMaxPairLanes)),
        // The odd lines keep the buffers from sharing their addresses modulo 4 KB.
        tile(kTileArea + 2 * width * channels + 5 * kMaxPairLanes),
        filter((width + 2) * channels) {}
};

/// What every worker of a convolution has. A kernel takes its own buffers from `carver` after them.
struct TileSpace {
  const TileSizes& sizes;
  Carver<> carver;
  float* const u = carver.take(sizes.tile);
  float* const z = carver.take(sizes.tile);
  /// For elements in a tensor's dtype. `load` and `put` overwrite the first, `store` the second.
  float* const raw = carver.take(sizes.tile);
  float* const staged = carver.take(sizes.tile);
  float* const zeros = carver.take(sizes.channels);
  const float** const inputs = carver.take<const float*>(round_up(sizes.taps, kMaxLanes));
};

/// Of an output, as in Launch::workers_for.
inline int64_t forward_cost(const ConvProblem& p) {
  const bool tables =
      p.activation == Activation::silu && p.x.dtype == DType::f32 && p.math != Math::portable;
  return p.taps() + (tables ? 12 : 4);
}

/// Whether tokens lie closer together than channels.
inline bool is_time_major(const Tensor& t) {
  return t.shape[1] > 1 && t.strides[1] == 1 && t.strides[2] != 1;
}

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

class Tiles : public TileSpace {
 public:
  Tiles(const ConvProblem& problem, const TileSizes& tile_sizes, std::byte* scratch);

  const ConvProblem& p;
  Filter filter{};
  bool tiny_filter = false;     // As in `has_tiny`, and only for the order bias_first.
  mutable Lookahead lookahead;  // What `sum` prefetches.

  /// Moves to a block of channels.
  void select(int64_t first, int64_t count) {
    first_ = first;
    count_ = count;
    pitch_ = (count + pair_lanes() - 1) / pair_lanes() * pair_lanes();
  }
  int64_t first() const { return first_; }
  int64_t count() const { return count_; }
  int64_t pitch() const { return pitch_; }
  Grid tokens(const Tensor& tensor, const ConvSequence& sequence, int64_t token) const {
    return token_grid(tensor, sequence.row, token, first_);
  }
  Grid dense(float* buffer, DType dtype) const { return {buffer, dtype, pitch_}; }
  /// Whether kernels can read or write the block of this grid where it lies.
  bool is_direct(const Grid& grid) const { return grid.step == 1 && count_ == pitch_; }

  /// Widens the block's weights and bias into `memory`, and uses them.
  void load_filter(float* memory, DType order);
  void use_filter(const float* memory);

  void clear(float* tile, int64_t rows) const;
  /// The grid itself if it is direct, else a dense copy in `raw`.
  Grid fetch(const Grid& from, int64_t rows) const;
  void load(const Grid& from, int64_t rows, float* tile) const {
    widen_grid(fetch(from, rows), p.x.dtype, tile, rows, pitch_);
  }
  /// Copies from a dense grid.
  void put(const Grid& from, const Grid& to, int64_t rows, bool stream) const;
  void store(const float* tile, const Grid& to, int64_t rows, bool stream = false) const;
  /// Writes +0 over the tokens that belong to no sequence.
  void clear_padding(const Tensor& tensor, const ConvSequence& sequence, int64_t begin,
                     int64_t end) const;

  /// The inputs [begin, end), of which up to W - 1 may lie before the sequence.
  void load_inputs(const ConvSequence& sequence, int64_t begin, int64_t end, float* tile) const;
  /// Whether seq_idx masks nothing among these tokens, as far as they are in the sequence.
  bool is_unmasked(const ConvSequence& sequence, int64_t begin, int64_t end) const;
  /// Applies `with` to a tile that begins `lag` tokens before `begin`, for the tokens [begin, end).
  void sum(const Filter& with, const ConvSequence& sequence, int64_t begin, int64_t end,
           const float* tile, int64_t lag, bool flush, float* sums) const;
  /// The forward sums, into `z`, from a tile that begins with the history. Returns whether it
  /// flushed.
  bool sum_inputs(const ConvSequence& sequence, int64_t begin, int64_t end, float* tile) const;
  /// `row`, the tile's row for the token `source`, or zeros if seq_idx hides that from `token`.
  const float* visible(const ConvSequence& sequence, int64_t token, int64_t source,
                       const float* row) const;

  /// Writes the block's part of the final state.
  void write_state(const ConvSequence& whole) const;

 private:
  void load_history(const ConvSequence& sequence, int64_t age, int64_t rows, float* tile) const;
  void write_ring(const ConvSequence& sequence) const;
  /// Advances a long, dense state where it lies. False for any other.
  bool try_shift(const ConvSequence& sequence) const;

  int64_t first_ = 0;
  int64_t count_ = 0;
  int64_t pitch_ = 0;
};

/// Calls body(sequence, begin, end) for each part of a sequence among a row's tokens [begin, end).
template <class Body>
HWY_INLINE void for_each_segment(const ConvProblem& p, int64_t row, int64_t begin, int64_t end,
                                 const Body& body) {
  int64_t index = row;
  for (int64_t last = p.cu_seqlens.present() ? p.sequences() - 1 : row; index < last;) {
    const int64_t middle = (index + last) / 2;
    if (get_index(p.cu_seqlens, middle + 1) > begin) {
      last = middle;
    } else {
      index = middle + 1;
    }
  }
  for (; begin < end; ++index) {
    const ConvSequence sequence = p.sequence(index);
    if (sequence.end > begin) body(sequence, begin, std::min(end, sequence.end));
    begin = sequence.end;
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
