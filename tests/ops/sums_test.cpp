#include <numeric>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call sum_of(const Tensor& x, DType to = DType::f32, bool mean = false) {
  return call_of(RowSumArgs{x, Tensor::contiguous(nullptr, to, {x.shape, x.rank - 1}), mean});
}

Call generate_sum(Source& source) {
  const Tensor x = source.values(source.dtype(), source.rows_shape(1));
  return sum_of(x, source.chance(0.7) ? DType::f32 : source.dtype(), source.chance(0.5));
}
LASTBIT_SWEEP(row_sum, generate_sum, 400, 16);

Call generate_cumsum(Source& source) {
  const Dims shape =
      source.chance(0.2) ? Dims{source.length(70), source.length(40)} : source.rows_shape(1);
  return described(call_of(
      CumsumArgs{.x = source.values(source.dtype(), shape), .sequential = source.chance(0.4)}));
}
LASTBIT_SWEEP(cumsum, generate_cumsum, 300, 8);

TEST_CASE("sums: they are near the float64 ones") {
  Random random(1);
  for (const int64_t width : {1, 50, 127, 128, 203, 1031}) {
    for (const DType dtype : kFloatTypes) {
      const Array x = normal(random, dtype, {width});
      std::vector<double> sums = values_of(x);
      std::partial_sum(sums.begin(), sums.end(), sums.begin());
      CHECK_OK(closeness_fault(result_of(sum_of(x)).output("y"), {sums.back()}, 0, 2e-5));
      CHECK_OK(closeness_fault(result_of(sum_of(x, DType::f32, true)).output("y"),
                               {sums.back() / static_cast<double>(width)}, 0, 1e-6));
      if (dtype != DType::f32) continue;
      for (const bool sequential : {false, true}) {
        const Call call = described(call_of(CumsumArgs{.x = x, .sequential = sequential}));
        CHECK_OK(closeness_fault(result_of(call).output("y"), sums, 0, 1e-3));
      }
    }
  }
}

TEST_CASE("row_sum: which elements meet first depends on the length and the dtype") {
  // 2^24 + 1 rounds back to 2^24, so the 2 survives only if the ones meet each other first.
  const auto check = [](DType dtype, int64_t width, int64_t first, int64_t second, double kept) {
    const Array x = full(dtype, {width}, 0);
    set_value(x, 0, 0x1p24);
    set_value(x, first, 1);
    set_value(x, second, 1);
    CHECK_OK(golden_fault(sum_of(x), "y", full(DType::f32, {}, 0x1p24 + kept)));
  };
  check(DType::f32, 127, 1, 3, 2);
  check(DType::f32, 128, 1, 3, 0);
  check(DType::f32, 128, 4, 5, 2);
  check(DType::bf16, 128, 4, 5, 0);
  check(DType::f32, 130, 4, 129, 2);
}

TEST_CASE("cumsum: every addition is rounded, in a tree or in a row") {
  const Array x = array_of(DType::bf16, {4}, {256, 1, 1, 1});
  CHECK_OK(golden_fault(described(call_of(CumsumArgs{.x = x})), "y",
                        array_of(DType::bf16, {4}, {256, 256, 256, 258})));
  CHECK_OK(golden_fault(described(call_of(CumsumArgs{.x = x, .sequential = true})), "y",
                        full(DType::bf16, {4}, 256)));
}

TEST_CASE("sums: bad input") {
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array y = blank(DType::f16, {2, 3});
  CHECK_REFUSED((RowSumArgs{x, y}), {"row_sum: y: expected shape [2], got [2, 3]"});
  CHECK_REFUSED((RowSumArgs{x.select(0, 0).select(0, 0), y}),
                {"x: expected shape [..., D], got []"});
  CHECK_REFUSED((RowSumArgs{x, x.select(1, 0)}), {"y: expected no overlap with x"});
  CHECK_REFUSED((CumsumArgs{x, y}), {"cumsum: y: expected dtype f32, got f16"},
                Code::invalid_dtype);
}

}  // namespace
}  // namespace lastbit::test
