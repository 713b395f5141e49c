// `rope`, and `cast_rope`, which is `rope` with rounded products on inputs that are cast to bf16.
// A thread takes the same two packs of some heads, which share its entries of the tables.

#include "ops/rope/common.hpp"

#include "gpu/pack.cuh"

namespace lastbit::detail::gpu {
namespace {

constexpr int kMostHeads = 4;

struct Places {
  int64_t count;
  Divisor per_head;
  Divisor groups;  // Of heads.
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

template <class Format, int kHeads, bool kInterleaved, bool kCasts>
__global__ void rope_kernel(LASTBIT_IN_PLACE RopeArgs a, Places places) {
  constexpr int kLanes = Format::kLanes;
  if (thread_index() >= places.count) return;
  const auto [row, part] = places.per_head.divide(thread_index());
  const auto [place, group] = places.groups.divide(row);
  const auto [batch, token] = places.tokens.divide(place);
  const int64_t pairs = rotary::pairs_of(a);
  const int64_t pair = part * kLanes;
  const bool turns = pair < pairs;
  // A pack from each half of what turns, even if its pairs are neighbours: that keeps a warp's
  // loads dense.
  const bool is_apart = turns && (!kInterleaved || kLanes > 1);
  const int64_t first = is_apart ? pair : 2 * pair;
  const int64_t second = first + (is_apart ? pairs : kLanes);
  const bool has_second = second < a.x.width();
  const DType given = Format::dtype(a.x);
  const DType dtype = kCasts ? DType::bf16 : given;
  const auto step = [](const Tensor& t) { return kLanes == 1 ? t.step() : 1; };
  const auto cast = [](DType from, const auto& pack) {
    return kCasts && from != DType::bf16 ? rounded(DType::bf16, pack) : pack;
  };

  const int64_t x = offset_of(a.x, batch, token, group * kHeads);
  Bits<kLanes> low[kHeads];
  Bits<kLanes> high[kHeads];
#pragma unroll
  for (int head = 0; head < kHeads; ++head) {
    const int64_t start = x + head * a.x.strides[2];
    low[head] = fetch<kLanes>(given, a.x.data, start + first * step(a.x));
    high[head] = fetch<kLanes>(given, a.x.data, start + (has_second ? second : first) * step(a.x));
  }
  const auto entries = [&, b = batch, t = token](const Tensor& table) {
    const int64_t start = rotary::table_offset(a, table, b, t);
    if (kInterleaved && !a.full_width) {
      const auto half = [&](int64_t channel) {
        return widen(table.dtype, fetch<(kLanes + 1) / 2>(table.dtype, table.data,
                                                          start + channel / 2 * step(table)));
      };
      const Pack<(kLanes + 1) / 2> halves[] = {half(first), half(second)};
      return make_pack<2 * kLanes>([&](int i) { return halves[i / kLanes][i % kLanes / 2]; });
    }
    const auto whole = [&](int64_t channel) {
      return widen(table.dtype,
                   fetch<kLanes>(table.dtype, table.data, start + channel * step(table)));
    };
    const Pack<kLanes> lower = whole(first);
    return cast(table.dtype, joined(lower, a.full_width ? whole(second) : lower));
  };
  Pack<2 * kLanes> cos = {};
  Pack<2 * kLanes> sin = {};
  if (turns) cos = entries(a.cos), sin = entries(a.sin);

  const int64_t y = offset_of(a.y, batch, token, group * kHeads);
#pragma unroll
  for (int head = 0; head < kHeads; ++head) {
    auto values = cast(given, joined(widen(given, low[head]), widen(given, high[head])));
    if (turns) values = turned<kInterleaved>(a, dtype, values, cos, sin);
    const int64_t start = y + head * a.y.strides[2];
    deposit(dtype, a.y.data, start + first * step(a.y), narrow(dtype, part_of<kLanes>(values, 0)));
    if (!has_second) continue;
    deposit(dtype, a.y.data, start + second * step(a.y),
            narrow(dtype, part_of<kLanes>(values, kLanes)));
  }
}

template <bool kInterleaved, bool kCasts>
void rotate(const RopeArgs& a, Queue& queue) {
  const int lanes = lanes_of(a.x.dtype);
  const bool packed =
      rotary::pairs_of(a) % lanes == 0 && are_whole_packs(lanes, a.x, a.cos, a.sin, a.y);
  const int64_t per_head = ceil_div(a.x.width(), packed ? 2 * lanes : 2);
  const int64_t heads = packed && a.x.shape[2] % kMostHeads == 0 ? kMostHeads : 1;
  const Places places{a.x.rows() / heads * per_head, Divisor(per_head),
                      Divisor(a.x.shape[2] / heads), Divisor(a.x.shape[1])};
  const auto tuned = with_constant(a.x.dtype, [&](auto type) {
    return heads == 1 ? rope_kernel<Packed<type>, 1, kInterleaved, kCasts>
                      : rope_kernel<Packed<type>, kMostHeads, kInterleaved, kCasts>;
  });
  queue.check_range(a.positions, a.cos.shape[1] - 1);
  queue.launch(packed ? tuned : rope_kernel<Mixed<1>, 1, kInterleaved, kCasts>,
               threads_for(places.count), a, places);
}

}  // namespace

void run(const RopeArgs& a, Queue& queue) {
  (a.interleaved ? rotate<true, false> : rotate<false, false>)(a, queue);
}

void run(const CastRopeArgs& a, Queue& queue) {
  RopeArgs rope{.x = a.x, .y = a.y, .full_width = true, .round_products = true};
  if (a.cos.present()) rope.cos = a.cos.select(2, 0), rope.sin = a.sin.select(2, 0);
  rotate<false, true>(rope, queue);
}

}  // namespace lastbit::detail::gpu
