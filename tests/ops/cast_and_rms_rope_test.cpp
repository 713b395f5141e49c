#include "support/exhaustive.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

/// [B, T, H, D]
Dims heads_shape(Source& source) {
  if (source.large) {
    const auto width = source.pick<int64_t>({64, 80, 96, 128, 128, 256, 1030, 4100});
    const int64_t heads = width > 256 ? source.between(1, 3) : source.pick({1, 12, 24, 40});
    return {source.between(1, 2), source.between(1, 65536 / width / heads), heads, width};
  }
  const int64_t width = source.chance(0.3) ? source.pick({32, 64, 128}) : source.length(140);
  return {source.length(2), source.length(5), source.length(source.chance(0.1) ? 19 : 4), width};
}

void add_tables(Source& source, const Tensor& x, Tensor& cos, Tensor& sin) {
  if (source.chance(0.15)) return;
  const int64_t half = x.width() / 2;
  const int64_t width =
      2 * source.pick({half, half, half * 3 / 4, half / 4, source.between(0, half)});
  const DType dtype = source.dtype();
  for (Tensor* table : {&cos, &sin}) {
    const Dims shape = {source.pick<int64_t>({1, x.shape[0]}), x.shape[1], 1, width};
    *table = source.values(source.chance(0.8) ? dtype : source.dtype(), shape);
  }
}

Call generate_cast(Source& source) {
  const Dims shape = heads_shape(source);
  CastRopeArgs args{.x = source.values(source.dtype(), shape)};
  add_tables(source, args.x, args.cos, args.sin);
  return described(call_of(args));
}
LASTBIT_SWEEP(cast_rope, generate_cast, 400, 16);

Call generate_rms(Source& source) {
  Dims shape = heads_shape(source);
  const float deviation = source.pick({1.0F, 1.0F, 50.0F, 1e-3F, 1e-20F});
  RmsRopeArgs args{.eps = source.pick({1e-6, 1e-5, 0.0, 0.25})};
  const DType dtype = source.dtype();
  if (source.chance(0.3)) {
    const int64_t heads = shape.values[2];
    const int64_t key_heads = source.between(0, heads);
    shape.values[2] += key_heads + source.between(0, 1);
    const Tensor fused = source.values(dtype, shape, deviation);
    args.q = fused.slice(2, 0, heads);
    args.k = fused.slice(2, heads, heads + key_heads);
  } else {
    args.q = source.values(dtype, shape, deviation);
    shape.values[2] = source.length(3);
    if (source.chance(0.7)) args.k = source.values(source.dtype(), shape, deviation);
  }
  add_tables(source, args.q, args.cos, args.sin);
  return call_of(args);
}
LASTBIT_SWEEP(rms_rope, generate_rms, 400, 16);

TEST_CASE("cast_rope: without tables, every 16-bit input") {
  for (const DType dtype : kHalfTypes) {
    CHECK_OK(every_pattern_fault(dtype, [](const Tensor& x) {
      return described(call_of(CastRopeArgs{.x = x.unsqueeze(0).unsqueeze(0)}));
    }));
  }
}

/// bf16 values of one exponent and random signs, whose mantissas step every `period` elements.
Array counting_mantissas(Random& random, int exponent, int64_t width, int64_t period) {
  const Array signs = normal(random, DType::bf16, {1, 384, 1, width});
  for (int64_t i = 0; i < signs.size(); ++i) {
    const auto mantissa = static_cast<uint64_t>(i / period % 128);
    const uint64_t size = static_cast<uint64_t>(exponent + 127) << 7 | mantissa;
    set_bits(signs, i, (bits_at(signs, i) & 0x8000) | size);
  }
  return signs;
}

TEST_CASE("cast_rope: every pair of mantissas, on both sides of the fast path's limits") {
  Random random(2);
  for (const int64_t width : {64, 96}) {
    for (const int exponent : {-127, -64, -61, -60, 0, 50, 51, 57}) {
      CAPTURE(exponent);
      const Array x = counting_mantissas(random, exponent, width, 1);
      const Array table = counting_mantissas(random, exponent, width, 128);
      const Array zeros = full(DType::bf16, x.dims(), 0);
      for (const CastRopeArgs& args : {CastRopeArgs{x, table, table},
                                       {x, table, zeros},
                                       {x, zeros, zeros},
                                       {zeros, table, table}}) {
        const Call call = described(call_of(args));
        CHECK_OK(golden_fault(call, "y", result_of(call).output("y")));
      }
    }
  }
}

TEST_CASE("cast_rope: channels pair across the halves, and each has its own table entry") {
  const Array x = array_of(DType::f32, {1, 1, 1, 5}, {1, 2, 3, 4, 5});
  const Array cos = array_of(DType::f16, {1, 1, 1, 4}, {10, 20, 30, 40});
  const Array sin = array_of(DType::f32, {1, 1, 1, 4}, {1, 2, 3, 4});
  CHECK_OK(golden_fault(described(call_of(CastRopeArgs{x, cos, sin})), "y",
                        array_of(DType::bf16, x.dims(), {7, 32, 93, 168, 5})));
}

