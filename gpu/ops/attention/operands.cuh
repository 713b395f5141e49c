#pragma once

// A block of threads takes a *tile*: some queries that read one key head, in one split, for some of
// the channels. This finds it, and brings its operands to shared memory as `wgmma` reads them.

#include "gpu/ops/attention/job.cuh"
#include "gpu/ops/matmul/wgmma.cuh"

namespace lastbit::detail::gpu {

inline constexpr int kTileRows = 2 * kGroupRows;
inline constexpr int kTileThreads = 8 * kWarp;
inline constexpr int kWarpRows = 16;
inline constexpr int kStripChannels = kStripRowBytes / 2;
inline constexpr int kStripPacks = kStripRowBytes / kPackBytes;

/// How a call is cut into tiles. A key head's queries run through the group of heads, and then
/// through the positions.
struct Tiling {
  /// With four accumulators, the four warps of a step have the same queries, and one each.
  bool shares_queries;
  /// Steps of 8 terms are steps of 16 with half of them zeros. There are then two copies of `q`.
  int halves;
  int strips;  // Of a query or a key.
  unsigned heads;
  unsigned tiles;  // Of a head's queries.
  unsigned slices;
  bool is_packable;

  Tiling(const AttentionJob& job, int channels)
      : shares_queries(job.r.accumulators() > 1),
        halves(16 / job.r.core.terms),
        strips(static_cast<int>(ceil_div(job.p.depth(), kStripChannels))),
        heads(static_cast<unsigned>(job.p.k.shape[0] * job.p.k.shape[1])),
        tiles(static_cast<unsigned>(ceil_div(job.p.queries() * job.p.group, queries()))),
        slices(static_cast<unsigned>(ceil_div(job.p.channels(), channels))),
        is_packable(gpu::is_packable(job.p.q, 8) && gpu::is_packable(job.p.k, 8) &&
                    gpu::is_packable(job.p.v, 8)) {}

  constexpr int queries() const { return shares_queries ? kTileRows / 4 : kTileRows; }
};

/// A row of a tile. One beyond the last query repeats that, and is not stored.
struct TileRow {
  int64_t h;
  int64_t m;
  bool exists;
};

template <int kKeys, int kChannels>
class Operands {
 public:
  static constexpr int kKeyStripBytes = kKeys * kStripRowBytes;
  static constexpr int kQueryStripBytes = kTileRows * kStripRowBytes;
  /// The values come first, then the keys, then the queries.
  static constexpr int kKeysAt = kChannels / kStripChannels * kKeyStripBytes;
  static constexpr int queries_at(const Tiling& t, int half = 0) {
    return kKeysAt + t.strips * (kKeyStripBytes + half * kQueryStripBytes);
  }
  static constexpr size_t shared_bytes(const Tiling& t) {
    return static_cast<size_t>(queries_at(t, t.halves));
  }

  /// Blocks that run together share a band of heads, which stays in the second-level cache. The
  /// last queries see the most keys, so they go first.
  LASTBIT_DEVICE Operands(const attend::Problem& p, const Tiling& t, unsigned splits, char* shared)
      : p_(p), t_(t), shared_(shared) {
    constexpr unsigned kBand = 8;
    first_channel = static_cast<int>(blockIdx.x % t.slices) * kChannels;
    split = static_cast<int>(blockIdx.x / t.slices % splits);
    const unsigned index = blockIdx.x / t.slices / splits;
    const unsigned top = index / t.tiles / kBand * kBand;
    const unsigned height = min(kBand, t.heads - top);
    const unsigned in_band = index - top * t.tiles;
    b = (top + in_band % height) / p.k.shape[1];
    g_ = (top + in_band % height) % p.k.shape[1];
    first_query_ = int64_t{t.tiles - 1 - in_band / height} * t.queries();
  }

  LASTBIT_DEVICE TileRow row(int i) const {
    const int64_t wanted =
        first_query_ + (t_.shares_queries ? i / kGroupRows * kWarpRows + i % kWarpRows : i);
    const int64_t query = least(wanted, p_.queries() * p_.group - 1);
    return {g_ * p_.group + query % p_.group, query / p_.group, query == wanted};
  }

  LASTBIT_DEVICE uint32_t address() const {
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared_));
  }

  LASTBIT_DEVICE void request_queries() const {
    const auto pack = static_cast<int>(threadIdx.x % kStripPacks);
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x / kStripPacks); i < kTileRows;
         i += kTileThreads / kStripPacks) {
      const TileRow own = row(i);
      const uint16_t* query = &raw_at<DType::f16>(p_.q, offset_of(p_.q, b, own.h, own.m));
#pragma unroll 1
      for (int part = 0; part < t_.halves * t_.strips; ++part) {
        const int64_t first = part % t_.strips * kStripChannels + pack * 8;
        const bool is_kept = pack % t_.halves == part / t_.strips;
        const auto count = static_cast<int>(is_kept ? clamp(p_.depth() - first, 0, 8) : 0);
        const int to = queries_at(t_) + part * kQueryStripBytes +
                       Swizzled<kTileRows, kStripPacks>::offset(i, pack);
        if (t_.is_packable) {
          start_partial_copy(address() + to, query + first, 2 * count);
          continue;
        }
        for (int d = 0; d < 8; ++d) {
          reinterpret_cast<uint16_t*>(shared_ + to)[d] =
              d < count ? query[(first + d) * p_.q.step()] : 0;
        }
      }
    }
  }

  /// Each takes so many keys from `first` on, and zeros fill the block.
  LASTBIT_DEVICE void request_keys(int64_t first, int count) const {
#pragma unroll 1
    for (int i = 0; i < t_.strips; ++i) {
      request_strip(kKeysAt + i * kKeyStripBytes, p_.k, first, count, i * kStripChannels);
    }
  }
  LASTBIT_DEVICE void request_values(int64_t first, int count) const {
#pragma unroll 1
    for (int i = 0; i < kChannels / kStripChannels; ++i) {
      request_strip(i * kKeyStripBytes, p_.v, first, count, first_channel + i * kStripChannels);
    }
  }

  int64_t b;
  int split;
  int first_channel;

 private:
  LASTBIT_DEVICE void request_strip(int to, const Tensor& cache, int64_t first, int count,
                                    int channel) const {
    using Strip = Swizzled<kKeys, kStripPacks>;
    const Operand from{
        static_cast<const char*>(cache.data) + 2 * offset_of(cache, b, g_, first, channel),
        2 * cache.strides[2], 2 * cache.strides[3], count};
    const int64_t channels = cache.shape[3] - channel;
    if (t_.is_packable) {
      Strip::template copy<kTileThreads>(address() + to, from.data, from.line_step, count,
                                         2 * channels);
    } else {
      Strip::template gather<kTileThreads, uint16_t>(shared_ + to, from, channels);
    }
  }

  const attend::Problem& p_;
  const Tiling& t_;
  char* shared_;
  int64_t g_;
  int64_t first_query_;
};

}  // namespace lastbit::detail::gpu
