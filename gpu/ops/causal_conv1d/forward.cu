#include "gpu/ops/causal_conv1d/common.cuh"
#include "gpu/ops/causal_conv1d/walk.cuh"

namespace lastbit::detail::gpu {
namespace {

constexpr int kThreads = 128;

/// Cuts each sequence into tiles of 2^bits tokens. With cu_seqlens, sequence n starts at tile
/// (offset >> bits) + n, which leaves it enough of them without a prefix sum; spare ones are empty.
struct Tiles {
  int bits;
  Divisor per_row;
  int64_t count;

  Tiles(const Conv& conv, int tile_bits)
      : bits(tile_bits),
        per_row(conv.cu_seqlens.present() ? (conv.tokens() >> bits) + conv.sequences
                                          : ceil_div(conv.tokens(), int64_t{1} << bits)),
        count(conv.x.shape[0] * per_row.value()) {}

  /// Returns the tile's first token, counted from the start of its sequence.
  LASTBIT_DEVICE int64_t locate(const Conv& conv, int64_t tile, ConvSequence& sequence) const {
    auto [index, place] = per_row.divide(tile);
    if (conv.cu_seqlens.present()) {
      const auto first_tile = [&](int64_t n) {
        return (clamp(get_index(conv.cu_seqlens, n), 0, conv.tokens()) >> bits) + n;
      };
      index = last_at_most(conv.sequences, tile, first_tile);
      place = most(tile - first_tile(index), 0);
    }
    sequence = conv.sequence(index);
    return place << bits;
  }
};

template <int kLanes>
LASTBIT_DEVICE Pack<kLanes> activated(const Conv& conv, const Pack<kLanes>& z) {
  const auto activate = [&](Activation activation, Order order, Math math) {
    return make_pack<kLanes>([&](int i) { return conv_activate(activation, order, math, z[i]); });
  };
  if (conv.activation == Activation::identity) return z;
  if (conv.activation == Activation::relu) return activate(Activation::relu, conv.order, conv.math);
  if (conv.order == Order::bias_first)
    return activate(Activation::silu, Order::bias_first, conv.math);
  const Pack<kLanes> sigmoid = sigmoid_of(conv.math, z);
  return make_pack<kLanes>([&](int i) { return z[i] * sigmoid[i]; });
}

template <int kLanes>
LASTBIT_DEVICE Pack<kLanes> with_residual(Order order, const Pack<kLanes>& y,
                                          const Pack<kLanes>& residual) {
  return sums_in<kLanes>(
      order, [&](Order constant, int i) { return conv_add_residual(constant, y[i], residual[i]); });
}

/// For 8 tokens from `first`, with a lane for each bit. Bit 4i + j is set if seq_idx hides tap j of
/// token i; for the token's own tap, if the token is padding.
LASTBIT_DEVICE uint32_t hidden_taps(const Conv& conv, int64_t row, int64_t first) {
  const int64_t token = least(first + lane_index() / kTaps, conv.tokens() - 1);
  const int age = kHistory - lane_index() % kTaps;
  const int64_t id = get_index(conv.seq_idx, row, token);
  const int64_t other = get_index(conv.seq_idx, row, most(token - age, 0));
  return __ballot_sync(kWholeWarp, age == 0 ? id < 0 : id != other);
}

constexpr int kChannels = 4;
constexpr int kStep = 4;

/// A thread slides a window over a tile of tokens, for a few channels.
template <class Format>
__global__ void __launch_bounds__(kThreads, 5)
    conv_across_channels(LASTBIT_IN_PLACE Conv conv, Tiles tiles, SmallDivisor blocks_per_tile) {
  constexpr int kLanes = Format::kLanes;
  const auto [tile, block] = blocks_per_tile.divide(static_cast<int>(blockIdx.x));
  const int64_t wanted = (int64_t{block} * kThreads + threadIdx.x) * kLanes;
  if (wanted - lane_index() * kLanes >= conv.channels()) return;
  const int64_t channel = least(wanted, conv.channels() - kLanes);  // Whole warps are needed.
  ConvSequence s;
  int64_t token = tiles.locate(conv, tile, s);
  token += s.begin;
  int remaining = static_cast<int>(clamp(s.end - token, 0, int64_t{1} << tiles.bits));
  if (remaining <= 0) return;

  TokenSteps<Format, kStep> x(conv.x, s.row, token, wanted, remaining);
  const auto fill = [&](char* buffer) { x.fill(buffer); };
  Ring<kThreads, decltype(x)::kBytes, 4> ring(fill);
  TokenCursor<Format> y(conv.y, s.row, token, channel);
  Pack<kHistory* kLanes> history = {};
  if (token > s.begin) {
    history = TokenCursor<Format>(conv.x, s.row, token, channel).template read<kHistory>(-kHistory);
  } else if (conv.initial_state.present()) {
    history = make_pack<kHistory * kLanes>([&](int i) {
      return conv.input(s, s.begin - kHistory + i / kLanes, channel + i % kLanes).value();
    });
  }
  Filter filters[kLanes];
#pragma unroll
  for (int c = 0; c < kLanes; ++c) filters[c] = Filter::read(conv, channel + c);

  const auto taps = static_cast<int>(conv.taps());
#pragma unroll 1
  for (; remaining > 0; remaining -= kStep, token += kStep) {
    const Pack<kStep* kLanes> inputs = x.take(ring.next(fill));
    const auto input = [&](int i, int j) {
      return i + j * kLanes < kHistory * kLanes ? history[i + j * kLanes]
                                                : inputs[i + (j - kHistory) * kLanes];
    };
    uint32_t hidden = s.slot < 0 ? ~0U : 0;
    if (conv.seq_idx.present()) hidden |= hidden_taps(conv, s.row, token);
    const auto is_hidden = [&](int i, int j) {
      return (hidden >> (i / kLanes * kTaps + j) & 1) != 0;
    };
    Pack<kStep * kLanes> values;
    if (hidden == 0) {
      values = sums_in<kStep * kLanes>(conv.order, [&](Order order, int i) {
        return filters[i % kLanes].sum(order, taps, [&](int j) { return input(i, j); });
      });
    } else {
      values = sums_in<kStep * kLanes>(conv.order, [&](Order order, int i) {
        return filters[i % kLanes].sum(order, taps,
                                       [&](int j) { return is_hidden(i, j) ? 0.0F : input(i, j); });
      });
    }
    history = part_of<kHistory * kLanes>(inputs, (kStep - kHistory) * kLanes);
    values = activated(conv, values);
    if (conv.residual.present()) {
      const TokenCursor<Format> residual(conv.residual, s.row, token, channel);
      values = with_residual(conv.order, values, residual.template read<kStep>(0, remaining));
    }
    if (hidden != 0) {
      values = make_pack<kStep * kLanes>(
          [&](int i) { return is_hidden(i, kHistory) ? 0.0F : values[i]; });
    }
#pragma unroll
    for (int i = 0; i < kStep; ++i)
      y.write(part_of<kLanes>(values, i * kLanes), i < remaining && channel == wanted);
  }
}

constexpr int kTokensPerLane = 16;

/// For contiguous tokens: a warp takes a tile of one channel, and lanes hand their last tokens on.
/// Tiles hold aligned packs. The few tokens before a sequence's first pack and after its last go to
/// the two halves of the first tile's warp, a lane each.
template <DType kType>
__global__ void __launch_bounds__(kThreads, 8)
    conv_along_tokens(LASTBIT_IN_PLACE Conv conv, Tiles tiles, Divisor all_tiles) {
  constexpr int kLanes = lanes_of(kType);
  constexpr int kPacks = kTokensPerLane / kLanes;
  constexpr int kStepBytes = kPacks * kWarp * kPackBytes;
  constexpr int kHalf = kWarp / 2;
  const auto place = all_tiles.divide(thread_index() / kWarp);
  const int64_t channel = place.quotient;
  if (channel >= conv.channels()) return;
  ConvSequence s;
  const int64_t skipped = tiles.locate(conv, place.remainder, s);
  const auto line = [&](const Tensor& t) { return s.row * t.strides[0] + channel * t.strides[2]; };
  const int64_t packs_begin =
      least(s.begin + (kLanes - misalignment(kType, conv.x.data, line(conv.x) + s.begin)) % kLanes,
            s.end);
  const int64_t packs_end = s.end - ((s.end - packs_begin) & (kLanes - 1));
  const int64_t first = packs_begin + skipped;
  const auto count = static_cast<int>(clamp(packs_end - first, 0, int64_t{1} << tiles.bits));

  const int lane = lane_index();
  const auto own = [&](const Tensor& t) {
    return static_cast<char*>(t.data) + (line(t) + first + lane * kLanes) * size_of(kType);
  };
  const int own_count = count - lane * kLanes;
  const auto read = [&](const char* from, int left) {
    Bits<kLanes> bits[kPacks] = {};
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      if (i * kWarp * kLanes < left) bits[i] = fetch<kLanes>(kType, from, i * kWarp * kLanes);
    }
    return make_pack<kTokensPerLane>(
        [&](int i) { return widen(kType, bits[i / kLanes])[i % kLanes]; });
  };
  const char* x = own(conv.x);
  int unrequested = own_count;
  const auto fill = [&](char* buffer) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int at = i * kWarp * kPackBytes;
      if (i * kWarp * kLanes < unrequested) start_copy(buffer + at + lane * kPackBytes, x + at);
    }
    x += kStepBytes;
    unrequested -= kWarp * kTokensPerLane;
  };
  Ring<kThreads, kStepBytes, 3> ring(fill);
  const int lead = skipped == 0 ? static_cast<int>(packs_begin - s.begin) : 0;
  const int64_t edge_token = (lane < kHalf ? first - lead : packs_end) - kHistory + lane % kHalf;
  const bool ragged = skipped == 0 && (lead > 0 || packs_end < s.end);
  Fetched fetched = {};
  if (ragged || lane < kHistory) fetched = conv.input(s, edge_token, channel);
  const Filter filter = Filter::read(conv, channel);
  const auto taps = static_cast<int>(conv.taps());
  const float edge = fetched.value();
  if (ragged) {
    const auto window =
        make_pack<kTaps>([&](int j) { return __shfl_up_sync(kWholeWarp, edge, kHistory - j); });
    const float z = filter.sum(conv.order, taps, [&](int j) { return window[j]; });
    if (lane % kHalf >= kHistory && edge_token < (lane < kHalf ? packs_begin : s.end)) {
      conv.finish(z, s.row, edge_token, channel);
    }
  }

  char* const y = own(conv.y);
  auto tail = make_pack<kHistory>([&](int j) { return __shfl_sync(kWholeWarp, edge, lead + j); });
