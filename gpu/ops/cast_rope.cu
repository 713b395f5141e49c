// `rope`'s kernel gives the same bits on inputs cast to bf16, but takes a quarter longer or more.

#include "gpu/ops/rotary.cuh"

namespace lastbit::detail::gpu {
namespace {

using Args = CastRopeArgs;
constexpr DType kOut = DType::bf16;

constexpr int kHeadsPerThread = 4;

/// Each lane has one pack, and lanes trade the halves that rotate together.
template <DType kType>
__global__ void cast_rope_packed(LASTBIT_IN_PLACE Args a, HeadGrid grid) {
  constexpr int kLanes = lanes_of(kType);
  const HeadPlace at = grid.locate();
  const int channel = at.lane * kLanes;
  const bool active = at.active && channel < static_cast<int>(a.x.shape[3]);
  const int64_t apart = grid.groups.value();
  const auto exists = [&](int i) { return active && at.group + i * apart < a.x.shape[2]; };
  const auto offset = [&](const Tensor& tensor, int i) {
    return offset_of(tensor, at.batch, at.token, at.group) + channel +
           i * (apart * tensor.strides[2]);
  };
  Bits<kLanes> heads[kHeadsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kHeadsPerThread; ++i) {
    if (exists(i)) heads[i] = fetch<kLanes>(kType, a.x.data, offset(a.x, i));
  }
  const auto half = static_cast<int>(rotary_half(a.cos));
  const bool rotates = active && channel < 2 * half;
  const bool is_low = channel < half;
  const int partner = lane_index() + (is_low ? half : -half) / kLanes;
  Bits<kLanes> tables[2] = {};
  if (rotates) {
    tables[0] = fetch_table<kLanes>(a.cos, at, channel);
    tables[1] = fetch_table<kLanes>(a.sin, at, channel);
  }
  const Pack<kLanes> cos = rounded(kOut, widen(a.cos.dtype, tables[0]));
  const Pack<kLanes> plain_sin = widen(a.sin.dtype, tables[1]);
  const Pack<kLanes> sin = rounded(
      kOut, make_pack<kLanes>([&](int c) { return is_low ? -plain_sin[c] : plain_sin[c]; }));
#pragma unroll
  for (int i = 0; i < kHeadsPerThread; ++i) {
    Bits<kLanes> bits = narrow(kOut, widen(kType, heads[i]));
    const Pack<kLanes> own = widen(kOut, bits);
    Bits<kLanes> traded = {};
#pragma unroll
    for (int word = 0; word < kLanes / 2; ++word)
      traded.words[word] = __shfl_sync(kWholeWarp, bits.words[word], partner);
    const Pack<kLanes> other = widen(kOut, traded);
    const Pack<kLanes> first =
        rounded(kOut, make_pack<kLanes>([&](int c) { return own[c] * cos[c]; }));
    const Pack<kLanes> second =
        rounded(kOut, make_pack<kLanes>([&](int c) { return other[c] * sin[c]; }));
    if (rotates) {
      bits = narrow(kOut, make_pack<kLanes>([&](int c) { return first[c] + second[c]; }));
    }
    if (exists(i)) deposit(kOut, a.y.data, offset(a.y, i), bits);
  }
}

/// A thread takes a pair of channels that rotate together, or one that does not rotate.
__global__ void cast_rope_strided(LASTBIT_IN_PLACE Args a, Divisor items, Divisor heads,
                                  Divisor tokens) {
  const auto [row, item] = items.divide(thread_index());
  const auto [token_row, head] = heads.divide(row);
  const auto [batch, token] = tokens.divide(token_row);
  if (batch >= a.x.shape[0]) return;
  const int64_t half = rotary_half(a.cos);
  const float high = round_to(kOut, get(a.x, batch, token, head, item + half));
  if (item >= half) return put(high, a.y, batch, token, head, item + half);
  const float low = round_to(kOut, get(a.x, batch, token, head, item));
  const auto times = [&, b = batch, t = token](float value, const Tensor& table, int64_t c) {
    return round_to(kOut, value * round_to(kOut, table_at(table, b, t, c)));
  };
  const float new_low = times(low, a.cos, item) - times(high, a.sin, item);
  const float new_high = times(high, a.cos, item + half) + times(low, a.sin, item + half);
  put(new_low, a.y, batch, token, head, item);
  put(new_high, a.y, batch, token, head, item + half);
}

}  // namespace

void run(const Args& a, Queue& queue) {
  const int lanes = lanes_of(a.x.dtype);
  if (is_head_of_packs(a.x, a.cos, a.sin, kWarp) && is_packable(a.y, lanes)) {
    const HeadGrid heads(a.x, ceil_div(a.x.shape[2], kHeadsPerThread), a.x.width() / lanes);
    queue.launch(with_constant(a.x.dtype, [](auto type) { return cast_rope_packed<type>; }),
                 heads.grid(), a, heads);
  } else {
    const int64_t items = a.x.width() - rotary_half(a.cos);
    queue.launch(cast_rope_strided, threads_for(a.x.rows() * items), a, Divisor(items),
                 Divisor(a.x.shape[2]), Divisor(a.x.shape[1]));
  }
}

}  // namespace lastbit::detail::gpu
