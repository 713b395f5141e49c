#pragma once

// What the scans share. A head's state is a matrix whose rows are independent, given each
// token's q and k. A thread keeps one run of `dot16` of a few rows in its registers, and a block
// takes a tile of tokens at a time: first a warp prepares each token in shared memory, then all
// threads step through them, and last a warp adds up the runs of each token's output.

#include <bit>
#include <cstdint>

#include "gpu/pack.cuh"
#include "gpu/sequences.cuh"
#include "math/dot.hpp"

namespace lastbit::detail::gpu {

inline constexpr int kScanThreads = 512;
inline constexpr int kMostTokens = kScanThreads / kWarp;  // In a tile.
inline constexpr int kRun = kDotRun;
inline constexpr int kRowsPerThread = 2;
using Run = Pack<kRun>;
using PerRow = Pack<kRowsPerThread>;

struct ScanPlan {
  int width = 0;  // Of q and k.
  int runs = 0;   // In a row.
  int lanes = 0;  // The threads that share a run, a power of two.
  int tile = 0;   // In tokens.
  int threads = 0;
  int64_t passes = 0;  // The groups of rows in a head.

  constexpr int rows() const { return lanes * kRowsPerThread; }
  constexpr int padded_width() const { return runs * kRun; }
};

/// `values` is [B, T, heads, rows]. With `can_split`, a head's passes may go to different blocks.
/// floats(plan) is the shared memory that a plan needs; `keys` is named if no plan fits.
template <class Floats>
ScanPlan plan_scan(Queue& queue, const char* keys, int64_t width, const Tensor& values,
                   int64_t sequences, bool can_split, const Floats& floats) {
  const int64_t room = queue.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) / sizeof(float);
  const int64_t processors = queue.attribute(cudaDevAttrMultiProcessorCount);
  const auto plan_for = [&](int64_t key_width) {
    ScanPlan plan{static_cast<int>(key_width), static_cast<int>(ceil_div(key_width, kRun))};
    const auto passes = [&] { return most(ceil_div(values.width(), plan.rows()), 1); };
    plan.lanes = static_cast<int>(
        least(std::bit_floor(static_cast<uint32_t>(kScanThreads / most(plan.runs, 1))), 2 * kWarp));
    while (plan.lanes > 1 && plan.rows() / 2 >= values.width()) plan.lanes /= 2;
    while (can_split && plan.lanes > kWarp / 2 &&
           2 * sequences * values.shape[2] * passes() <= processors) {
      plan.lanes /= 2;
    }
    plan.passes = passes();
    plan.tile = static_cast<int>(
        clamp(ceil_div(values.shape[0] * values.shape[1], most(sequences, 1)), 1, kMostTokens));
    while (plan.tile > 1 && floats(plan) > room) --plan.tile;
    plan.threads = static_cast<int>(
        most(round_up(most(plan.runs, 1) * plan.lanes, kWarp), int64_t{plan.tile} * kWarp));
    return plan;
  };
  int64_t limit = kScanThreads * kRun;
  if (width <= limit) {
    const ScanPlan plan = plan_for(width);
    if (floats(plan) <= room) return plan;
    while (limit > kRun && (limit >= width || floats(plan_for(limit)) > room)) limit -= kRun;
  }
  queue.refuse(keys, "on this GPU a last axis of at most ", limit, width);
  return {};
}

/// Hands out shared memory, in whole packs. On the host it only counts.
class SharedFloats {
 public:
  constexpr int take(int count) {
    const int first = used_;
    used_ += (count + 3) / 4 * 4;
    return first;
  }
  constexpr int used() const { return used_; }

 private:
  int used_ = 0;
};

LASTBIT_DEVICE float* shared_floats(int offset) {
  extern __shared__ float4 shared[];
  return reinterpret_cast<float*>(shared) + offset;
}

/// A thread's part of the state: one run of `kRowsPerThread` neighbouring rows.
struct ScanThread {
  int run;
  int row;  // The first, within the pass.
  /// The terms from the run's first to the row's end; none for a thread that only prepares tokens.
  /// It is not clamped to a run: ptxas 13.0 gets the comparison of such a value with 16 wrong.
  int count;
  int warp;

  LASTBIT_DEVICE explicit ScanThread(const ScanPlan& plan) {
    const auto thread = static_cast<int>(threadIdx.x);
    run = thread >> (__ffs(plan.lanes) - 1);
    row = (thread & (plan.lanes - 1)) * kRowsPerThread;
    count = plan.width - run * kRun;
    warp = thread / kWarp;
  }
};

