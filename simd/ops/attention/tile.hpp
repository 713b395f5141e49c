#pragma once

// Attention is computed for a *tile* of queries at a time: rows that read the same key head, and so
// share its loads. In decoding, a tile has several key heads if they interleave in the cache, which
// is then read in one sweep. The keys come in *blocks* of 64, which change no bit. A first pass
// over the blocks stores all scores, and a second one turns them into weights and sums the values.

#include <bit>
#include <cstdint>

#include "ops/attention/common.hpp"
#include "simd/memory/grid.hpp"

namespace lastbit::detail::attend {

inline constexpr int64_t kBlockKeys = 64;
/// The most rows of a tile. Each block of the cache is widened once for them all.
inline constexpr int64_t kTileRows = 96;
/// Up to this many rows read 16-bit elements as they are, and widen them in registers.
inline constexpr int64_t kFewRows = 12;

/// Rows a multiple of so many bytes apart crowd into a few sets of the first-level cache.
inline constexpr int64_t kCrowdedPitch = 1024;

/// A bit for each key of a block.
using KeySet = uint64_t;

/// The keys of a block from `begin` up to `end`, which may lie outside it.
constexpr KeySet keys_between(int64_t begin, int64_t end) {
  const auto below = [](int64_t count) {
    return count >= kBlockKeys ? ~KeySet{0} : (KeySet{1} << (count < 0 ? 0 : count)) - 1;
  };
  return below(end) & ~below(begin);
}

/// From the first key of a set that is not empty to its last, widened to multiples of `step`.
constexpr Span hull_of(KeySet keys, int64_t step = 1) {
  return {std::countr_zero(keys) & -step, (kBlockKeys - std::countl_zero(keys) + step - 1) & -step};
}

/// The keys that any of these rows sees.
constexpr KeySet union_of(const KeySet* sets, Span rows) {
  KeySet keys = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) keys |= sets[row];
  return keys;
}

/// Some of a tile's rows, which read one key head, and some channels of that head's `k` or `v`.
struct Head {
  int64_t b;
  int64_t g;
  Span rows;
  Span channels;
  bool is_alone;  // In its tile.

  bool has_few_rows() const { return rows.size() <= kFewRows; }
};

struct Tile {
  /// It has the rows `each` of the key heads `groups`. A key head's rows are counted query by
  /// query, and within a query head by head.
  Tile(const Problem& p, int64_t batch, Span groups, Span each)
      : b(batch), first_head(groups.begin), key_heads(groups.size()), head_rows(each.size()) {
    for (int64_t g = groups.begin; g < groups.end; ++g) {
      int64_t m = each.begin / p.group;
      int64_t member = each.begin % p.group;
      for (int64_t i = 0; i < each.size(); ++i, ++rows) {
        queries[rows] = m;
        heads[rows] = g * p.group + member;
        if (++member == p.group) member = 0, ++m;
      }
    }
    blocks = {p.span_of(queries[0]).begin / kBlockKeys,
              ceil_div(p.span_of(queries[rows - 1]).end, kBlockKeys)};
  }

  Head head(int64_t index, Span channels) const {
    return {b,
            first_head + index,
            {index * head_rows, (index + 1) * head_rows},
            channels,
            key_heads == 1};
  }

  int64_t b;
  int64_t first_head;
  int64_t key_heads;
  int64_t head_rows;
  int64_t rows = 0;
  Span blocks;  // Outside these, `causal` and `window` hide every key.
  int64_t queries[kTileRows];
  int64_t heads[kTileRows];
};

/// What the first pass leaves for the second, for each block and each row of a tile. Where a row
/// sees no key of a block, the other two hold anything.
struct Scores {
  KeySet* visible;
  float* tops;    // The largest score, or +inf if one is NaN.
  float* values;  // kBlockKeys of them; -inf for a hidden key.

  Scores operator+(int64_t count) const {
    return {visible + count, tops + count, values + count * kBlockKeys};
  }
};

/// The elements in a row of a buffer: whole pairs, and an odd number of cache lines, so that a
/// column spreads over the cache's sets.
constexpr int64_t pitch_for(int64_t width) {
  return round_up(width, simd::kMaxPairLanes) + simd::kMaxLanes;
}

/// A worker's own buffers.
struct Buffers {
  float* queries;   // [rows, pitch_for(D)]
  float* staged;    // [kBlockKeys, pitch_for(D or E)]: rows of the cache, gathered or widened.
  float* turned;    // [D, kBlockKeys]: a block of keys, transposed, in their own dtype.
  float* panel;     // [D, pitch_for(kBlockKeys)]: the same in float32.
  float* weights;   // [rows, kBlockKeys]
  uint64_t* units;  // [rows, kMaxLanes / 2]: the parts of each denominator.
  float* sums;      // [rows, pitch_for(E)]
};

/// Rows of the cache that a product requests while it runs, one at each step.
struct Ahead {
  uintptr_t address = 0;  // Or 0 for none.
  uintptr_t pitch = 0;
  bool fits_first_level = false;
};

/// sums[i][j] += left[i][k] * right[k][j], as one chain of fmas over k for each sum.
struct Product {
  const float* left;
  int64_t left_pitch;
  simd::Grid right;  // Its step is 1.
  float* sums;
  int64_t sums_pitch;
  int64_t rows;  // At most kProductGroup.
  int64_t depth;
  int64_t columns;  // Whole vectors.
  bool from_zero;   // The sums start at +0, whatever they hold.
  Ahead ahead;      // Needed if `right` has 16 bits.
};
inline constexpr int64_t kProductGroup = 6;

/// Calls body(group) for groups of rows of about the same size.
template <class Body>
HWY_INLINE void for_each_group(Span rows, const Body& body) {
  while (rows.size() > 0) {
    const int64_t left = rows.size();
    const int64_t count =
        left > 2 * kProductGroup ? kProductGroup : (left > kProductGroup ? left / 2 : left);
    body(Span{rows.begin, rows.begin + count});
    rows.begin += count;
  }
}

}  // namespace lastbit::detail::attend

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

void multiply(const attend::Product& product);

/// Sets which keys of a block each row sees. Returns false if the mask is known to add only zeros.
bool find_visible(const attend::Problem& p, const attend::Tile& tile, int64_t block,
                  attend::KeySet* visible);

/// A block's keys as the rows d of a grid whose columns are the keys. Only the vectors that hold
/// `wanted` ones are there.
Grid load_keys(const attend::Problem& p, const attend::Head& head, int64_t block,
               attend::KeySet wanted, const attend::Buffers& buffers);
/// A block's values, padded to whole vectors, from the first `wanted` key, which is row 0, to the
/// last. The other keys between them are zeros.
Grid load_values(const attend::Problem& p, const attend::Head& head, int64_t block,
                 attend::KeySet wanted, const attend::Buffers& buffers);
/// Where the block after this one probably lies in `k` or `v`, if its rows are dense floats.
attend::Ahead next_block(const attend::Problem& p, const Tensor& cache, const attend::Head& head,
                         int64_t block);

/// The first pass, over some of a tile's blocks. `scores` begins at the tile's first block.
void find_scores(const attend::Problem& p, const attend::Tile& tile, attend::Span blocks,
                 const attend::Scores& scores, const attend::Buffers& buffers);
/// The second pass, which writes some channels of `y`; with the first of them the logsumexp too.
void sum_values(const attend::Problem& p, const attend::Tile& tile, attend::Span channels,
                const attend::Scores& scores, const attend::Buffers& buffers);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
