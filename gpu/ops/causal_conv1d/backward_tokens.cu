// The backward pass where tokens are neighbours in memory. A thread keeps one run of 16 tokens, the
// unit of the parameters' sums, in its registers, with the 3 tokens on either side.

#include "gpu/ops/causal_conv1d/backward.cuh"
#include "gpu/staging.cuh"

namespace lastbit::detail::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kRun = kConvRunTokens;
constexpr int kRunsPerChunk = kConvChunkTokens / kConvRunTokens;
constexpr int kGradients = kRun + kHistory;
constexpr int kWindow = kHistory + kGradients;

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

/// Returns du for a run, and adds its terms to `sums`. `u` and `dy` hold zeros for the tokens that
/// the segment lacks.
LASTBIT_DEVICE Pack<kRun> differentiate(const Conv& conv, DType dtype, const Filter& filter,
                                        const Segment& segment, const Pack<kWindow>& u,
                                        const Pack<kGradients>& dy, Pack<kSums>& sums) {
  const auto taps = static_cast<int>(conv.taps());
  Pack<kGradients> g = gradients_of(conv, dtype, dy, [&](Order order, int t) {
    return filter.sum(order, taps, [&](int j) { return u[t + j]; });
  });
  g = make_pack<kGradients>([&](int t) { return segment.has(t) ? g[t] : 0.0F; });
#pragma unroll
  for (int t = 0; t < kRun; ++t) {
    if (!segment.owns(t)) continue;
#pragma unroll
    for (int j = 0; j < kTaps; ++j) sums[j] = fma(g[t], u[t + j], sums[j]);
    sums[kTaps] += g[t];
  }
  return make_pack<kRun>([&](int t) {
    float du = 0.0F;
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      if (i == 0 || i < taps) du = fma(g[t + i], filter.weights[kHistory - i], du);
    }
    return du;
  });
}

/// Writes dx for the run from `first`, one segment after the other, and returns its sums.
LASTBIT_DEVICE Pack<kSums> any_run(const ConvBackward& b, const Filter& filter, int64_t row,
                                   int64_t first, int64_t channel) {
  const Conv& conv = b.conv;
  const DType dtype = conv.x.dtype;
  const auto count = static_cast<int>(clamp(conv.tokens() - first, 0, kRun));
  Pack<kSums> sums = {};
  for (int start = 0; start < count;) {
    const Segment segment = segment_at(conv, row, first, start);
    const ConvSequence& s = segment.sequence;
    start += __popc(segment.owned);
    const auto gather = [&](const Tensor& tensor, uint32_t members) {
      const int64_t offset = offset_of(tensor, row, first - kHistory, channel);
      return with_constant_size(dtype, [&](DType stored) {
        Bits<kWindow> bits = {};
#pragma unroll
        for (int i = 0; i < kWindow; ++i) {
          if ((members >> i & 1) != 0)
            bits.words[i] = fetch<1>(stored, tensor.data, offset + i * tensor.strides[1]).words[0];
        }
        return bits;
      });
    };
    const auto widened = [&](const Bits<kWindow>& bits) {
      return make_pack<kWindow>([&](int i) { return widen_one(dtype, {bits.words[i]}); });
    };
    const Bits<kWindow> x_bits = gather(conv.x, segment.members);
    const Bits<kWindow> dy_bits = gather(b.dy, segment.members >> kHistory << kHistory);
    Pack<kWindow> u = widened(x_bits);
    // The state belongs to the segment that its sequence's first token is in.
    if (conv.initial_state.present() && s.begin > first - kHistory &&
        segment.has(static_cast<int>(s.begin - first))) {
#pragma unroll 1
      for (int64_t token = s.begin - kHistory; token < s.begin; ++token) {
        const float entry = conv.input(s, token, channel).value();
        const auto place = static_cast<int>(token - first) + kHistory;
        u = make_pack<kWindow>([&](int i) { return i == place ? entry : u[i]; });
      }
    }
    const Pack<kRun> du = differentiate(conv, dtype, filter, segment, u,
                                        part_of<kGradients>(widened(dy_bits), kHistory), sums);
    const Bits<kRun> bits = segment.members == 0 ? Bits<kRun>{} : narrow(dtype, du);
    const int64_t offset = offset_of(b.dx, row, first, channel);
    with_constant_size(dtype, [&](DType stored) {
#pragma unroll
      for (int t = 0; t < kRun; ++t) {
        if (segment.owns(t))
          deposit(stored, b.dx.data, offset + t * b.dx.strides[1], element_of(stored, bits, t));
      }
    });
  }
  return sums;
}

constexpr int kHalfRun = kRun / 2;
constexpr int kHalo = 4;  // The pack that holds the tokens on one side of a run.