#pragma unroll 1
  for (int start = 0; start < count; start += kWarp * kTokensPerLane) {
    const Pack<kTokensPerLane> inputs = read(ring.next(fill) + lane * kPackBytes, INT32_MAX);
    Pack<kHistory> history[kPacks];
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const auto last = part_of<kHistory>(inputs, (i + 1) * kLanes - kHistory);
      history[i] = make_pack<kHistory>([&](int j) {
        return __shfl_sync(kWholeWarp, lane == kWarp - 1 ? tail[j] : last[j], lane + kWarp - 1);
      });
      tail = last;
    }
    auto values = sums_in<kTokensPerLane>(conv.order, [&](Order order, int i) {
      return filter.sum(order, taps, [&](int j) {
        return i % kLanes + j < kHistory ? history[i / kLanes][i % kLanes + j]
                                         : inputs[i + j - kHistory];
      });
    });
    values = activated(conv, values);
    if (conv.residual.present()) {
      values = with_residual(conv.order, values,
                             read(own(conv.residual) + start * size_of(kType), own_count - start));
    }
#pragma unroll
    for (int i = 0, at = start; i < kPacks; ++i, at += kWarp * kLanes) {
      if (at < own_count) deposit(kType, y, at, narrow(kType, part_of<kLanes>(values, i * kLanes)));
    }
  }
}

