#pragma once

// The pieces of a product with stored weights. Lanes run across the output's columns, so nothing is
// summed across lanes. A *pass* takes a *tile*, some rows by two panels of columns, through a
// *chunk* of the terms. One row reads the packed weights directly; more rows share an *expanded*
// chunk, in which each weight is a byte, or a float if its format is one.

#include <cstddef>
#include <cstdint>

#include "ops/quantized_matmul/blocks.hpp"
#include "simd/memory/grid.hpp"

namespace lastbit::detail::simd::stored {

using weights::Format;
using weights::kPanelRows;
using weights::Matrix;

inline constexpr int kTilePanels = 2;
inline constexpr int kTileColumns = kTilePanels * kPanelRows;
inline constexpr int kTileRows = 6;
/// What the kernels of float formats take at a time, in place of a block.
inline constexpr int kFloatRun = 16;

/// A row's activations for one block, as they are prepared. A tile has its rows' records side by
/// side, block after block. For a float format a record is `kFloatRun` floats.
struct Record {
  int terms;
  int groups;
  bool has_minimum;

  // After the levels, one byte each:
  constexpr int scale() const { return terms; }
  /// An int32 for each group: what cancels the bias of the weights' codes.
  constexpr int starts() const { return terms + 4; }
  /// With a minimum, a float for each group: the sum of its levels.
  constexpr int sums() const { return starts() + 4 * groups; }
  constexpr int bytes() const { return sums() + (has_minimum ? 4 * groups : 0); }
};

constexpr Record record_of(const Format& format) {
  return {format.terms, format.groups(), format.has_minimum()};
}

/// The weights that are to be requested during a pass: `bytes` for each group or run of its chunk.
/// One stream of requests in address order gets half as much again from memory as two do.
struct Ahead {
  uintptr_t address;
  int64_t bytes;
};

struct Pass {
  const uint8_t* panels[kTilePanels];  // Packed, at the chunk's first block.
  std::byte* expanded;
  const std::byte* records;
  float* sums;  // `kTileColumns` for each row.
  int64_t terms;
  bool is_first;  // The sums start from +0.
  Ahead ahead;
  bool* is_exact;  // Where a shortcut's `expand` says whether it serves these weights.
};

/// The code of one format and one extension.
struct Kernels {
  using Kernel = void (*)(const Pass& pass);

  Kernel one_row;
  Kernel expand;
  Kernel row_pairs[kTileRows / 2];  // For 2, 4 and 6 rows.
  int bias = 0;                     // By how much the codes that they multiply exceed the levels.
  bool zips_rows = false;           // Whether `row_pairs` want the levels of two rows interleaved.
};

/// Faster code for several rows, which has the same bits for all but extreme values.
struct Shortcut {
  /// Rewrites records for it, and returns whether it serves them.
  bool (*adopt)(std::byte* records, int64_t count);
  Kernels kernels;
};

}  // namespace lastbit::detail::simd::stored

namespace lastbit::detail::simd::neon {
stored::Kernels block_kernels(WeightFormat format, const Launch& launch);  // SVE may borrow them.
}

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

using DBytes = hn::Repartition<uint8_t, DF>;
inline constexpr DBytes du8;
using VBytes = hn::Vec<DBytes>;

stored::Kernels block_kernels(WeightFormat format, const Launch& launch);
stored::Kernels float_kernels(WeightFormat format);
/// For bf16 weights and activations. Null if this processor has none.
const stored::Shortcut* bf16_shortcut(const Launch& launch);

/// Writes the records of a row of `terms` activations, `pitch` bytes apart.
void prepare_row(const Run& x, int64_t terms, const stored::Format& format, int bias,
                 std::byte* records, int64_t pitch);
/// Interleaves the levels of each two neighbouring records, eight at a time.
void zip_records(std::byte* records, int64_t count, const stored::Record& record);

/// Writes `bytes` of each row, from byte `first` on, of the panel that begins at `row`, as a packed
/// panel. Missing rows are zeros. `spare` has room for as many bytes as `to`.
void pack_panel(const stored::Matrix& matrix, int64_t row, int64_t first, int64_t bytes,
                uint8_t* to, uint8_t* spare);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