/// Whether a chunk in aligned packs needs no more than `plain_run`: no sequence begins in or next
/// to it, but for the row's first.
LASTBIT_DEVICE bool is_plain(const Conv& conv, int64_t row, int64_t first) {
  if (first == 0 && conv.initial_state.present()) return false;
  if (!conv.cu_seqlens.present()) return true;
  const ConvSequence s = conv.sequence_of(row, first);
  return s.begin <= most(first - kHistory, 0) &&
         s.end >= least(first + kConvChunkTokens + kHistory, conv.tokens());
}

/// The same as `any_run`, given the run's addresses. `left` tokens remain in the row, which
/// has a whole number of half runs.
template <DType kType>
LASTBIT_DEVICE Pack<kSums> plain_run(const Conv& conv, const Filter& filter, const char* x,
                                     const char* dy, char* dx, bool is_first, int left) {
  const bool has_half = left > kHalfRun;
  const bool has_after = left > kRun;
  struct Loaded {
    Bits<kHalfRun> halves[2];
    Bits<kHalo> after;
  };
  const auto request = [&](const char* from) {
    Loaded bits = {{fetch<kHalfRun>(kType, from, 0)}};
    if (has_half) bits.halves[1] = fetch<kHalfRun>(kType, from, kHalfRun);
    if (has_after) bits.after = fetch<kHalo>(kType, from, kRun);
    return bits;
  };
  const auto at = [&](const Loaded& bits, int t) {
    return t < kRun ? widen(kType, bits.halves[t / kHalfRun])[t % kHalfRun]
                    : widen(kType, bits.after)[t - kRun];
  };
  const Loaded x_bits = request(x);
  const Loaded dy_bits = request(dy);
  Bits<kHalo> before = {};
  if (!is_first) before = fetch<kHalo>(kType, x, -kHalo);
  const auto u = make_pack<kWindow>([&](int i) {
    return i < kHistory ? widen(kType, before)[kHalo - kHistory + i] : at(x_bits, i - kHistory);
  });
  const Segment segment{{},
                        bit_range(0, kHistory + kHalfRun) |
                            (has_half ? bit_range(0, kHistory + kRun) : 0) |
                            (has_after ? bit_range(0, kWindow) : 0),
                        ~0U};
  Pack<kSums> sums = {};
  const Pack<kRun> du =
      differentiate(conv, kType, filter, segment, u,
                    make_pack<kGradients>([&](int t) { return at(dy_bits, t); }), sums);
  deposit(kType, dx, 0, narrow(kType, part_of<kHalfRun>(du, 0)));
  if (has_half) deposit(kType, dx, kHalfRun, narrow(kType, part_of<kHalfRun>(du, kHalfRun)));
  return sums;
}

/// Half a warp takes a chunk, with a run in each lane.
class ChunkTeam {
 public:
  /// It takes one of the `parts` of a line.
  LASTBIT_DEVICE ChunkTeam(const ConvBackward& b, const Divisor& parts) : b_(b) {
    const auto in_line = parts.divide(thread_index() / kRunsPerChunk);
    const auto line = b.channels.divide(in_line.quotient);
    part = in_line.remainder;
    row = line.quotient;
    channel = line.remainder;
  }

  LASTBIT_DEVICE bool has_work() const { return row < b_.conv.x.shape[0]; }
  LASTBIT_DEVICE int run() const { return static_cast<int>(threadIdx.x % kRunsPerChunk); }

  /// Adds up the runs' sums, in order.
  LASTBIT_DEVICE void keep_sums(int64_t index, const Pack<kSums>& sums) const {
    __shared__ __align__(kPackBytes) float shared[kSums][kThreads + 4];  // Padded, for the banks.
    const unsigned team = 0xFFFFU << (lane_index() - run());
#pragma unroll
    for (int j = 0; j < kSums; ++j) shared[j][threadIdx.x] = sums[j];
    __syncwarp(team);
    if (run() < kSums) {
      const auto runs =
          widen(DType::f32, fetch<kRunsPerChunk>(DType::f32, shared[run()], threadIdx.x - run()));
      float total = 0.0F;
#pragma unroll
      for (int i = 0; i < kRunsPerChunk; ++i) total += runs[i];
      b_.keep_sum(row * b_.chunks_per_row.value() + index, run(), channel, total);
    }
    __syncwarp(team);
  }

  int64_t part;
  int64_t row;
  int64_t channel;

 private:
  const ConvBackward& b_;
};

