// The backward pass where channels are neighbours in memory. A thread walks through one chunk of a
// few channels. Each token's g is added to the du of that token and of the three before it, so dx
// follows three tokens behind.

#include "gpu/ops/causal_conv1d/backward.cuh"
#include "gpu/ops/causal_conv1d/walk.cuh"

namespace lastbit::detail::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kChannels = 2;
constexpr int kStep = 8;

template <class Format>
class ChunkWalk {
  static constexpr int kLanes = Format::kLanes;

 public:
  /// A thread beyond the last channel only keeps its warp whole.
  LASTBIT_DEVICE ChunkWalk(const ConvBackward& b, int64_t row, int64_t first, int64_t wanted)
      : b_(b),
        conv_(b.conv),
        first_(first),
        wanted_(wanted),
        channel_(least(wanted, conv_.channels() - kLanes)),
        available_(static_cast<int>(least(conv_.tokens() - first, kConvChunkTokens + kHistory))),
        written_(wanted != channel_ ? 0 : min(available_, static_cast<int>(kConvChunkTokens))),
        dx_(b.dx, row, first - kHistory, channel_) {
    find_sequence(row, 0);
  }

  /// Writes dx, and returns the chunk's sums.
  LASTBIT_DEVICE Pack<kSums * kLanes> run() {
    using Steps = TokenSteps<Format, kStep>;
    Steps x(conv_.x, row_, first_, wanted_, available_);
    Steps dy(b_.dy, row_, first_, wanted_, available_);
    const auto fill = [&](char* buffer) {
      x.fill(buffer);
      dy.fill(buffer + Steps::kBytes);
    };
    Ring<kThreads, 2 * Steps::kBytes, 3> ring(fill);
    Pack<kHistory* kLanes> history = {};
    if (first_ > 0) {
      history =
          TokenCursor<Format>(conv_.x, row_, first_, channel_).template read<kHistory>(-kHistory);
    }
#pragma unroll
    for (int c = 0; c < kLanes; ++c) filters_[c] = Filter::read(conv_, channel_ + c);

    Pack<kSums* kLanes> total = {};
    const int end = min(available_, static_cast<int>(kConvChunkTokens)) + kHistory;
#pragma unroll 1
    for (int t = 0; t < end; t += kStep) {
      const char* const buffer = ring.next(fill);
      const Pack<kStep* kLanes> inputs = x.take(buffer);
      const Pack<kStep* kLanes> output_gradients = dy.take(buffer + Steps::kBytes);
      if (is_plain(t)) {
        plain_step(t, history, inputs, output_gradients);
      } else {
#pragma unroll 1
        for (int i = t; i < min(t + kStep, end); ++i) token_at_edge(i);
      }
      history = part_of<kHistory * kLanes>(inputs, (kStep - kHistory) * kLanes);
      if (t < kConvChunkTokens && ((t + kStep) % kConvRunTokens == 0 || t + kStep >= end)) {
        total = make_pack<kSums * kLanes>([&](int i) { return total[i] + sums_[i]; });
        sums_ = {};
      }
    }
    return total;
  }

 private:
  LASTBIT_DEVICE int taps() const { return static_cast<int>(conv_.taps()); }

  LASTBIT_DEVICE ConvSequence find_sequence(int64_t row, int t) {
    const ConvSequence s = conv_.sequence_of(row, first_ + t);
    row_ = row;
    begin_ = static_cast<int>(most(s.begin - first_, -kHistory));
    end_ = static_cast<int>(least(s.end - first_, kConvChunkTokens + kStep));
    return s;
  }

  /// Whether a step and the tokens before it belong to one sequence.
  LASTBIT_DEVICE bool is_plain(int t) const {
    if (t - kHistory < begin_ || t + kStep > end_) return false;
    if (!conv_.seq_idx.present()) return true;
    const int64_t id =
        get_index(conv_.seq_idx, row_, first_ + t - kHistory + lane_index() % (kHistory + kStep));
    const int64_t first_id = __shfl_sync(kWholeWarp, id, 0);
    return __all_sync(kWholeWarp, id >= 0 && id == first_id);
  }

  /// Takes in one token's g, where input(j) is what tap j multiplied and seen(age) tells whether
  /// the token saw the one `age` before it. Returns the du that is now complete.
  template <class Input, class Seen>
  LASTBIT_DEVICE float absorb(int c, float g, const Input& input, const Seen& seen) {
#pragma unroll
    for (int j = 0; j < kTaps; ++j) sums_[j * kLanes + c] = fma(g, input(j), sums_[j * kLanes + c]);
    sums_[kTaps * kLanes + c] += g;
    const auto du = make_pack<kTaps>([&](int age) {
      const float so_far = age == 0 ? 0.0F : open_du_[c][age - 1];
      const float next = fma(seen(age) ? g : 0.0F, filters_[c].weights[kHistory - age], so_far);
      return age == 0 || age < taps() ? next : so_far;
    });
    open_du_[c] = part_of<kHistory>(du, 0);
    return du[kHistory];
  }

