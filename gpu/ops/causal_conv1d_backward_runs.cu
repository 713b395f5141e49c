// The backward pass for narrow filters. A thread keeps one run of 16 tokens of one channel in its
// registers, with the 3 tokens on either side, which is the unit of the parameters' sums.

#include "gpu/ops/causal_conv1d_backward.cuh"

namespace lastbit::detail::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kRun = kConvRunTokens;
constexpr int kRunsPerChunk = kConvChunkTokens / kConvRunTokens;
constexpr int kGradients = kRun + kHistory;
constexpr int kWindow = kHistory + kGradients;
constexpr int kSums = kTaps + 1;

/// The bits [begin, end), within a window.
LASTBIT_DEVICE uint32_t bit_range(int64_t begin, int64_t end) {
  return (1U << clamp(end, 0, kWindow)) - (1U << clamp(begin, 0, kWindow));
}

/// The tokens of one sequence around a run. Bit kHistory + t stands for the run's token t.
struct Segment {
  ConvSequence sequence;
  uint32_t members;  // All that the sequence's taps can see.
  uint32_t owned;    // Those of the run that are done now: consecutive ones, so sums stay in order.

  LASTBIT_DEVICE bool has(int t) const { return (members >> (kHistory + t) & 1) != 0; }
  LASTBIT_DEVICE bool owns(int t) const { return (owned >> (kHistory + t) & 1) != 0; }
};

LASTBIT_DEVICE Segment segment_at(const Conv& conv, int64_t row, int64_t first, int start) {
  const ConvSequence s = conv.sequence_of(row, first + start);
  const int64_t origin = first - kHistory;
  uint32_t members = bit_range(s.begin - origin, s.end - origin);
  bool padding = false;
  if (conv.seq_idx.present()) {
    const int64_t id = get_index(conv.seq_idx, row, first + start);
    padding = id < 0;
#pragma unroll 2
    for (int i = 0; i < kWindow; ++i) {
      const int64_t token = clamp(origin + i, 0, conv.tokens() - 1);
      if (get_index(conv.seq_idx, row, token) != id) members &= ~(1U << i);
    }
  }
  const int length = __ffs(static_cast<int>(~(members >> (kHistory + start)))) - 1;
  return {s, padding ? 0 : members,
          bit_range(kHistory + start, kHistory + min(start + max(length, 1), kRun))};
}

__device__ __noinline__ float slow_gradient(Math math, float z, float dy) {
  return conv_gradient(Activation::silu, math, z, dy);
}

__device__ __noinline__ float add_final_state(const ConvBackward& b, float du, ConvSequence s,
                                              int64_t token, int64_t channel) {
  return b.with_final_state(du, s, token, channel);
}

/// One channel of one batch row. With `kPacked` its tokens lie in aligned packs.
template <DType kType, bool kPacked>
struct Line {
  static constexpr int N = lanes_of(kType);
  static constexpr uint32_t kWholeRun = ((1U << kRun) - 1) << kHistory;

  const ConvBackward& b;
  int64_t row;
  int64_t channel;
  Filter filter;

  /// The tokens from `kFrom` on, counted from the run's first; zeros for those of other sequences.
  template <int kFrom>
  LASTBIT_DEVICE auto read(const Tensor& tensor, int64_t first, const Segment& segment) const {
    constexpr int kCount = kGradients - kFrom;
    const int64_t offset = offset_of(tensor, row, first, channel);
    if (!kPacked || segment.owned != kWholeRun) {
      return make_pack<kCount>([&](int i) {
        const int t = kFrom + i;
        Bits<1> bits = {};
        if (segment.has(t)) bits = fetch<1>(kType, tensor.data, offset + t * tensor.strides[1]);
        return widen_one(kType, bits);
      });
    }
    Bits<N> packs[kRun / N];
#pragma unroll
    for (int i = 0; i < kRun / N; ++i) packs[i] = fetch<N>(kType, tensor.data, offset + i * N);
    return make_pack<kCount>([&](int i) {
      const int t = kFrom + i;
      if (t >= 0 && t < kRun) return widen(kType, packs[t / N])[t % N];
      Bits<1> bits = {};
      if (segment.has(t)) bits = fetch<1>(kType, tensor.data, offset + t);
      return widen_one(kType, bits);
    });
  }

  LASTBIT_DEVICE Pack<kGradients> gradients(const Pack<kWindow>& u,
                                            const Pack<kGradients>& dy) const {
    const Conv& conv = b.conv;
    if (conv.activation == Activation::identity) return dy;
    const auto sums = [&](Order order) {
      return make_pack<kGradients>([&](int t) {
        return filter.sum(order, static_cast<int>(conv.taps()), [&](int j) { return u[t + j]; });
      });
    };
    const auto z =
        conv.order == Order::bias_last ? sums(Order::bias_last) : sums(Order::bias_first);
    if (conv.activation == Activation::relu) {
      return make_pack<kGradients>(
          [&](int t) { return conv_gradient(Activation::relu, Math::cuda_fast, z[t], dy[t]); });
    }
    if (conv.math != Math::cuda_fast) {
      return make_pack<kGradients>(
          [&](int t) { return slow_gradient(conv.math, round_to(kType, z[t]), dy[t]); });
    }
    return make_pack<kGradients>([&](int t) {
      return conv_gradient(Activation::silu, Math::cuda_fast, round_to(kType, z[t]), dy[t]);
    });
  }

  LASTBIT_DEVICE void write(int64_t first, const Segment& segment, const Pack<kRun>& du) const {
    const Bits<kRun> bits = segment.members == 0 ? Bits<kRun>{} : narrow(kType, du);
    const int64_t offset = offset_of(b.dx, row, first, channel);
    if (kPacked && segment.owned == kWholeRun) return deposit(kType, b.dx.data, offset, bits);
#pragma unroll
    for (int t = 0; t < kRun; ++t) {
      if (segment.owns(t)) {
        deposit(kType, b.dx.data, offset + t * b.dx.strides[1], element_of(kType, bits, t));
      }
    }
  }