/// A part of a line has `chunks` chunks.
template <DType kType>
__global__ void __launch_bounds__(kThreads, 4)
    backward_plain_chunks(LASTBIT_IN_PLACE ConvBackward b, Divisor parts, int chunks) {
  constexpr int kChunk = kConvChunkTokens;
  constexpr int kChunkBytes = kChunk * size_of(kType);
  const Conv& conv = b.conv;
  const ChunkTeam team(b, parts);
  if (!team.has_work()) return;
  const int64_t first_index = team.part * chunks;
  const int64_t first = first_index * kChunk;
  const auto start_in = [&](const Tensor& t, int token) {
    return static_cast<char*>(t.data) +
           (offset_of(t, team.row, 0, team.channel) + first + token) * size_of(kType);
  };
  const auto tokens = static_cast<int>(least(conv.tokens() - first, (chunks + 1) * kChunk));

  // A stage holds x, then dy, for each team: its chunk, with a pack before and after.
  constexpr int kLanes = lanes_of(kType);
  constexpr int kStaged = kChunkBytes + 2 * kPackBytes;
  const int own = lane_index() / kRunsPerChunk * 2 * kStaged + kPackBytes;
  const char* x = start_in(conv.x, team.run() * kLanes);
  const char* dy = start_in(b.dy, team.run() * kLanes);
  int requested = 0;
  const auto fill = [&](char* buffer) {
    const auto copy = [&](int shift, bool wanted) {
      const int token = team.run() * kLanes + shift;
      if (!wanted || requested >= chunks * kChunk || requested + token >= tokens) return;
      start_copy(buffer + own + token * size_of(kType), x + shift * size_of(kType));
      start_copy(buffer + own + kStaged + token * size_of(kType), dy + shift * size_of(kType));
    };
#pragma unroll
    for (int shift = 0; shift < kChunk; shift += kRunsPerChunk * kLanes) copy(shift, true);
    copy(team.run() == 0 ? kChunk : -2 * kLanes,
         team.run() == 0 || (team.run() == 1 && first + requested > 0));
    requested += kChunk;
    x += kChunkBytes;
    dy += kChunkBytes;
  };
  Ring<kThreads, kWarp / kRunsPerChunk * 2 * kStaged, 2> ring(fill);

  const auto count = static_cast<int>(least(chunks, b.chunks_per_row.value() - first_index));
  uint32_t plain = 0;
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    plain |= uint32_t{is_plain(conv, team.row, (first_index + i) * kChunk)} << i;
  }
  const Filter filter = Filter::read(conv, team.channel);
  char* dx = start_in(b.dx, team.run() * kRun);
#pragma unroll 1
  for (int i = 0; i < chunks; ++i, dx += kChunkBytes) {
    const char* const staged = ring.next(fill) + own + team.run() * kRun * size_of(kType);
    if ((plain >> i & 1) == 0) continue;
    const int token = i * kChunk + team.run() * kRun;
    Pack<kSums> sums = {};
    if (token < tokens) {
      sums = plain_run<kType>(conv, filter, staged, staged + kStaged, dx, first + token == 0,
                              tokens - token);
    }
    team.keep_sums(first_index + i, sums);
  }
}

__global__ void __launch_bounds__(kThreads, 4)
    backward_other_chunks(LASTBIT_IN_PLACE ConvBackward b, bool plain_are_done) {
  const ChunkTeam team(b, b.chunks_per_row);
  const int64_t first = team.part * kConvChunkTokens;
  if (!team.has_work() || (plain_are_done && is_plain(b.conv, team.row, first))) return;
  const Filter filter = Filter::read(b.conv, team.channel);
  team.keep_sums(team.part, any_run(b, filter, team.row, first + team.run() * kRun, team.channel));
}

}  // namespace

void queue_backward_along_tokens(Queue& queue, const ConvBackward& b) {
  const Conv& conv = b.conv;
  const int lanes = lanes_of(conv.x.dtype);
  const bool packed = !conv.seq_idx.present() && conv.tokens() % kHalfRun == 0 &&
                      is_packable(conv.x, lanes, 1) && is_packable(b.dy, lanes, 1) &&
                      is_packable(b.dx, lanes, 1);
  const auto grid = [&](int64_t parts) {
    return threads_for(conv.x.shape[0] * conv.channels() * parts * kRunsPerChunk, kThreads);
  };
  if (packed) {
    const int chunks = conv.x.size() < (int64_t{1} << 25) ? 2 : 8;
    const int64_t parts = ceil_div(b.chunks_per_row.value(), chunks);
    queue.launch(with_constant(conv.x.dtype, [](auto type) { return backward_plain_chunks<type>; }),
                 grid(parts), b, Divisor(parts), chunks);
  }
  if (!packed || conv.cu_seqlens.present() || conv.initial_state.present()) {
    queue.launch(backward_other_chunks, grid(b.chunks_per_row.value()), b, packed);
  }
}

}  // namespace lastbit::detail::gpu