/// One run of `dot16` for each row.
template <bool kWhole, int kRows>
LASTBIT_DEVICE Pack<kRows> chain(const Run (&state)[kRows], const Run& other, int count) {
  return make_pack<kRows>([&](int r) {
    float sum = 0.0F;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (kWhole || i < count) sum = fma(state[r][i], other[i], sum);
    }
    return sum;
  });
}

/// Models mostly have keys of 128 elements, which get a loop of a fixed length.
inline constexpr int kUsualRuns = 8;

/// The rest of `dot16` for N neighbouring rows, from sums stored as [runs, rows].
template <int N>
LASTBIT_DEVICE Pack<N> add_runs(const float* sums, int runs, int rows) {
  Pack<N> total = {};
  const auto add = [&](int run) {
    const Pack<N> sum = read_shared<N>(sums + run * rows);
    total = make_pack<N>([&](int r) { return total[r] + sum[r]; });
  };
  if (runs == kUsualRuns) {
#pragma unroll
    for (int run = 0; run < kUsualRuns; ++run) add(run);
  } else {
#pragma unroll 2
    for (int run = 0; run < runs; ++run) add(run);
  }
  return total;
}

LASTBIT_DEVICE bool is_one_pack(const Tensor& tensor, int64_t offset, int64_t stride, int count) {
  return tensor.dtype == DType::f32 && stride == 1 && count >= kRun &&
         misalignment(DType::f32, tensor.data, offset) == 0;
}

/// `count` elements of a state, then zeros.
LASTBIT_DEVICE Run read_run(const Tensor& tensor, int64_t offset, int64_t stride, int count) {
  if (is_one_pack(tensor, offset, stride, count)) {
    return widen(DType::f32, fetch<kRun>(DType::f32, tensor.data, offset));
  }
  Bits<1> bits[kRun] = {};
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i < count) bits[i] = fetch_one(tensor, offset + i * stride);
  }
  return make_pack<kRun>([&](int i) { return widen_one(tensor.dtype, bits[i]); });
}

LASTBIT_DEVICE void write_run(const Tensor& tensor, int64_t offset, int64_t stride, int count,
                              const Run& run) {
  if (is_one_pack(tensor, offset, stride, count)) {
    return deposit(DType::f32, tensor.data, offset, narrow(DType::f32, run));
  }
  const auto write = [&](DType dtype) {
    const Bits<kRun> bits = narrow(dtype, run);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < count) deposit(dtype, tensor.data, offset + i * stride, element_of(dtype, bits, i));
    }
  };
  static_assert(is_every_dtype({DType::f32, DType::f16, DType::bf16, DType::i32, DType::i64,
                                DType::u8, DType::boolean, DType::e4m3, DType::e5m2}));
  if (tensor.dtype == DType::f32) return write(DType::f32);
  write(tensor.dtype == DType::f16 ? DType::f16 : DType::bf16);
}

/// A warp reads this many elements for each lane before it waits for any.
inline constexpr int kStrip = 4;

/// The elements first + lane + 32i of a row of `count`, then zeros.
LASTBIT_DEVICE Bits<kStrip> fetch_strip(const Tensor& tensor, int64_t row, int first, int count) {
  const int64_t stride = tensor.strides[3];
  const int64_t offset = row + (first + lane_index()) * stride;
  Bits<kStrip> bits = {};
  with_constant_size(tensor.dtype, [&](DType dtype) {
#pragma unroll
    for (int i = 0; i < kStrip; ++i) {
      if (first + lane_index() + i * kWarp < count) {
        bits.words[i] = fetch<1>(dtype, tensor.data, offset + i * kWarp * stride).words[0];
      }
    }
  });
  return bits;
}

/// Calls visit(index, value) for this lane's elements of a strip.
template <class Visit>
LASTBIT_DEVICE void for_each_in_strip(DType dtype, const Bits<kStrip>& bits, int first, int count,
                                      const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    const int index = first + lane_index() + i * kWarp;
    if (index < count) visit(index, widen_one(dtype, {bits.words[i]}));
  }
}

/// The same for a whole row, whose first strip has been fetched.
template <class Visit>
LASTBIT_DEVICE void for_each_in_row(const Tensor& tensor, int64_t row, int count, Bits<kStrip> bits,
                                    const Visit& visit) {
#pragma unroll 1
  for (int first = 0; first < count; first += kStrip * kWarp) {
    if (first > 0) bits = fetch_strip(tensor, row, first, count);
    for_each_in_strip(tensor.dtype, bits, first, count, visit);
  }
}

}  // namespace lastbit::detail::gpu