  /// Writes dx for the run from `first`, and returns its sums.
  LASTBIT_DEVICE Pack<kSums> run(int64_t first) const {
    const Conv& conv = b.conv;
    const auto taps = static_cast<int>(conv.taps());
    const auto count = static_cast<int>(clamp(conv.tokens() - first, 0, kRun));
    Pack<kSums> sums = {};
    for (int start = 0; start < count;) {
      const Segment segment = segment_at(conv, row, first, start);
      const ConvSequence& s = segment.sequence;
      start += __popc(segment.owned);
      Pack<kWindow> u = read<-kHistory>(conv.x, first, segment);
      const Pack<kGradients> dy = read<0>(b.dy, first, segment);
      if (conv.initial_state.present() && s.begin > first - kHistory) {
#pragma unroll 1
        for (int64_t token = s.begin - kHistory; token < s.begin; ++token) {
          const float entry = conv.input(s, token, channel);
          const auto place = static_cast<int>(token - first) + kHistory;
          u = make_pack<kWindow>([&](int i) { return i == place ? entry : u[i]; });
        }
      }
      const Pack<kGradients> unmasked = gradients(u, dy);
      const auto g =
          make_pack<kGradients>([&](int t) { return segment.has(t) ? unmasked[t] : 0.0F; });
      Pack<kRun> du = make_pack<kRun>([&](int t) {
        float total = 0.0F;
#pragma unroll
        for (int i = 0; i < kTaps; ++i) {
          if (i == 0 || i < taps) total = fma(g[t + i], filter.weights[kHistory - i], total);
        }
        return total;
      });
#pragma unroll
      for (int t = 0; t < kRun; ++t) {
        if (!segment.owns(t) || segment.members == 0) continue;
#pragma unroll
        for (int j = 0; j < kTaps; ++j) sums[j] = fma(g[t], u[t + j], sums[j]);
        sums[kTaps] += g[t];
      }
      if (b.d_final_state.present() && s.end - b.d_final_state.shape[2] < first + kRun) {
#pragma unroll
        for (int t = 0; t < kRun; ++t) {
          if (segment.owns(t)) du[t] = add_final_state(b, du[t], s, first + t, channel);
        }
      }
      write(first, segment, du);
    }
    return sums;
  }

  LASTBIT_DEVICE void write_sum(int64_t chunk, int j, float sum) const {
    const int64_t tap = j - kTaps + b.conv.taps();
    if (b.chunk_sums != nullptr && tap >= 0) b.chunk_sum(chunk, tap, channel) = sum;
  }
};

/// Neighbouring threads have neighbouring channels, and each walks through a chunk.
template <DType kType>
__global__ void __launch_bounds__(kThreads, 6)
    runs_across_channels(LASTBIT_IN_PLACE ConvBackward b) {
  const auto [chunk, channel] = b.channels.divide(thread_index());
  if (chunk >= b.chunks()) return;
  const auto [row, index] = b.chunks_per_row.divide(chunk);
  Line<kType, false> line{b, row, channel};
  line.filter.read(b.conv, channel);
  Pack<kSums> total = {};
#pragma unroll 1
  for (int run = 0; run < kRunsPerChunk; ++run) {
    const Pack<kSums> sums = line.run(index * kConvChunkTokens + run * kRun);
    total = make_pack<kSums>([&](int j) { return total[j] + sums[j]; });
  }
#pragma unroll
  for (int j = 0; j < kSums; ++j) line.write_sum(chunk, j, total[j]);
}

/// Neighbouring threads have neighbouring runs, and half a warp has a chunk.
template <DType kType>
__global__ void __launch_bounds__(kThreads, 6) runs_along_tokens(LASTBIT_IN_PLACE ConvBackward b) {
  __shared__ float shared[kSums][kThreads + 1];
  const auto run = static_cast<int>(threadIdx.x % kRunsPerChunk);
  const auto [line_index, index] = b.chunks_per_row.divide(thread_index() / kRunsPerChunk);
  const auto [row, channel] = b.channels.divide(line_index);
  const bool active = row < b.conv.x.shape[0];
  Line<kType, true> line{b, row, channel};
  if (active) {
    line.filter.read(b.conv, channel);
    const Pack<kSums> sums = line.run(index * kConvChunkTokens + run * kRun);
#pragma unroll
    for (int j = 0; j < kSums; ++j) shared[j][threadIdx.x] = sums[j];
  }
  __syncwarp();
  if (!active || run >= kSums) return;
  float total = 0.0F;
#pragma unroll
  for (int i = 0; i < kRunsPerChunk; ++i) total += shared[run][threadIdx.x - run + i];
  line.write_sum(row * b.chunks_per_row.value() + index, run, total);
}

}  // namespace

void queue_backward_runs(Queue& queue, const ConvBackward& b) {
  const Tensor& x = b.conv.x;
  const int lanes = lanes_of(x.dtype);
  const int64_t chunks = b.chunks() * b.conv.channels();
  if (is_packable(x, lanes, 1) && is_packable(b.dy, lanes, 1) && is_packable(b.dx, lanes, 1)) {
    queue.launch(with_constant(x.dtype, [](auto type) { return runs_along_tokens<type>; }),
                 threads_for(chunks * kRunsPerChunk, kThreads), b);
  } else {
    queue.launch(with_constant(x.dtype, [](auto type) { return runs_across_channels<type>; }),
                 threads_for(chunks, kThreads), b);
  }
}

}  // namespace lastbit::detail::gpu
