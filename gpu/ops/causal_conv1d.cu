#include "gpu/ops/causal_conv1d.cuh"

namespace lastbit::detail::gpu {
namespace {

constexpr int kThreads = 128;

/// Cuts each sequence into tiles of 2^bits tokens, from up to `lead` tokens before its start. With
/// cu_seqlens, sequence n starts at tile (offset >> bits) + 2n, which leaves it enough of them
/// without a prefix sum; the spare ones are empty.
struct Tiles {
  int bits;
  Divisor per_row;
  int64_t count;

  Tiles(const Conv& conv, int tile_bits, int64_t lead)
      : bits(tile_bits),
        per_row(conv.cu_seqlens.present() ? (conv.tokens() >> bits) + 2 * conv.sequences
                                          : ceil_div(conv.tokens() + lead, int64_t{1} << bits)),
        count(conv.x.shape[0] * per_row.value()) {}

  /// Returns the tile's first token, counted from the start of its sequence.
  LASTBIT_DEVICE int64_t locate(const Conv& conv, int64_t tile, ConvSequence& sequence) const {
    auto [index, place] = per_row.divide(tile);
    if (conv.cu_seqlens.present()) {
      const auto first_tile = [&](int64_t n) {
        return (clamp(get_index(conv.cu_seqlens, n), 0, conv.tokens()) >> bits) + 2 * n;
      };
      index = last_at_most(conv.sequences, tile, first_tile);
      place = most(tile - first_tile(index), 0);
    }
    sequence = conv.sequence(index);
    return place << bits;
  }
};

template <int N>
LASTBIT_DEVICE Pack<N> with_residual(Order order, const Pack<N>& y, const Pack<N>& residual) {
  return make_pack<N>([&](int i) { return conv_add_residual(order, y[i], residual[i]); });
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
constexpr int kChannelTileBits = 6;

/// For contiguous channels: a thread slides a window over a tile of tokens, for a few channels.
template <DType kType>
__global__ void __launch_bounds__(kThreads, 6)
    conv_across_channels(LASTBIT_IN_PLACE Conv conv, Tiles tiles, SmallDivisor blocks_per_tile) {
  constexpr int N = kChannels;
  constexpr int kLoads = kType == DType::f32 ? 4 : 8;  // With a residual, half of them are its.
  const auto [tile, block] = blocks_per_tile.divide(static_cast<int>(blockIdx.x));
  const int64_t wanted = (int64_t{block} * kThreads + threadIdx.x) * N;
  if (wanted - lane_index() * N >= conv.channels()) return;
  const int64_t channel = least(wanted, conv.channels() - N);  // Whole warps are needed.
  ConvSequence s;
  int64_t token = tiles.locate(conv, tile, s);
  token += s.begin;
  int remaining = static_cast<int>(clamp(s.end - token, 0, int64_t{1} << tiles.bits));
  if (remaining == 0) return;

  const auto start = [&](const Tensor& t) { return offset_of(t, s.row, token) + channel; };
  int64_t from = start(conv.x);
  int64_t to = start(conv.y);
  int64_t added = start(conv.residual);
  Pack<N> window[kTaps] = {};
#pragma unroll
  for (int j = 0; j < kHistory; ++j) {
    const int64_t source = token - kHistory + j;
    if (source >= s.begin) {
      window[j] =
          widen(kType, fetch<N>(kType, conv.x.data, from - (kHistory - j) * conv.x.strides[1]));
    } else if (conv.initial_state.present()) {
      window[j] = make_pack<N>([&](int c) { return edge_input(conv, s, source, channel + c); });
    }
  }
  Filter filters[N];
#pragma unroll
  for (int c = 0; c < N; ++c) filters[c].read(conv, channel + c);

  const auto taps = static_cast<int>(conv.taps());
  const bool has_residual = conv.residual.present();
  const int step = has_residual ? kLoads / 2 : kLoads;
  for (; remaining > 0; remaining -= step, token += step) {
    const int count = min(step, remaining);
    Bits<N> bits[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (i < count) bits[i] = fetch<N>(kType, conv.x.data, from + i * conv.x.strides[1]);
    }
    from += step * conv.x.strides[1];
    if (has_residual) {
#pragma unroll
      for (int i = 0; i < kLoads / 2; ++i, added += conv.residual.strides[1]) {
        if (i < count) bits[kLoads / 2 + i] = fetch<N>(kType, conv.residual.data, added);
      }
    }
    uint32_t hidden = s.slot < 0 ? ~0U : 0;
    if (conv.seq_idx.present()) hidden = hidden_taps(conv, s.row, token);
#pragma unroll
    for (int i = 0; i < kLoads; ++i, to += conv.y.strides[1]) {
      if (i >= count) break;
      const auto is_hidden = [&](int j) { return (hidden >> (kTaps * i + j) & 1) != 0; };
      window[kHistory] = widen(kType, bits[i]);
      Pack<N> y = activated<N>(conv, [&](Order order, int c) {
        return filters[c].sum(
            order, taps, [&](int j) { return j < kHistory && is_hidden(j) ? 0.0F : window[j][c]; });
      });
      if (i < kLoads / 2 && has_residual) {
        y = with_residual(conv.order, y, widen(kType, bits[(kLoads / 2 + i) % kLoads]));
      }
      if (channel == wanted) {
        deposit(kType, conv.y.data, to, is_hidden(kHistory) ? Bits<N>{} : narrow(kType, y));
      }
#pragma unroll
      for (int j = 0; j < kHistory; ++j) window[j] = window[j + 1];
    }
  }
}

constexpr int kTokenLoads = 4;  // With a residual, half of them are its.

/// For contiguous tokens: a warp takes a tile of one channel, and lanes hand their last tokens on.
/// Packs start where x is aligned, so those at the ends of a sequence may be partial.
template <DType kType>
__global__ void __launch_bounds__(kThreads, 8)
    conv_along_tokens(LASTBIT_IN_PLACE Conv conv, Tiles tiles, Divisor all_tiles) {
  constexpr int N = lanes_of(kType);
  const auto place = all_tiles.divide(thread_index() / kWarp);
  const int64_t channel = place.quotient;
  if (channel >= conv.channels()) return;
  ConvSequence s;
  int64_t first = tiles.locate(conv, place.remainder, s);
  const auto line = [&](const Tensor& t) { return s.row * t.strides[0] + channel * t.strides[2]; };
  first += s.begin - misalignment(kType, conv.x.data, line(conv.x) + s.begin);
  // From here on, tokens are counted from `first`.
  const auto begin = static_cast<int>(most(s.begin - first, -kHistory));
  const auto end = static_cast<int>(clamp(s.end - first, 0, int64_t{1} << tiles.bits));
  const int64_t from = line(conv.x) + first;
  const int64_t added = line(conv.residual) + first;
  const int64_t to = line(conv.y) + first;
  const auto start_of = [&](int i) { return (i * kWarp + lane_index()) * N; };
  const auto is_whole = [&](int i) { return start_of(i) >= begin && start_of(i) + N <= end; };

  Bits<N> bits[kTokenLoads] = {};
#pragma unroll
  for (int i = 0; i < kTokenLoads; ++i) {
    if (is_whole(i)) bits[i] = fetch<N>(kType, conv.x.data, from + start_of(i));
  }
  const bool has_residual = conv.residual.present();
#pragma unroll
  for (int i = 0; i < kTokenLoads / 2; ++i) {
    if (has_residual && is_whole(i)) {
      bits[kTokenLoads / 2 + i] = fetch<N>(kType, conv.residual.data, added + start_of(i));
    }
  }
  if (end == 0) return;
  Filter filter;
  filter.read(conv, channel);
  Pack<kHistory> tail = {};
  if (begin == -kHistory) {
    tail = make_pack<kHistory>(
        [&](int j) { return widen_one(kType, fetch<1>(kType, conv.x.data, from - kHistory + j)); });
  } else if (begin < 0 || conv.initial_state.present()) {
    tail = make_pack<kHistory>(
        [&](int j) { return edge_input(conv, s, first - kHistory + j, channel); });
  }

  const auto taps = static_cast<int>(conv.taps());
#pragma unroll
  for (int i = 0; i < kTokenLoads; ++i) {
    if (i * kWarp * N >= end) break;
    const int start = start_of(i);
    const bool partial = !is_whole(i) && start < end;
    const auto exists = [&](int t) { return start + t >= begin && start + t < end; };
    const auto gather = [&](const Tensor& tensor, int64_t offset) {
      return make_pack<N>([&](int t) {
        return exists(t) ? widen_one(kType, fetch<1>(kType, tensor.data, offset + start + t))
                         : 0.0F;
      });
    };
    Pack<N> x = widen(kType, bits[i]);
    if (partial) {
      x = gather(conv.x, from);
#pragma unroll
      for (int t = 0; t < N - 1; ++t) {
        if (i == 0 && start + t < begin && conv.initial_state.present()) {
          x[t] = edge_input(conv, s, first + start + t, channel);
        }
      }
    }
    const Pack<kHistory> history = make_pack<kHistory>([&](int j) {
      const float offered = lane_index() == kWarp - 1 ? tail[j] : x[N - kHistory + j];
      return __shfl_sync(kWholeWarp, offered, lane_index() + kWarp - 1);
    });
    tail = make_pack<kHistory>([&](int j) { return x[N - kHistory + j]; });
    Pack<N> y = activated<N>(conv, [&](Order order, int t) {
      return filter.sum(order, taps, [&](int j) {
        return t + j < kHistory ? history[t + j] : x[t + j - kHistory];
      });
    });
    if (i < kTokenLoads / 2 && has_residual) {
      y = with_residual(conv.order, y,
                        partial ? gather(conv.residual, added)
                                : widen(kType, bits[(kTokenLoads / 2 + i) % kTokenLoads]));
    }
    const Bits<N> result = narrow(kType, y);
    if (is_whole(i)) deposit(kType, conv.y.data, to + start, result);
    if (!partial) continue;
#pragma unroll
    for (int t = 0; t < N; ++t) {
      if (exists(t)) deposit(kType, conv.y.data, to + start + t, element_of(kType, result, t));
    }
  }
}

__global__ void conv_strided(LASTBIT_IN_PLACE Conv conv, Elements elements) {
  int64_t row, token, channel;
  if (!elements.locate(row, token, channel)) return;
  const ConvSequence s = conv.sequence_of(row, token);
  if (conv.is_padding(s, token)) return put(0.0F, conv.y, row, token, channel);
  float y = conv_activate(conv.activation, conv.order, conv.math, conv.sum(s, token, channel));
  if (conv.residual.present()) {
    y = conv_add_residual(conv.order, y, get(conv.residual, row, token, channel));
  }
  put(y, conv.y, row, token, channel);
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
  if (narrow_filter && are_whole_packs(kChannels, x, conv.residual, conv.y)) {
    const int64_t blocks = ceil_div(conv.channels(), kThreads * kChannels);
    // A short input is cut finer, so that it still fills the device.
    const Tiles tiles(conv, x.size() < (int64_t{1} << 25) ? 4 : kChannelTileBits, 0);
    queue.launch(with_constant(x.dtype, [](auto type) { return conv_across_channels<type>; }),
                 {tiles.count * blocks, kThreads}, conv, tiles, SmallDivisor(blocks));
  } else if (narrow_filter && !conv.seq_idx.present() && !conv.state_indices.present() &&
             x.strides[1] == 1 && is_in_step(conv.y, x) && is_in_step(conv.residual, x)) {
    const int lanes = lanes_of(x.dtype);
    const int tokens = kWarp * lanes * kTokenLoads / (conv.residual.present() ? 2 : 1);
    const Tiles tiles(conv, std::countr_zero(static_cast<unsigned>(tokens)),
                      is_packable(x, lanes, 1) ? 0 : lanes - 1);
    queue.launch(with_constant(x.dtype, [](auto type) { return conv_along_tokens<type>; }),
                 threads_for(tiles.count * conv.channels() * kWarp, kThreads), conv, tiles,
                 Divisor(tiles.count));
  } else {
    queue.launch(conv_strided, threads_for(conv.y.size()), conv, Elements(conv.y));
  }
}

size_t scratch(const CausalConv1dArgs& /*args*/) { return 0; }

Status run(const CausalConv1dArgs& args, const Context& context) {
  const Conv conv(problem_of(args));
  Queue queue("causal_conv1d", context);
  queue.check_offsets(conv.cu_seqlens, conv.tokens());
  queue_outputs(queue, conv);
  queue_states(queue, conv);
  return queue.status();
}

}  // namespace lastbit::detail::gpu
