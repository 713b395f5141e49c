// Attention in the order `portable`. A block of threads takes a tile of rows that read one key
// head, and passes over the keys twice: for each row's largest score, and then for its weighted
// sums. It computes the scores both times, and so needs no scratch space.

#include "gpu/ops/attention/job.cuh"
#include "ops/attention/portable.hpp"

namespace lastbit::detail::gpu {
namespace {

using attend::Problem;

/// A warp's lanes run across a block of keys, and then across the channels of `y`.
constexpr int kWarps = kBlock / kWarp;
constexpr int kKeysPerLane = 2;
constexpr int kKeys = kKeysPerLane * kWarp;
/// The channels of queries and keys that are in shared memory at a time.
constexpr int kDepth = 64;
/// An offset that no element has.
constexpr int64_t kNoRow = INT64_MIN;

/// Each warp has `kWarpRows` rows, and each lane `kLaneChannels` of their channels.
template <int kWarpRows, int kLaneChannels>
class Tile {
 public:
  static constexpr int kRows = kWarpRows * kWarps;
  static constexpr int kChannels = kLaneChannels * kWarp;

  struct Shared {
    union {
      float keys[kKeys][kDepth + 1];  // A column then lies in different banks.
      float values[kKeys * kDepth];
    };
    union {
      alignas(16) float queries[kRows][kDepth];
      float weights[kRows][kKeys];
    };
    int64_t key_rows[kKeys];  // In the cache, or -1.
    int64_t query_offsets[kRows];
    int32_t positions[kRows];
    int32_t members[kRows];  // Of the group of heads.
  };

  static constexpr int64_t tiles(const Problem& p) {
    return ceil_div(p.queries() * p.group, kRows);
  }
  static constexpr int64_t slices(const Problem& p) {
    return most(ceil_div(p.channels(), kChannels), 1);
  }

  LASTBIT_DEVICE Tile(const Problem& p, Shared& shared) : p_(p), shared_(shared) {
    const int64_t heads = p.k.shape[0] * p.k.shape[1];
    const int64_t head = blockIdx.x % heads;
    const int64_t part = blockIdx.x / heads;
    b_ = head / p.k.shape[1];
    g_ = head % p.k.shape[1];
    first_channel_ = part % slices(p) * kChannels;
    // The last queries see the most keys, so they go first.
    const int64_t first_row = (tiles(p) - 1 - part / slices(p)) * kRows;
    rows_ = static_cast<int>(least(kRows, p.queries() * p.group - first_row));
    if (threadIdx.x < kRows) {
      // The rows past the end repeat the last, and are not stored.
      const int64_t row = first_row + least(threadIdx.x, rows_ - 1);
      shared.positions[threadIdx.x] = static_cast<int32_t>(row / p.group);
      shared.members[threadIdx.x] = static_cast<int32_t>(row % p.group);
      shared.query_offsets[threadIdx.x] = offset_of(p.q, b_, head_of(threadIdx.x), row / p.group);
    }
    __syncthreads();
    keys_ = {p.span_of(shared.positions[0]).begin, p.span_of(shared.positions[kRows - 1]).end};
  }

  LASTBIT_DEVICE void run() {
    float tops[kWarpRows];
    find_tops(tops);
    unsigned long long units[kWarpRows] = {};
    float sums[kWarpRows][kLaneChannels] = {};
    for (int64_t first = keys_.begin; first < keys_.end; first += kKeys) {
      float x[kWarpRows][kKeysPerLane];
      find_scores(first, x);
      __syncthreads();
      for_each_score([&](int r, int j) {
        const float weight = attend::weight_of(x[r][j], tops[r]);
        shared_.weights[own_row(r)][j * kWarp + lane_index()] = weight;
        units[r] += attend::units_of(weight);
      });
      add_values(sums);
    }
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) store_row(own_row(r), tops[r], units[r], sums[r]);
  }

 private:
  static LASTBIT_DEVICE int own_row(int r) {
    return static_cast<int>(threadIdx.x / kWarp) * kWarpRows + r;
  }
  LASTBIT_DEVICE int64_t head_of(int row) const { return g_ * p_.group + shared_.members[row]; }

