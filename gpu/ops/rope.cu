// A thread takes two packs of a head: the same part of both halves, or else two neighbours.

#include "ops/rope/common.hpp"

#include "gpu/pack.cuh"

namespace lastbit::detail::gpu {
namespace {

struct Places {
  int64_t count;
  Divisor per_head;
  Divisor heads;
  Divisor tokens;
};

template <int N>
LASTBIT_DEVICE Pack<2 * N> joined(const Pack<N>& low, const Pack<N>& high) {
  return make_pack<2 * N>([&](int i) { return i < N ? low[i % N] : high[i % N]; });
}

/// Two packs, with the tables' entries for each of their channels.
template <bool kInterleaved, int N>
LASTBIT_DEVICE Pack<N> turned(const RopeArgs& a, DType dtype, const Pack<N>& x, const Pack<N>& cos,
                              const Pack<N>& sin) {
  constexpr int kPartner = kInterleaved ? 1 : N / 2;
  auto own = make_pack<N>([&](int i) { return x[i] * cos[i]; });
  auto other = make_pack<N>([&](int i) { return x[i ^ kPartner] * sin[i]; });
  if (a.round_products) own = rounded(dtype, own), other = rounded(dtype, other);
  return make_pack<N>(
      [&](int i) { return (i & kPartner) == 0 ? own[i] - other[i] : own[i] + other[i]; });
}

template <class Format, bool kInterleaved>
__global__ void rope_kernel(LASTBIT_IN_PLACE RopeArgs a, Places places) {
  constexpr int kLanes = Format::kLanes;
  if (thread_index() >= places.count) return;
  const auto [row, part] = places.per_head.divide(thread_index());
  const auto [place, head] = places.heads.divide(row);
  const auto [batch, token] = places.tokens.divide(place);
  const int64_t pairs = rotary::pairs_of(a);
  const int64_t pair = part * kLanes;
  const bool turns = pair < pairs;
  const int64_t first = kInterleaved || !turns ? 2 * pair : pair;
  const int64_t second = first + (kInterleaved || !turns ? kLanes : pairs);
  const bool has_second = second < a.x.width();
  const DType dtype = Format::dtype(a.x);
  const auto both = [&](const Tensor& t, DType type, int64_t start, int64_t low, int64_t high) {
    const int64_t step = kLanes == 1 ? t.step() : 1;
    const Bits<kLanes> low_bits = fetch<kLanes>(type, t.data, start + low * step);
    const Bits<kLanes> high_bits = fetch<kLanes>(type, t.data, start + high * step);
    return joined(widen(type, low_bits), widen(type, high_bits));
  };
  auto x = both(a.x, dtype, offset_of(a.x, batch, token, head), first, has_second ? second : first);
  if (turns) {
    const auto entries = [&, b = batch, t = token](const Tensor& table) {
      const auto read = both(table, table.dtype, rotary::table_offset(a, table, b, t),
                             a.full_width ? first : pair, a.full_width ? second : pair);
      return make_pack<2 * kLanes>(
          [&](int i) { return kInterleaved && !a.full_width ? read[i / 2] : read[i]; });
    };
    x = turned<kInterleaved>(a, dtype, x, entries(a.cos), entries(a.sin));
  }
  const int64_t y = offset_of(a.y, batch, token, head);
  const int64_t step = kLanes == 1 ? a.y.step() : 1;
  deposit(dtype, a.y.data, y + first * step, narrow(dtype, part_of<kLanes>(x, 0)));
  if (!has_second) return;
  deposit(dtype, a.y.data, y + second * step, narrow(dtype, part_of<kLanes>(x, kLanes)));
}

/// For heads that turn whole. A thread takes the same packs of `kHeads` heads, which share its
/// entries of the tables.
constexpr int kHeads = 4;

template <DType kType, bool kInterleaved>
__global__ void whole_heads_kernel(LASTBIT_IN_PLACE RopeArgs a, Places places) {
  constexpr int kLanes = lanes_of(kType);
  if (thread_index() >= places.count) return;
  const auto [row, part] = places.per_head.divide(thread_index());
  const auto [place, group] = places.heads.divide(row);
  const auto [batch, token] = places.tokens.divide(place);
  // Neighbouring pairs need no second pack, and so take one that keeps a warp's loads dense.
  const int first = static_cast<int>(part) * kLanes;
  const int second = first + static_cast<int>(a.x.width() / 2);
  const int64_t x = offset_of(a.x, batch, token, group * kHeads);
  Bits<kLanes> low[kHeads];
  Bits<kLanes> high[kHeads];
#pragma unroll
  for (int head = 0; head < kHeads; ++head) {
    low[head] = fetch<kLanes>(kType, a.x.data, x + head * a.x.strides[2] + first);
    high[head] = fetch<kLanes>(kType, a.x.data, x + head * a.x.strides[2] + second);
  }
  const auto entries = [&, b = batch, t = token](const Tensor& table) {
    const int64_t start = rotary::table_offset(a, table, b, t);
    if (kInterleaved && !a.full_width) {
      const auto half = [&](int channel) {
        return widen(table.dtype, fetch<kLanes / 2>(table.dtype, table.data, start + channel / 2));
      };
      const Pack<kLanes / 2> halves[] = {half(first), half(second)};
      return make_pack<2 * kLanes>([&](int i) { return halves[i / kLanes][i % kLanes / 2]; });
    }
    const auto whole = [&](int channel) {
      return widen(table.dtype, fetch<kLanes>(table.dtype, table.data, start + channel));
    };
    const Pack<kLanes> lower = whole(first);
    return joined(lower, a.full_width ? whole(second) : lower);
  };
  const auto cos = entries(a.cos);
  const auto sin = entries(a.sin);
  const int64_t y = offset_of(a.y, batch, token, group * kHeads);
#pragma unroll
  for (int head = 0; head < kHeads; ++head) {
    const auto result = turned<kInterleaved>(
        a, kType, joined(widen(kType, low[head]), widen(kType, high[head])), cos, sin);
    const int64_t start = y + head * a.y.strides[2];
    deposit(kType, a.y.data, start + first, narrow(kType, part_of<kLanes>(result, 0)));
    deposit(kType, a.y.data, start + second, narrow(kType, part_of<kLanes>(result, kLanes)));
  }
}

template <class Format>
auto kernel_for(const RopeArgs& a) {
  return a.interleaved ? rope_kernel<Format, true> : rope_kernel<Format, false>;
}

}  // namespace

void run(const RopeArgs& a, Queue& queue) {
  const int lanes = lanes_of(a.x.dtype);
  const bool packed =
      rotary::pairs_of(a) % lanes == 0 && are_whole_packs(lanes, a.x, a.cos, a.sin, a.y);
  const int64_t per_head = ceil_div(a.x.width(), packed ? 2 * lanes : 2);
  const bool is_whole =
      packed && 2 * rotary::pairs_of(a) == a.x.width() && a.x.shape[2] % kHeads == 0;
  const int64_t shared = is_whole ? kHeads : 1;
  const Places places{a.x.rows() / shared * per_head, Divisor(per_head),
                      Divisor(a.x.shape[2] / shared), Divisor(a.x.shape[1])};
  const auto tuned = with_constant(a.x.dtype, [&](auto type) {
    if (!is_whole) return kernel_for<Packed<type>>(a);
    return a.interleaved ? whole_heads_kernel<type, true> : whole_heads_kernel<type, false>;
  });
  queue.check_range(a.positions, a.cos.shape[1] - 1);
  queue.launch(packed ? tuned : kernel_for<Mixed<1>>(a), threads_for(places.count), a, places);
}

}  // namespace lastbit::detail::gpu
