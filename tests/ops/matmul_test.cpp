#include <cmath>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

constexpr ProductOrder kOrders[] = {ProductOrder::gpu, ProductOrder::tf32, ProductOrder::portable};

Dims with_matrix(Dims batch, int64_t rows, int64_t columns) {
  batch.values[batch.rank++] = rows;
  batch.values[batch.rank++] = columns;
  return batch;
}

/// Values of any size, with runs of zeros, so that steps leave the kernels' usual range.
void scatter_exponents(Source& source, const Tensor& tensor) {
  const int64_t reach = -info_of(tensor.dtype).least_exponent();
  const int64_t centre = source.between(-reach, reach) / source.pick({1, 2});
  const int64_t spread = source.pick({0, 3, 30});
  const double zeros = source.pick({0.0, 0.5, 0.97});
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const auto exponent = static_cast<int>(centre + source.between(-spread, spread));
    set_value(tensor, i, source.chance(zeros) ? 0 : std::ldexp(value_at(tensor, i), exponent));
  }
}

Call generate(Source& source) {
  const DType dtype = source.dtype();
  Dims batch;
  batch.rank = source.large ? 0 : source.pick({0, 0, 1, 2, 4});
  for (int axis = 0; axis < batch.rank; ++axis)
    batch.values[axis] = source.length(4 / batch.rank + 1);
  int64_t rows = source.length(batch.rank > 0 ? 5 : 15);
  int64_t depth = source.length(50);
  int64_t columns = source.length(batch.rank > 0 ? 40 : 70);
  if (source.large) {
    const Dims sizes = source.pick<Dims>({{1, 4500, 130},
                                          {3, 300, 1100},
                                          {131, 290, 40},
                                          {270, 40, 150},
                                          {300, 1000, 2},
                                          {17, 2050, 64}});
    rows = sizes.values[0], depth = sizes.values[1], columns = sizes.values[2];
  }
  const Dims b_batch = source.chance(0.3) ? Dims{} : batch;
  MatmulArgs args{
      .a = source.values(dtype, with_matrix(batch, rows, depth)),
      .b = source.chance(0.5)
               ? source.values(dtype, with_matrix(b_batch, depth, columns))
               : source.values(dtype, with_matrix(b_batch, columns, depth)).transpose(-2, -1),
      .order = source.pick({kOrders[0], kOrders[0], kOrders[1], kOrders[2]})};
  const Dims shape = with_matrix(batch, rows, columns);
  if (source.chance(0.4)) args.bias = source.values(source.dtype(), {columns});
  if (source.chance(0.4)) args.accumulator = source.values(source.dtype(), shape);
  for (const Tensor& tensor : {args.a, args.b, args.accumulator}) {
    if (source.chance(0.3)) scatter_exponents(source, tensor);
  }
  if (b_batch.rank > 0 && source.chance(0.3)) args.b.strides[b_batch.rank - 1] = 0;
  args.y = Tensor::contiguous(nullptr, source.chance(0.7) ? DType::f32 : source.dtype(), shape);
  return call_of(args);
}
LASTBIT_SWEEP(matmul, generate, 500, 24);

Call make(const Tensor& a, const Tensor& b, ProductOrder order, const Tensor& accumulator = {}) {
  return call_of(MatmulArgs{.a = a,
                            .b = b,
                            .accumulator = accumulator,
                            .y = Tensor::contiguous(nullptr, DType::f32, {a.shape[0], b.shape[1]}),
                            .order = order});
}

/// One dot product, as every one of 32 columns.
void check_dot(DType dtype, const std::vector<double>& a, const std::vector<double>& b, double c,
               double expected, ProductOrder order = ProductOrder::tf32) {
  const Array row = array_of(dtype, {1, std::ssize(a)}, a);
  const Array column = array_of(dtype, {std::ssize(b)}, b);
  const Array start = full(DType::f32, {1, 32}, c);
  CHECK_OK(golden_fault(make(row, column.unsqueeze(1, 32), order, start), "y",
                        full(DType::f32, {1, 32}, expected)));
}

TEST_CASE("matmul: the tensor core cuts each term 25 bits below the largest, toward zero") {
  const std::vector<double> ones(5, 1);
  const auto after_one = [](double small) { return std::vector{1.0, small, small, small, small}; };
  check_dot(DType::bf16, after_one(0x1p-25), ones, 0, 1 + 0x1p-23);
  check_dot(DType::bf16, after_one(0x1p-26), ones, 0, 1);
  check_dot(DType::bf16, after_one(-0x1p-26), ones, 0, 1);
  check_dot(DType::bf16, {-0x1p-25}, {1}, 1, 1 - 0x1p-24);
  check_dot(DType::bf16, after_one(0x1p-25), ones, 0, 1, ProductOrder::portable);
}

TEST_CASE("matmul: a step's sum may need 33 bits") {
  const double most = 2 - 0x1p-7;
  for (const double sign : {1, -1}) {
    check_dot(DType::bf16, std::vector(16, sign * most), std::vector(16, most),
              sign * (2 - 0x1p-23), sign * (16 * most * most + 2 - 0x1p-17));
  }
}

