#include <cmath>

#include "support/exhaustive.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call generate(Source& source) {
  int64_t heads = source.length(70);
  int64_t rows = source.length(source.chance(0.2) ? 70 : 8);
  if (source.large) {
    heads = source.pick({1, 3, 16, 32, 48, 64, 4099});
    rows = source.between(1, 40000 / heads);
  }
  GdnGatingArgs args{.A_log = source.values(source.dtype(), {heads}),
                     .dt_bias = source.values(source.dtype(), {heads}),
                     .beta = source.pick({1.0, 1.0, 0.7, 3.0, -2.0}),
                     .threshold = source.pick({20.0, 20.0, 1.0, -1.0, 200.0, HUGE_VAL}),
                     .math = source.math()};
  const DType dtype = source.dtype();
  const float deviation = source.pick({1.0F, 12.0F, 60.0F});
  if (source.chance(0.2)) {
    const Tensor fused = source.values(dtype, {rows, 2 * heads}, deviation);
    args.b = fused.slice(1, 0, heads);
    args.a = fused.slice(1, heads, 2 * heads);
  } else {
    args.a = source.values(dtype, {rows, heads}, deviation);
    args.b = source.values(source.chance(0.7) ? dtype : source.dtype(), {rows, heads}, deviation);
  }
  return described(call_of(args));
}
LASTBIT_SWEEP(gdn_gating, generate, 400, 14);

TEST_CASE("gdn_gating: every 16-bit input in each flavour") {
  for (const DType dtype : kHalfTypes) {
    const int64_t heads = every_pattern(dtype).width();
    const Array a_log = full(DType::f32, {heads}, 0.3);
    const Array dt_bias = full(DType::f32, {heads}, -0.2);
    for (const Math math : kFlavours) {
      CHECK_OK(every_pattern_fault(dtype, [&](const Tensor& x) {
        return described(call_of(
            GdnGatingArgs{.a = x, .b = x, .A_log = a_log, .dt_bias = dt_bias, .math = math}));
      }));
    }
  }
}

TEST_CASE("gdn_gating: the softplus is the identity only above the threshold") {
  const Array a = array_of(DType::f32, {3, 1}, {0.5, 0x1.000002p-1, 300});
  const Array zero = full(DType::f32, {1}, 0);
  const GdnGatingArgs args{
      .a = a, .b = a, .A_log = zero, .dt_bias = zero, .beta = 2, .threshold = 1};
  const float soft = evaluate(Function::log_precise, 1 + evaluate(Function::exp_fast, 1)) / 2;
  CHECK_OK(golden_fault(described(call_of(args)), "g",
                        array_of(DType::f32, {3, 1}, {-soft, -0x1.000002p-1, -300})));
}

TEST_CASE("gdn_gating: bad input") {
  using Args = GdnGatingArgs;
  const Array a = full(DType::bf16, {2, 3}, 1);
  const Array g = blank(DType::f32, {2, 3});
  const Array out = blank(DType::bf16, {2, 3});
  const Tensor row = a.select(0, 0);
  CHECK_REFUSED((Args{a, a, row, row, g, out, 0.0}),
                {"beta: expected a finite number other than 0, got 0"});
  CHECK_REFUSED((Args{a, a, row, row, g, out, HUGE_VAL}), {"beta: expected a finite"});
  CHECK_REFUSED((Args{a, a, row, row, g, out, std::nan("")}), {"beta: expected a finite"});
  CHECK_REFUSED((Args{a, a, row, row, g, out, 1, std::nan("")}),
                {"threshold: expected a number, got NaN"});
  CHECK_REFUSED((Args{row, a, row, row, g, out}), {"a: expected shape [rows, H], got [3]"});
  CHECK_REFUSED((Args{a, row, row, row, g, out}),
                {"b: expected shape [rows, H] = [2, 3], got [3]"});
  CHECK_REFUSED((Args{a, a, a.select(1, 0), row, g, out}),
                {"A_log: expected shape [H] = [3], got [2]"});
  CHECK_REFUSED((Args{a, a, row, a, g, out}), {"dt_bias: expected shape [H] = [3], got [2, 3]"});
  CHECK_REFUSED((Args{a, a, row, row, out, out}), {"g: expected dtype f32, got bf16"},
                Code::invalid_dtype);
}

}  // namespace
}  // namespace lastbit::test
