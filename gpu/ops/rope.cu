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
    const Pack<kLanes> halves[] = {widen(type, low_bits), widen(type, high_bits)};
    return make_pack<2 * kLanes>([&](int i) { return halves[i / kLanes][i % kLanes]; });
  };
  auto x = both(a.x, dtype, offset_of(a.x, batch, token, head), first, has_second ? second : first);
  if (turns) {
    const auto times = [&, b = batch, t = token](const Tensor& table, int partner) {
      const auto entries = both(table, table.dtype, rotary::table_offset(a, table, b, t),
                                a.full_width ? first : pair, a.full_width ? second : pair);
      const auto products = make_pack<2 * kLanes>([&](int i) {
        return x[i ^ partner] * (kInterleaved && !a.full_width ? entries[i / 2] : entries[i]);
      });
      return a.round_products ? rounded(dtype, products) : products;
    };
    constexpr int kPartner = kInterleaved ? 1 : kLanes;
    const auto own = times(a.cos, 0);
    const auto other = times(a.sin, kPartner);
    x = make_pack<2 * kLanes>(
        [&](int i) { return (i & kPartner) == 0 ? own[i] - other[i] : own[i] + other[i]; });
  }
  const int64_t y = offset_of(a.y, batch, token, head);
  const int64_t step = kLanes == 1 ? a.y.step() : 1;
  deposit(dtype, a.y.data, y + first * step, narrow(dtype, part_of<kLanes>(x, 0)));
  if (!has_second) return;
  deposit(dtype, a.y.data, y + second * step, narrow(dtype, part_of<kLanes>(x, kLanes)));
}

template <class Format>
auto kernel_for(const RopeArgs& a) {
  return a.interleaved ? rope_kernel<Format, true> : rope_kernel<Format, false>;
}

}  // namespace

size_t scratch(const RopeArgs& /*args*/) { return 0; }

Status run(const RopeArgs& a, const Context& context) {
  const int lanes = lanes_of(a.x.dtype);
  const bool packed =
      rotary::pairs_of(a) % lanes == 0 && are_whole_packs(lanes, a.x, a.cos, a.sin, a.y);
  const int64_t per_head = ceil_div(a.x.width(), packed ? 2 * lanes : 2);
  const Places places{a.x.rows() * per_head, Divisor(per_head), Divisor(a.x.shape[2]),
                      Divisor(a.x.shape[1])};
  const auto tuned =
      with_constant(a.x.dtype, [&](auto type) { return kernel_for<Packed<type>>(a); });
  Queue queue("rope", context);
  queue.check_range(a.positions, a.cos.shape[1] - 1);
  queue.launch(packed ? tuned : kernel_for<Mixed<1>>(a), threads_for(places.count), a, places);
  return queue.status();
}

}  // namespace lastbit::detail::gpu