TEST_CASE("rms_rope: eps is inside the root, and the tail is normalised but not rotated") {
  // The mean square is 3, and the unit's rsqrt(3 + 1) is exact.
  const Array q = array_of(DType::f32, {1, 1, 1, 6}, {1, 2, 3, 0, 2, 0});
  const Array cos = array_of(DType::f32, {1, 1, 1, 4}, {10, 20, 30, 40});
  const Array sin = array_of(DType::bf16, {1, 1, 1, 4}, {1, 2, 3, 4});
  CHECK_OK(golden_fault(call_of(RmsRopeArgs{.q = q, .cos = cos, .sin = sin, .eps = 1}), "q",
                        array_of(DType::f32, q.dims(), {3.5, 20, 46.5, 4, 1, 0})));
}

TEST_CASE("rms_rope: a head's result does not depend on the heads beside it") {
  Random random(1);
  const Array q = normal(random, DType::bf16, {2, 3, 19, 72}, 1, 0.002);
  Sample together = result_of(call_of(RmsRopeArgs{.q = q, .eps = 1e-6}));
  for (int64_t head = 0; head < q.shape[2]; ++head) {
    CHECK_OK(golden_fault(call_of(RmsRopeArgs{.q = q.slice(2, head, head + 1), .eps = 1e-6}), "q",
                          together.output("q").slice(2, head, head + 1)));
  }
}

TEST_CASE("cast_rope, rms_rope: bad tables") {
  const Array x = full(DType::bf16, {2, 3, 2, 8}, 1);
  const Array y = blank(DType::bf16, x.dims());
  const Array big = full(DType::f32, {3, 4, 2, 10}, 1);
  const auto table = [&](int64_t batch, int64_t tokens, int64_t heads, int64_t width) {
    return Tensor::contiguous(big.data, DType::f32, {batch, tokens, heads, width});
  };
  const auto refused = [&](const Tensor& cos, const Tensor& sin, const char* words) {
    CHECK_REFUSED((CastRopeArgs{x, cos, sin, y}), {"cast_rope: ", words});
    CHECK_REFUSED((RmsRopeArgs{.q = x, .cos = cos, .sin = sin, .eps = 0}), {"rms_rope: ", words});
  };
  const Tensor good = table(1, 3, 1, 8);
  refused(good, {}, "sin: expected a tensor, since cos is given");
  refused({}, good, "cos: expected a tensor, since sin is given");
  refused(table(1, 3, 1, 7), table(1, 3, 1, 7), "cos: expected an even rotary width, got 7");
  refused(table(1, 3, 1, 10), table(1, 3, 1, 10),
          "cos: expected a rotary width of at most 8, got 10");
  refused(good, table(1, 3, 1, 6),
          "sin: expected shape [B or 1, T, 1, C] = [1, 3, 1, 8], got [1, 3, 1, 6]");
  refused(table(3, 3, 1, 8), good, "cos: expected shape [B or 1, T, 1, C] = [2, 3, 1, 8]");
  refused(table(1, 4, 1, 8), good, "got [1, 4, 1, 8]");
  refused(table(1, 3, 2, 8), good, "got [1, 3, 2, 8]");
  refused(good.select(0, 0), good, "cos: expected shape [B or 1, T, 1, C], got [3, 1, 8]");
}

TEST_CASE("cast_rope, rms_rope: bad input") {
  using Args = RmsRopeArgs;
  const Array q = full(DType::f32, {1, 3, 4, 8}, 1);
  const Array k = full(DType::f32, {1, 3, 2, 8}, 1);
  const Array y = blank(DType::bf16, {1, 3, 4, 8});
  CHECK_REFUSED((CastRopeArgs{.x = q, .y = q}), {"y: expected dtype bf16, got f32"},
                Code::invalid_dtype);
  CHECK_REFUSED((CastRopeArgs{.x = q.select(0, 0), .y = y}), {"x: expected shape [B, T, H, D]"});
  CHECK_REFUSED((Args{.q = q}), {"eps: expected a number, got none"});
  CHECK_REFUSED((Args{.q = q, .eps = -1e-6}), {"eps: expected at least 0, got a negative number"});
  CHECK_REFUSED((Args{.q = q, .eps = __builtin_nan("")}), {"eps", "got NaN"});
  CHECK_REFUSED((Args{.q = q.select(0, 0), .eps = 0}), {"q: expected shape [B, T, H, D]"});
  CHECK_REFUSED((Args{.q = q, .k = k.slice(1, 0, 2), .eps = 0}),
                {"k: expected shape", "got [1, 2, 2, 8]"});
  CHECK_REFUSED((Args{.q = q, .k = k.slice(3, 0, 6), .eps = 0}),
                {"k: expected shape", "got [1, 3, 2, 6]"});
  CHECK_REFUSED((Args{.q = q, .k = q, .eps = 0}), {"k: expected no overlap with q"});
  CHECK_REFUSED((Args{.q = q.slice(2, 0, 3), .k = q.slice(2, 2, 4), .eps = 0}),
                {"k: expected no overlap with q"});
}

}  // namespace
}  // namespace lastbit::test
