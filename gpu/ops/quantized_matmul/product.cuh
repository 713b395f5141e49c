#pragma once

// What the kernels of both products share. A *line* is a row of the output: one row of activations
// times one matrix. A *run* is 32 neighbouring terms.

#include <cstdint>

#include "gpu/pack.cuh"
#include "ops/quantized_matmul/blocks.hpp"

namespace lastbit::detail::gpu::quantized {

using weights::format_of;
using weights::kPanelRows;
using weights::Matrix;

inline constexpr int kRunTerms = 32;
inline constexpr int kRunWords = kRunTerms / 4;
/// A row of activations has room for a multiple of this many terms, which kernels may read.
inline constexpr int kPaddedTerms = weights::kMostBlockTerms;

/// The most lines in a batch of each kernel.
inline constexpr int kStreamedLines = 4;
inline constexpr int kTileLines = 64;
inline constexpr int kFewFloatLines = 2;
inline constexpr int kSomeFloatLines = 4;
inline constexpr int kManyFloatLines = 16;

/// A run of activations after their rounding.
struct alignas(kPackBytes) RoundedRun {
  int32_t levels[kRunWords];  // Four in each.
  float sums[2];              // Of the levels of each group, if the format has minima.
  float scale;                // Of its block.
  float unused;
};

/// A thread block computes some columns of a *batch* of lines, which all have one matrix.
struct Product {
  Tensor x, weight, bias, experts, y;  // `weight` always has an axis of experts.
  WeightFormat format;
  WeightLayout layout;
  int64_t lines = y.rows();
  bool x_has_packs = is_packable(x, kPaddedTerms / kWarp);
  int batch_lines = 1;
  int64_t batches = 0;
  /// The lines of each batch, then negative numbers. Without it they are in order.
  const int64_t* order = nullptr;
  /// Each row of `x`, dense and padded: as RoundedRuns for the tiles, or as floats for a float
  /// format.
  char* prepared = nullptr;
  int64_t prepared_bytes = 0;  // Of a row.

  constexpr int64_t terms() const { return x.width(); }
  constexpr bool is_streamed() const {
    return !format_of(format).is_float() && batch_lines != kTileLines;
  }
  constexpr int64_t columns() const { return weight.shape[1]; }

  /// Negative if the batch has no such line. A batch without a first one has none.
  LASTBIT_DEVICE int64_t line_of(int64_t batch, int i) const {
    const int64_t place = batch * batch_lines + i;
    if (i >= batch_lines) return -1;
    if (order != nullptr) return order[place];
    return place < lines ? place : -1;
  }

  /// A bad index is reported elsewhere, and here only kept within the weights.
  LASTBIT_DEVICE int64_t expert_of(int64_t line) const {
    if (!experts.present()) return 0;
    const int64_t choices = experts.shape[1];
    return clamp(get_index(experts, line / choices, line % choices), 0, weight.shape[0] - 1);
  }

  LASTBIT_DEVICE Matrix matrix_of(int64_t line) const {
    return weights::matrix_at(weight, expert_of(line) * weight.strides[0], format, layout);
  }

  /// Of `x`. An absent line reads the first.
  LASTBIT_DEVICE int64_t row_of(int64_t line) const {
    const int64_t row = most(line, 0);
    return experts.present() && x.shape[1] == 1 ? row / experts.shape[1] : row;
  }
  template <class T>
  LASTBIT_DEVICE const T* activations_of(int64_t line) const {
    return reinterpret_cast<const T*>(prepared + row_of(line) * prepared_bytes);
  }

  /// Stores a sum, unless it lies outside the output.
  LASTBIT_DEVICE void finish(int64_t line, int64_t column, float sum) const {
    if (line >= 0) finish_row(row_offset(y, line), column, sum);
  }
  LASTBIT_DEVICE void finish_row(int64_t offset, int64_t column, float sum) const {
    if (column >= columns()) return;
    store(y, offset + column * y.step(), bias.present() ? sum + get(bias, column) : sum);
  }
};

/// A thread block's place. Neighbours share their columns, and so find the weights in the cache.
struct Job {
  int64_t batch;
  int64_t column;

  LASTBIT_DEVICE Job(const Product& p, int columns)
      : batch(blockIdx.x % static_cast<unsigned>(p.batches)),
        column(int64_t{blockIdx.x / static_cast<unsigned>(p.batches)} * columns) {}
};

void launch_streaming(Queue& queue, const Product& p);
void launch_tiles(Queue& queue, const Product& p);
void launch_floats(Queue& queue, const Product& p);

/// Copies bytes between tensors of one shape.
void launch_copy(Queue& queue, const Tensor& from, const Tensor& to);

}  // namespace lastbit::detail::gpu::quantized