TEST_CASE("matmul: the ends of the tensor core's range") {
  check_dot(DType::bf16, {0x1p64}, {-0x1p64}, 0, -HUGE_VAL);
  check_dot(DType::bf16, {0x1p100, 0x1p100}, {0x1p100, -0x1p100}, 0, 0);
  check_dot(DType::bf16, {0x1.8p-74}, {0x1p-75}, 0, 0x1p-149);
  check_dot(DType::bf16, {-0x1p-75}, {0x1p-75}, 0, 0);
  check_dot(DType::bf16, {0}, {1}, -0.0, 0);
  check_dot(DType::bf16, {0, 1}, {HUGE_VAL, 1}, 0, kStoredNan);
  check_dot(DType::bf16, {0x1p100, 1}, {0x1p100, -HUGE_VAL}, 0, -HUGE_VAL);
  // A subnormal counts as 2^-14 in f16, so a sum is cut at 2^-39 beside it.
  check_dot(DType::f16, {0x1p-24}, {1}, 0x1p-39, 0x1p-24 + 0x1p-39);
  check_dot(DType::f16, {0x1p-24}, {1}, 0x1p-40, 0x1p-24);
}

TEST_CASE("matmul: tf32 drops 13 bits of an operand, and the other orders keep them") {
  check_dot(DType::f32, {1 + 0x1.ffcp-10}, {1}, 0, 1 + 0x1p-10);
  check_dot(DType::f32, {1 + 0x1p-23}, {1}, 0, 1 + 0x1p-23, ProductOrder::gpu);
}

TEST_CASE("matmul: every order is near the float64 product") {
  Random random(1);
  constexpr int64_t kRows = 5, kDepth = 300, kColumns = 37;
  for (const DType dtype : kFloatTypes) {
    const Array a = normal(random, dtype, {kRows, kDepth});
    const Array b = normal(random, dtype, {kDepth, kColumns});
    const Array bias = normal(random, dtype, {kColumns});
    const Array start = normal(random, DType::f32, {kRows, kColumns});
    std::vector<double> expected = values_of(start);
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      expected[i] += value_at(bias, i % kColumns);
      for (int64_t k = 0; k < kDepth; ++k) {
        expected[i] += value_at(a, {i / kColumns, k}) * value_at(b, {k, i % kColumns});
      }
    }
    for (const ProductOrder order : kOrders) {
      Call call = make(a, b, order, start);
      call.at<MatmulArgs>().bias = bias;
      const bool is_tf32 = dtype == DType::f32 && order == ProductOrder::tf32;
      CHECK_OK(closeness_fault(result_of(call).output("y"), expected, 0, is_tf32 ? 0.06 : 1e-4));
    }
  }
}

TEST_CASE("matmul: a sum that is continued from an accumulator has the bits of one call") {
  Random random(2);
  for (const ProductOrder order : kOrders) {
    const Array a = normal(random, DType::bf16, {3, 100});
    const Array b = normal(random, DType::bf16, {100, 40});
    Sample head = result_of(make(a.slice(1, 0, 48), b.slice(0, 0, 48), order));
    CHECK_OK(golden_fault(make(a.slice(1, 48, 100), b.slice(0, 48, 100), order, head.output("y")),
                          "y", result_of(make(a, b, order)).output("y")));
  }
}

TEST_CASE("matmul: bad input") {
  using Args = MatmulArgs;
  const Array a = full(DType::f32, {2, 2, 3}, 1);
  const Array b = full(DType::f32, {3, 3, 4}, 1);
  const Array half = full(DType::f16, {3, 4}, 1);
  const Array y = blank(DType::f32, {2, 2, 4});
  const Tensor weight = b.select(0, 0);
  const Tensor row = a.select(0, 0).select(0, 0);
  CHECK_REFUSED((Args{.a = a, .b = b, .y = y}),
                {"matmul: b: expected shape [..., K, N] = [2, 3, 4], got [3, 3, 4]"});
  CHECK_REFUSED((Args{.a = a, .b = weight.slice(0, 0, 2), .y = y}), {"b: expected", "got [2, 4]"});
  CHECK_REFUSED((Args{.a = row, .b = weight, .y = y}), {"a: expected shape [..., M, K], got [3]"});
  CHECK_REFUSED((Args{.a = a, .b = half, .y = y}), {"b: expected dtype f32 like a, got f16"},
                Code::invalid_dtype);
  CHECK_REFUSED((Args{.a = a, .b = weight, .bias = row, .y = y}), {"bias: expected", "got [3]"});
  CHECK_REFUSED((Args{.a = a, .b = weight, .accumulator = a, .y = y}), {"accumulator: expected"});
  CHECK_REFUSED((Args{.a = a, .b = weight, .y = y.slice(2, 0, 3)}),
                {"y: expected shape [2, 2, 4]"});
  CHECK_REFUSED((Args{.a = a, .b = weight.slice(1, 0, 3), .y = a}),
                {"y: expected no overlap with a"});
}

}  // namespace
}  // namespace lastbit::test
