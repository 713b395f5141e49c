#pragma once

// The sizes that decide speed and never a bit. The constants suit first-level caches from 32 KB up;
// what depends on the second level is derived from the processor's own.

#include <algorithm>
#include <cstdint>

namespace lastbit::detail::simd {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kPageBytes = 4096;
/// One core's second-level cache, or a typical one where the system does not tell.
int64_t second_level_bytes();

/// How far ahead of a dense run its lines are requested.
inline constexpr int kPrefetchBytes = 2048;
/// A smaller tensor is likely in the cache already.
inline int64_t least_prefetched_bytes() { return second_level_bytes() / 2; }
/// A burst of requests pays only for a tensor that comes from memory.
inline int64_t least_burst_bytes() { return 4 * second_level_bytes(); }

/// The array functions of math.hpp are called on this many elements between loads and stores.
inline constexpr int64_t kMathPiece = 256;
/// The elements that an elementwise kernel gets at once from a strided tensor.
inline constexpr int64_t kStagedElements = 512;
/// Short rows are joined into runs of this many elements. A row counts as short below
/// `kShortRow`, or up to a run if it ends in a part pair.
inline constexpr int64_t kJoinedElements = 1024;
inline constexpr int64_t kShortRow = 256;

/// The most elements in a tile of a convolution, its history and look-ahead aside.
inline constexpr int64_t kTileArea = 4096;
/// Rows that are read from a tensor go in groups this small. With their history they then fit the
/// eight ways of a cache set, which is where a stride of 4 KB puts them all.
inline constexpr int64_t kRowGroup = 4;
/// By how many pairs the first stage of a two-stage loop runs ahead of the second.
inline constexpr int64_t kLagPairs = 4;
/// The most channels of one task of a decoding step.
inline constexpr int64_t kStepChannels = 1024;

/// A scan prepares this many tokens at a time, which bounds its scratch space.
inline constexpr int64_t kChunk = 64;
/// The most channels that the selective scan takes through the tokens together.
inline constexpr int64_t kStripChannels = 128;
/// What the states of the heads that take turns on a chunk may fill. They are scratch space too,
/// so a large cache does not raise it.
inline int64_t resident_state_bytes() { return std::min<int64_t>(second_level_bytes(), 1 << 20); }

/// Rows are reduced several at a time, so that their latencies overlap: as many as have this many
/// elements, or more where a transposition has to bring them.
inline constexpr int64_t kRowGroupArea = 2048;
inline constexpr int64_t kTransposedRowGroupArea = 65536;

/// A matrix product takes at most this many rows at a time.
inline constexpr int64_t kProductRows = 128;
/// Their widened elements and their running sums, which share the second-level cache.
inline int64_t product_operand_area() {
  return std::min<int64_t>(second_level_bytes(), 1 << 20) / 32;
}
inline int64_t product_sum_area() { return 2 * product_operand_area(); }
/// The most terms of a sum that are taken at a time. The next as many are prefetched meanwhile.
inline constexpr int64_t kProductDepth = 4096;

/// A product with stored weights expands this many bytes of them at a time, for the first-level
/// cache, and passes a band of rows over them, whose activations should fit in the second.
inline constexpr int64_t kExpandedBytes = 18 << 10;
inline int64_t band_bytes() { return std::min<int64_t>(second_level_bytes(), 2 << 20) / 2; }
inline constexpr int64_t kLeastBandRows = 48;
inline constexpr int64_t kMostBandRows = 256;
/// It requests weights at least this far ahead.
inline constexpr int64_t kWeightPrefetchBytes = 12 << 10;

}  // namespace lastbit::detail::simd
