// The recordings of these orders are replayed in tests/python/test_attention_orders.py.

#include <algorithm>
#include <cmath>

#include "ops/attention_calls.hpp"

namespace lastbit::test {

using enum AttentionOrder;

Call attention_calls::in_gpu_order(Source& source) {
  const AttentionOrder order =
      source.pick({stock, cudnn, flash, efficient, efficient, cudnn_prefill, cudnn_prefill,
                   cudnn_short, cudnn_long, triton});
  const bool is_backend = order <= efficient;
  const bool large = source.large;
  const bool decodes = source.chance(0.4);
  const DType dtype = order == efficient ? source.dtype() : source.pick({DType::f16, DType::bf16});
  const int64_t batch = source.chance(0.8) ? 1 : 2;
  const int64_t key_heads = large && !decodes ? 1 : source.between(1, 2);
  const int64_t heads =
      key_heads * (order == efficient ? 1 : source.pick({1, 2, decodes ? 17 : 3}));
  const int64_t queries = decodes ? 1 : source.between(2, large ? 140 : 9);
  const bool causal = source.chance(0.5) && (order != flash || !large || !decodes);
  const int64_t most_keys = large ? (decodes ? 1100 : 300) : (source.chance(0.3) ? 280 : 40);
  const int64_t keys =
      order == flash && causal ? queries : source.between(is_backend ? 2 : 0, most_keys);
  const auto width = [&] {
    const int64_t most = source.chance(0.15) && queries * heads < 20 ? 256 : (large ? 72 : 24);
    if (order == flash || order == triton) return source.between(1, most);
    const int64_t grain = 16 / size_of(dtype);
    return grain * source.between(1, (order == efficient ? most + most / 4 : most) / grain);
  };
  const int64_t depth = width();
  const int64_t channels = order == flash || source.chance(0.6) ? depth : width();
  // The tiny values make sums that are subnormal, and the large queries such weights.
  AttentionArgs args{
      .q = source.values(dtype, {batch, heads, queries, depth}, source.pick({1.0F, 4.0F, 60.0F})),
      .k = source.values(dtype, {batch, key_heads, keys, depth}),
      .v = source.values(dtype, {batch, key_heads, keys, channels},
                         dtype != DType::f16 && source.chance(0.2) ? 0x1p-125F : 1),
      .causal = causal,
      .order = order};
  if (order != flash && order != triton && source.chance(0.5)) {
    const Dims shape{source.pick({int64_t{1}, batch}), source.pick({int64_t{1}, heads}),
                     source.pick({int64_t{1}, queries}), keys};
    args.mask = source.keep(random_mask(source, source.pick({DType::boolean, dtype}), shape,
                                        source.pick({1, 20, 200}), 2));
  }
  if (source.chance(0.3)) args.scale = source.uniform(0.01, 1);
  if (!is_backend) {
    args.offset = source.pick({int64_t{0}, keys - queries, source.between(-9, keys + 9)});
    if (source.chance(0.3)) args.window = source.between(1, keys + 1);
  }
  if (order == triton) args.block = source.pick({16, 32, 64, 128, 256});
  if ((order == flash || order == cudnn_long) && source.chance(0.5))
    args.splits = source.between(1, 5);
  Call call = make(args, source.chance(0.5) ? DType::f32 : dtype);
  if (source.chance(0.3)) call.at<AttentionArgs>().logsumexp = {};
  return call;
}

namespace {

using attention_calls::make;

TEST_CASE("attention: sweep of the GPU orders") { sweep(attention_calls::in_gpu_order, 300, 16); }

TEST_CASE("attention: in the GPU orders a hidden NaN or infinity changes no bit") {
  Random random(1);
  const Array q = normal(random, DType::bf16, {1, 2, 70, 16});
  const Array k = normal(random, DType::bf16, {1, 2, 70, 16});
  const Array v = normal(random, DType::bf16, {1, 2, 70, 16});
  for (const AttentionOrder order : {cudnn, flash, efficient, cudnn_long, triton}) {
    const Call call = make({.q = q, .k = k, .v = v, .causal = true, .order = order});
    for (const Array* cache : {&k, &v}) set_value(cache->select(2, 50), 3, 1);
    Sample clean = result_of(call);
    set_value(k.select(2, 50), 3, NAN);
    set_value(v.select(2, 50), 3, HUGE_VAL);
    for (const Setting& setting : backend_settings()) {
      Sample spoilt = result_of(call, setting);
      CHECK_BITS(spoilt.output("y").slice(2, 0, 50), clean.output("y").slice(2, 0, 50));
      CHECK(std::isnan(value_at(spoilt.output("y"), {0, 0, 50, 0})));
    }
  }
}

TEST_CASE("attention: an order that does not take a call names those that do") {
  const Array x = full(DType::f16, {1, 2, 3, 16}, 1);
  const Array wide = full(DType::f32, x.dims(), 1);
  const Array y = blank(DType::f16, x.dims());
  const Array mask = full(DType::boolean, {1, 1, 3, 3}, 1);
  using Args = AttentionArgs;
  const auto in = [&](AttentionOrder order, const auto& change) {
    Args args{.q = x, .k = x, .v = x, .y = y, .order = order};
    change(args);
    return args;
  };
  CHECK_REFUSED(in(cudnn, [&](Args& a) { a.q = a.k = a.v = wide; }),
                {"order: expected one that takes this call (portable, stock, efficient), got "
                 "cudnn, which needs f16 or bf16"});
  CHECK_REFUSED(in(stock, [&](Args& a) { a.k = wide; }), {"(portable), got stock", "of one dtype"});
  CHECK_REFUSED(in(stock, [&](Args& a) { a.soft_cap = 2; }), {"(portable)", "soft_cap"});
  CHECK_REFUSED(in(triton, [&](Args& a) { a.scale = -1; }), {"needs a positive scale"});
  CHECK_REFUSED(in(flash, [&](Args& a) { a.mask = mask; }),
                {"cudnn_long), got flash, which needs a call without a mask"});
  CHECK_REFUSED(in(flash, [&](Args& a) { a.k = a.v = x.slice(2, 0, 2), a.causal = true; }),
                {"triton), got flash, which needs as many queries as keys, if it is causal"});
  CHECK_REFUSED(in(efficient, [&](Args& a) { a.k = a.v = x.slice(1, 0, 1); }),
                {"a key head for each"});
  CHECK_REFUSED(in(cudnn_prefill, [&](Args& a) { a.q = a.k = x.slice(3, 0, 12); }),
                {"(portable, triton)", "a multiple of 8 channels"});
  CHECK_REFUSED(in(stock, [&](Args& a) { a.offset = 1; }),
                {"(portable, cudnn_prefill, cudnn_short, cudnn_long, triton)"});
  CHECK_REFUSED(in(stock, [](Args& a) { a.block = 64; }),
                {"order: expected triton, since block is set"});
  CHECK_REFUSED(in(triton, [](Args& a) { a.block = 48; }), {"block: expected 16, 32", "got 48"});
  CHECK_REFUSED(in(cudnn, [](Args& a) { a.splits = 2; }), {"order: expected flash or cudnn_long"});
  CHECK_REFUSED(in(flash, [](Args& a) { a.splits = 129; }),
                {"splits: expected a number from 1 to 128, got 129"});
}

}  // namespace
}  // namespace lastbit::test