__global__ void conv_strided(LASTBIT_IN_PLACE Conv conv, Elements elements) {
  int64_t row, token, channel;
  if (!elements.locate(row, token, channel)) return;
  const ConvSequence s = conv.sequence_of(row, token);
  if (conv.ids().is_padding(s, token)) return put(0.0F, conv.y, row, token, channel);
  conv.finish(conv.sum(s, token, channel), row, token, channel);
}

/// Whether each line of tokens is contiguous, and misaligned by as much as x's.
bool is_in_step(const Tensor& tensor, const Tensor& x) {
  if (!tensor.present()) return true;
  for (const int axis : {0, 2}) {
    const int64_t difference = tensor.strides[axis] - x.strides[axis];
    if (x.shape[axis] > 1 && difference % lanes_of(x.dtype) != 0) return false;
  }
  return tensor.strides[1] == 1 &&
         misalignment(x.dtype, tensor.data, 0) == misalignment(x.dtype, x.data, 0);
}

}  // namespace

void queue_outputs(Queue& queue, const Conv& conv) {
  if (conv.y.size() == 0 || conv.sequences == 0) return;
  const Tensor& x = conv.x;
  const bool narrow_filter = conv.taps() <= kTaps;
  const bool packed =
      are_whole_packs(lanes_of(x.dtype), x) && are_whole_packs(kChannels, conv.residual, conv.y);
  // A small input is cut finer, so that it still fills the device.
  const bool small = x.size() < (int64_t{1} << 25);
  if (narrow_filter && (packed || !runs_along_tokens(x))) {
    const int64_t blocks = ceil_div(conv.channels(), kThreads * (packed ? kChannels : 1));
    const Tiles tiles(conv, small ? 4 : 6);
    const auto tuned = with_constant(
        x.dtype, [](auto type) { return conv_across_channels<Packed<type, kChannels>>; });
    queue.launch(packed ? tuned : conv_across_channels<Mixed<1>>, {tiles.count * blocks, kThreads},
                 conv, tiles, SmallDivisor(blocks));
  } else if (narrow_filter && !conv.seq_idx.present() && !conv.state_indices.present() &&
             x.strides[1] == 1 && is_in_step(conv.y, x) && is_in_step(conv.residual, x)) {
    const Tiles tiles(conv, small ? 10 : 12);
    queue.launch(with_constant(x.dtype, [](auto type) { return conv_along_tokens<type>; }),
                 threads_for(tiles.count * conv.channels() * kWarp, kThreads), conv, tiles,
                 Divisor(tiles.count));
  } else {
    queue.launch(conv_strided, threads_for(conv.y.size()), conv, Elements(conv.y));
  }
}

void run(const CausalConv1dArgs& args, Queue& queue) {
  const Conv conv(problem_of(args));
  queue.check_offsets(conv.cu_seqlens, conv.tokens());
  queue.check_serving(problem_of(args).serving(), conv.cu_seqlens, conv.tokens(),
                      conv.state_length() - conv.taps() + 2);
  queue_outputs(queue, conv);
  queue_states(queue, conv);
}

}  // namespace lastbit::detail::gpu