  LASTBIT_DEVICE void write_behind(int t, const Pack<kLanes>& du) {
    dx_.write(du, static_cast<unsigned>(t - kHistory) < static_cast<unsigned>(written_));
  }

  LASTBIT_DEVICE void plain_step(int t, const Pack<kHistory * kLanes>& history,
                                 const Pack<kStep * kLanes>& inputs,
                                 const Pack<kStep * kLanes>& dy) {
    const auto input = [&](int i, int j) {
      return i + j * kLanes < kHistory * kLanes ? history[i + j * kLanes]
                                                : inputs[i + (j - kHistory) * kLanes];
    };
    const auto g = gradients_of(conv_, Format::dtype(conv_.x), dy, [&](Order order, int i) {
      return filters_[i % kLanes].sum(order, taps(), [&](int j) { return input(i, j); });
    });
#pragma unroll
    for (int i = 0; i < kStep; ++i) {
      write_behind(t + i, make_pack<kLanes>([&](int c) {
                     return absorb(
                         c, g[i * kLanes + c], [&](int j) { return input(i * kLanes + c, j); },
                         [](int) { return true; });
                   }));
    }
  }

  /// Any token, those after the row's last included.
  LASTBIT_DEVICE void token_at_edge(int t) {
    const int64_t token = first_ + t;
    const auto is_padding = [&](int64_t at) {
      return at < 0 || at >= conv_.tokens() || conv_.ids().is_padding({.row = row_}, at);
    };
    const bool live = !is_padding(token);
    const ConvSequence s = t < available_ ? find_sequence(row_, t) : ConvSequence{};
    bool seen[kTaps];
    Pack<kLanes> u[kTaps] = {};
#pragma unroll
    for (int age = 0; age < kTaps; ++age) {
      const bool visible = live && conv_.ids().same_id(row_, token - age, token);
      seen[age] = visible && token - age >= s.begin;
      if (!visible) continue;
      u[kHistory - age] = make_pack<kLanes>(
          [&](int c) { return conv_.input(s, token - age, channel_ + c).value(); });
    }
    Pack<kLanes> g = {};
    if (live) {
      const auto dy = TokenCursor<Format>(b_.dy, row_, token, channel_).template read<1>();
      g = gradients_of(conv_, Format::dtype(conv_.x), dy, [&](Order order, int c) {
        return filters_[c].sum(order, taps(), [&](int j) { return u[j][c]; });
      });
    }
    const auto du = make_pack<kLanes>([&](int c) {
      return absorb(
          c, g[c], [&](int j) { return u[j][c]; }, [&](int age) { return seen[age]; });
    });
    write_behind(t, is_padding(token - kHistory) ? Pack<kLanes>{} : Pack<kLanes>(du));
  }

  const ConvBackward& b_;
  const Conv& conv_;
  const int64_t first_;  // Other tokens are counted from here.
  const int64_t wanted_;
  const int64_t channel_;
  const int available_;
  const int written_;
  TokenCursor<Format> dx_;
  int64_t row_;
  int begin_;  // Of the latest token's sequence.
  int end_;
  Filter filters_[kLanes];
  Pack<kHistory> open_du_[kLanes] = {};  // Of the latest tokens, newest first.
  Pack<kSums* kLanes> sums_ = {};        // Of the run so far.
};

template <class Format>
__global__ void __launch_bounds__(kThreads, 4)
    backward_across_channels(LASTBIT_IN_PLACE ConvBackward b, SmallDivisor blocks_per_chunk) {
  constexpr int kLanes = Format::kLanes;
  const auto [chunk, block] = blocks_per_chunk.divide(static_cast<int>(blockIdx.x));
  const int64_t wanted = (int64_t{block} * kThreads + threadIdx.x) * kLanes;
  if (wanted - lane_index() * kLanes >= b.conv.channels()) return;
  const auto [row, index] = b.chunks_per_row.divide(chunk);
  const auto sums = ChunkWalk<Format>(b, row, index * kConvChunkTokens, wanted).run();
  if (wanted >= b.conv.channels()) return;
#pragma unroll
  for (int i = 0; i < kSums * kLanes; ++i)
    b.keep_sum(chunk, i / kLanes, wanted + i % kLanes, sums[i]);
}

}  // namespace

void queue_backward_across_channels(Queue& queue, const ConvBackward& b) {
  const Tensor& x = b.conv.x;
  const bool packed =
      are_whole_packs(lanes_of(x.dtype), x, b.dy) && are_whole_packs(kChannels, b.dx);
  const int64_t blocks = ceil_div(x.width(), kThreads * (packed ? kChannels : 1));
  const auto tuned = with_constant(
      x.dtype, [](auto type) { return backward_across_channels<Packed<type, kChannels>>; });
  queue.launch(packed ? tuned : backward_across_channels<Mixed<1>>, {b.chunks() * blocks, kThreads},
               b, SmallDivisor(blocks));
}

}  // namespace lastbit::detail::gpu