  template <class Body>
  static LASTBIT_DEVICE void for_each_score(const Body& body) {
#pragma unroll
    for (int i = 0; i < kWarpRows * kKeysPerLane; ++i) body(i / kKeysPerLane, i % kKeysPerLane);
  }

  /// Calls put(i, j, value) for a rectangle of `source` from `first_channel` on. `start(i)` is the
  /// offset of row i, and a row without one is zeros, as are the channels past `channels`.
  template <int kHeight, int kWidth, class Start, class Put>
  static LASTBIT_DEVICE void stage(const Tensor& source, const Start& start, int64_t first_channel,
                                   int64_t channels, const Put& put) {
    constexpr int kEach = kHeight * kWidth / kBlock;
    constexpr int kStride = kBlock / kWidth;
    static_assert(kBlock % kWidth == 0 && kEach * kBlock == kHeight * kWidth);
    const auto i = static_cast<int>(threadIdx.x / kWidth);
    const auto j = static_cast<int>(threadIdx.x % kWidth);
    const int64_t channel = first_channel + j;
    float held[kEach] = {};
    // No branch may part the loads, or each would wait for the one before. So a missing row reads
    // the tensor's first, and drops it.
    const auto load_all = [&](const auto& read) {
#pragma unroll
      for (int turn = 0; turn < kEach; ++turn) {
        const int64_t offset = start(i + turn * kStride);
        const float value = read(offset == kNoRow ? 0 : offset);
        held[turn] = offset == kNoRow ? 0.0F : value;
      }
    };
    if (channel < channels) {
      const int64_t within = channel * source.strides[3];
      if (source.dtype == DType::u8) {
        load_all([&](int64_t offset) { return attend::cached(source, offset, channel); });
      } else if (source.dtype == DType::f32) {
        load_all([&](int64_t offset) { return raw_at<DType::f32>(source, offset + within); });
      } else {
        load_all([&](int64_t offset) {
          return from_16_bits(source.dtype, raw_at<DType::f16>(source, offset + within));
        });
      }
    }
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) put(i + turn * kStride, j, held[turn]);
  }

  /// `stage` for rows of the cache, from key `first_key` of the block on.
  template <int kHeight, int kWidth, class Put>
  LASTBIT_DEVICE void stage_cache(const Tensor& cache, int first_key, int64_t first_channel,
                                  int64_t channels, const Put& put) const {
    const int64_t corner = offset_of(cache, b_, g_);
    const auto start = [&](int i) {
      const int64_t row = shared_.key_rows[first_key + i];
      return row < 0 ? int64_t{kNoRow} : corner + row * cache.strides[2];
    };
    stage<kHeight, kWidth>(cache, start, first_channel, cache.shape[2] > 0 ? channels : 0, put);
  }

  /// The scores of the warp's rows for the block of keys from `first` on.
  LASTBIT_DEVICE void find_scores(int64_t first, float (&x)[kWarpRows][kKeysPerLane]) const {
    __syncthreads();
    if (threadIdx.x < kKeys) {
      const int64_t n = first + threadIdx.x;
      shared_.key_rows[threadIdx.x] = n < keys_.end ? p_.row_of(b_, n) : -1;
    }
    __syncthreads();
    for_each_score([&](int r, int j) { x[r][j] = 0; });
    for (int64_t done = 0; done < p_.depth(); done += kDepth) {
      if (done > 0) __syncthreads();
      stage<kRows, kDepth>(
          p_.q, [&](int i) { return shared_.query_offsets[i]; }, done, p_.depth(),
          [&](int i, int d, float value) { shared_.queries[i][d] = value; });
      stage_cache<kKeys, kDepth>(p_.k, 0, done, p_.depth(),
                                 [&](int i, int d, float value) { shared_.keys[i][d] = value; });
      __syncthreads();
      // The padding adds zeros, which can change only the sign of a zero, and no weight shows that.
#pragma unroll 8
      for (int d = 0; d < kDepth; ++d) {
        for_each_score([&](int r, int j) {
          x[r][j] = fma(shared_.queries[own_row(r)][d], shared_.keys[j * kWarp + lane_index()][d],
                        x[r][j]);
        });
      }
    }
    for_each_score([&](int r, int j) {
      const int key = j * kWarp + lane_index();
      const int64_t m = shared_.positions[own_row(r)];
      const int64_t n = first + key;
      const attend::Span span = p_.span_of(m);
      const bool is_seen = shared_.key_rows[key] >= 0 && n >= span.begin && n < span.end;
      x[r][j] =
          is_seen ? attend::score_of(p_, x[r][j], b_, head_of(own_row(r)), m, n) : -infinity();
    });
  }

