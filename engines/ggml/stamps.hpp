#pragma once

// Attention sums a query's keys in the order of their tokens, wherever the cache has put them. A
// graph does not show that order, and a state that is restored, perhaps in another process, reaches
// a backend as bare values in new cells. So the values carry it themselves: in one layer of a
// cache, the lowest bits of each token's first 32 values hold its *stamp*, which is its number in
// its sequence. That depends on the sequence alone, and so the changed values do too.

#include <ggml.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lastbit/tensor.hpp"

namespace lastbit::ggml {

/// The stamps of one tensor of values. A cache has one or more streams of cells, and a cell holds a
/// token. Each of the B sequences of a batch reads one stream.
class Stamps {
 public:
  /// Each of so many values holds one.
  static constexpr int kBits = 32;
  /// The other six bits check the stamp.
  static constexpr int32_t kLast = (1 << 26) - 1;

  /// `values` is a view [B, G, S, E] of a cache.
  static bool fit(const Tensor& values);
  Stamps(const ggml_tensor& cache, const Tensor& values);

  bool are_in(const ggml_tensor& cache) const { return &cache == cache_; }
  /// The same stamps, for the streams that another layer's attention reads.
  Stamps for_streams_of(const Stamps& other) const;
  /// The cell in its stream of each token that a SET_ROWS stores.
  std::vector<int32_t> cells_of(const ggml_tensor& store) const;

  void prefetch(int64_t sequence, int32_t cell) const {
    __builtin_prefetch(first_value(sequence, cell));
  }
  /// From 1 to `kLast`, or 0 if the cell has none.
  int32_t read(int64_t sequence, int32_t cell) const;
  void write(int64_t sequence, int32_t cell, int32_t stamp) const;
  /// Stamps the tokens that a SET_ROWS stores, each with its position plus one.
  void write_positions(const ggml_tensor& store, const Tensor& positions) const;

 private:
  void write_at(uint8_t* values, int32_t stamp) const;
  uint8_t* first_value(int64_t sequence, int32_t cell) const {
    return first_ + (first_stream_ + sequence * sequence_step_) * stream_step_ + cell * cell_step_;
  }

  const ggml_tensor* cache_;
  uint8_t* first_;
  // In bytes.
  int64_t stream_step_;
  int64_t cell_step_;
  int64_t value_step_;
  // In streams.
  int64_t first_stream_;
  int64_t sequence_step_;
};

}  // namespace lastbit::ggml