  LASTBIT_DEVICE void find_tops(float (&tops)[kWarpRows]) const {
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) tops[r] = attend::first_top(p_, head_of(own_row(r)));
    for (int64_t first = keys_.begin; first < keys_.end; first += kKeys) {
      float x[kWarpRows][kKeysPerLane];
      find_scores(first, x);
      for_each_score([&](int r, int j) { tops[r] = fmaxf(tops[r], x[r][j]); });
    }
#pragma unroll
    for (float& top : tops) {
      for (int half = kWarp / 2; half > 0; half /= 2) {
        top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, half));
      }
    }
  }

  /// Adds a block's values, whose weights are in shared memory.
  LASTBIT_DEVICE void add_values(float (&sums)[kWarpRows][kLaneChannels]) const {
    constexpr int kStaged = kKeys * kDepth / kChannels;
    for (int first = 0; first < kKeys; first += kStaged) {
      if (first > 0) __syncthreads();
      stage_cache<kStaged, kChannels>(
          p_.v, first, first_channel_, p_.channels(),
          [&](int i, int e, float value) { shared_.values[i * kChannels + e] = value; });
      __syncthreads();
#pragma unroll 4
      for (int key = 0; key < kStaged; ++key) {
#pragma unroll
        for (int i = 0; i < kWarpRows * kLaneChannels; ++i) {
          const float weight = shared_.weights[own_row(i / kLaneChannels)][first + key];
          const float value =
              shared_.values[key * kChannels + i % kLaneChannels * kWarp + lane_index()];
          float& sum = sums[i / kLaneChannels][i % kLaneChannels];
          sum = weight != 0 ? fma(weight, value, sum) : sum;
        }
      }
    }
  }

  LASTBIT_DEVICE void store_row(int row, float top, unsigned long long units,
                                const float (&sums)[kLaneChannels]) const {
    if (row >= rows_) return;
    for (int half = kWarp / 2; half > 0; half /= 2)
      units += __shfl_xor_sync(kWholeWarp, units, half);
    const int64_t h = head_of(row);
    const int64_t m = shared_.positions[row];
    const attend::Denominator denominator(p_, h, top, units);
    if (p_.logsumexp.present() && first_channel_ + lane_index() == 0) {
      put(denominator.logsumexp(), p_.logsumexp, b_, h, m);
    }
#pragma unroll
    for (int i = 0; i < kLaneChannels; ++i) {
      const int64_t e = first_channel_ + i * kWarp + lane_index();
      if (e < p_.channels()) put(denominator.divide(sums[i]), p_.y, b_, h, m, e);
    }
  }

  const Problem& p_;
  Shared& shared_;
  int64_t b_, g_, first_channel_;
  int rows_;
  attend::Span keys_;
};

template <class Shape>
__global__ void __launch_bounds__(kBlock, 2) kernel(LASTBIT_IN_PLACE Problem p) {
  __shared__ typename Shape::Shared shared;
  Shape(p, shared).run();
}

template <class Shape>
void launch(const Problem& p, Queue& queue) {
  const int64_t heads = p.k.shape[0] * p.k.shape[1];
  queue.launch(kernel<Shape>, {heads * Shape::tiles(p) * Shape::slices(p), kBlock}, p);
}

}  // namespace

void launch_portably(Queue& queue, const AttentionArgs& args) {
  const Problem p(args);
  queue.check_range(args.key_rows, args.k.shape[2] - 1, INT64_MIN);
  if (p.queries() * p.group <= 4 * kWarps) return launch<Tile<1, 2>>(p, queue);
  if (p.channels() <= 2 * kWarp) return launch<Tile<8, 2>>(p, queue);
  launch<Tile<8, 4>>(p, queue);
}

}  // namespace lastbit::detail::gpu
