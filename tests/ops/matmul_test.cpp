#include <cmath>

#include "lastbit/names.hpp"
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

/// A card that takes the operands, and now and then promotion and scales.
void draw_summation(Source& source, MatmulArgs& args) {
  const bool is_fp8 = kFp8Floats.has(args.a.dtype);
  args.card = source.pick({Card::h100, Card::h100, Card::l40s, is_fp8 ? Card::b200 : Card::a100,
                           args.a.dtype == DType::f16 ? Card::v100 : Card::b200});
  args.widen = is_fp8 && args.card == Card::h100 && args.order != ProductOrder::portable &&
               source.chance(0.3);
  const bool has_parts = !is_fp8 || args.card != Card::b200;
  if (source.chance(is_fp8 ? 0.5 : 0.15)) {
    args.scaling = static_cast<Scaling>(source.between(1, has_parts ? 4 : 2));
  }
  const bool by_blocks = args.scaling >= Scaling::block;
  if (has_parts && source.chance(0.3))
    args.promote = by_blocks ? 128 : source.pick({32, 96, 128, 2048});
  if (args.scaling == Scaling::none) return;
  const bool is_one = args.scaling == Scaling::tensor;
  const int64_t blocks = by_blocks ? (args.a.width() + 127) / 128 : 1;
  const int64_t columns =
      args.scaling == Scaling::block ? (args.b.width() + 127) / 128 : args.b.width();
  args.a_scale = source.values(DType::f32, {is_one ? 1 : args.a.shape[args.a.rank - 2], blocks});
  args.b_scale = source.values(DType::f32, {blocks, is_one ? 1 : columns});
  args.accumulator = {};
}

Call generate(Source& source) {
  const auto fp8 = [&] { return source.pick({DType::e4m3, DType::e5m2}); };
  const DType dtype = source.chance(0.3) ? fp8() : source.dtype();
  const DType b_dtype = kFp8Floats.has(dtype) ? fp8() : dtype;
  Dims batch;
  batch.rank = source.large ? 0 : source.pick({0, 0, 1, 2, 4});
  for (int axis = 0; axis < batch.rank; ++axis)
    batch.values[axis] = source.length(4 / batch.rank + 1);
  int64_t rows = source.length(batch.rank > 0 ? 5 : 15);
  int64_t depth = source.length(batch.rank == 0 && source.chance(0.2) ? 300 : 50);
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
               ? source.values(b_dtype, with_matrix(b_batch, depth, columns))
               : source.values(b_dtype, with_matrix(b_batch, columns, depth)).transpose(-2, -1),
      .order = source.pick({kOrders[0], kOrders[0], kOrders[1], kOrders[2]})};
  const Dims shape = with_matrix(batch, rows, columns);
  if (source.chance(0.4)) args.bias = source.values(source.dtype(), {columns});
  if (source.chance(0.4)) args.accumulator = source.values(source.dtype(), shape);
  for (const Tensor& tensor : {args.a, args.b, args.accumulator}) {
    if (source.chance(0.3)) scatter_exponents(source, tensor);
  }
  if (b_batch.rank > 0 && source.chance(0.3)) args.b.strides[b_batch.rank - 1] = 0;
  args.y = Tensor::contiguous(
      nullptr, source.chance(0.7) ? DType::f32 : source.pick({source.dtype(), fp8()}), shape);
  if (kFp8Floats.has(dtype) || source.chance(0.6)) draw_summation(source, args);
  return call_of(args);
}
LASTBIT_SWEEP(matmul, generate, 900, 40);

Call make(const Tensor& a, const Tensor& b, ProductOrder order, const Tensor& accumulator = {}) {
  return call_of(MatmulArgs{.a = a,
                            .b = b,
                            .accumulator = accumulator,
                            .y = Tensor::contiguous(nullptr, DType::f32, {a.shape[0], b.shape[1]}),
                            .order = order});
}

/// One dot product, as every one of 32 columns.
void check_dot(DType dtype, const std::vector<double>& a, const std::vector<double>& b, double c,
               double expected, ProductOrder order = ProductOrder::tf32, Card card = Card::h100) {
  const Array row = array_of(dtype, {1, std::ssize(a)}, a);
  const Array column = array_of(dtype, {std::ssize(b)}, b);
  const Array start = full(DType::f32, {1, 32}, c);
  Call call = make(row, column.unsqueeze(1, 32), order, start);
  call.at<MatmulArgs>().card = card;
  CHECK_OK(golden_fault(call, "y", full(DType::f32, {1, 32}, expected)));
}

struct Unit {
  Card card;
  DType dtype;
  size_t terms;
  int kept_bits;
};
constexpr Unit kUnits[] = {
    {Card::v100, DType::f16, 4, 23},   {Card::a100, DType::f16, 8, 24},
    {Card::a100, DType::bf16, 8, 24},  {Card::a100, DType::f32, 4, 24},
    {Card::l40s, DType::bf16, 8, 24},  {Card::l40s, DType::f32, 4, 24},
    {Card::l40s, DType::e4m3, 16, 13}, {Card::l40s, DType::e5m2, 16, 13},
    {Card::h100, DType::e4m3, 32, 13}, {Card::h100, DType::e5m2, 32, 13},
    {Card::b200, DType::f16, 16, 25},  {Card::b200, DType::f32, 8, 25},
};

TEST_CASE("matmul: each card's step has its own length and keeps its own bits") {
  for (const Unit& unit : kUnits) {
    INFO(name_of(unit.card), " in ", name_of(unit.dtype));
    // 2^16 cancels, and cuts what shares its step. The small product stands at `place`.
    const auto check = [&](size_t place, int exponent, bool is_kept) {
      std::vector<double> a(place + 1);
      std::vector<double> b(place + 1);
      a[0] = b[0] = a[1] = 256, b[1] = -256;
      a[place] = std::ldexp(1, exponent / 2), b[place] = std::ldexp(1, exponent - exponent / 2);
      check_dot(unit.dtype, a, b, 0, is_kept ? std::ldexp(1, exponent) : 0, ProductOrder::tf32,
                unit.card);
    };
    check(unit.terms - 1, 16 - unit.kept_bits, true);
    check(unit.terms - 1, 15 - unit.kept_bits, false);
    check(unit.terms, 15 - unit.kept_bits, true);
  }
}

TEST_CASE("matmul: no card's step overflows on the largest significands") {
  for (const Unit& unit : kUnits) {
    INFO(name_of(unit.card), " in ", name_of(unit.dtype));
    const double most = 2 - std::ldexp(1, -std::min(info_of(unit.dtype).fraction_bits, 7));
    const double sum = static_cast<double>(unit.terms) * most * most + 1.5;
    for (const double sign : {1, -1}) {
      check_dot(unit.dtype, std::vector(unit.terms, sign * most), std::vector(unit.terms, most),
                sign * 1.5, sign * sum, ProductOrder::tf32, unit.card);
    }
  }
}

TEST_CASE("matmul: fp8 sums have 14 bits, except on the B200, which adds the old sum last") {
  for (const double term : {0, 1}) {
    const double start = 1 + 0x1.8p-13;
    check_dot(DType::e4m3, {term}, {1}, start, term + (term == 0 ? 1 + 0x1p-13 : 1));
    check_dot(DType::e4m3, {term}, {1}, start, term + start, ProductOrder::gpu, Card::b200);
  }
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

TEST_CASE("matmul: an order that does not exist is refused, with those that do") {
  using Args = MatmulArgs;
  const Array wide = full(DType::f32, {2, 2}, 1);
  const Array brain = full(DType::bf16, {2, 2}, 1);
  const Array fp8 = full(DType::e4m3, {2, 2}, 1);
  const Array y = blank(DType::f32, {2, 2});
  CHECK_REFUSED(
      (Args{.a = brain, .b = brain, .y = y, .card = Card::v100}),
      {"card: expected one whose tensor core takes bf16 (h100, a100, l40s, b200), got v100"});
  CHECK_REFUSED(
      (Args{.a = wide, .b = wide, .y = y, .order = ProductOrder::tf32, .card = Card::v100}),
      {"takes tf32 (h100, a100, l40s, b200)"});
  CHECK_REFUSED((Args{.a = fp8, .b = fp8, .y = y, .card = Card::a100}),
                {"takes e4m3 (h100, l40s, b200), got a100"});
  CHECK_REFUSED((Args{.a = fp8, .b = fp8, .y = y, .card = Card::b200, .promote = 128}),
                {"card: expected h100 or l40s for fp8 with promotion"});
  CHECK_REFUSED((Args{.a = fp8, .b = fp8, .y = y, .promote = 48}),
                {"promote: expected 0 or a positive multiple of 32, got 48"});
  CHECK_REFUSED((Args{.a = brain, .b = brain, .y = y, .widen = true}),
                {"a: expected e4m3 or e5m2, since widen is set, got bf16"});
  CHECK_REFUSED((Args{.a = fp8, .b = fp8, .y = y, .card = Card::l40s, .widen = true}),
                {"card: expected h100, since widen is set"});
  CHECK_REFUSED((Args{.a = fp8, .b = brain, .y = y}), {"b: expected dtype e4m3 like a, got bf16"},
                Code::invalid_dtype);
}

TEST_CASE("matmul: scales must fit their scaling") {
  const Array a = full(DType::e4m3, {2, 200}, 1);
  const Array b = full(DType::e5m2, {200, 130}, 1);
  const Array scales = full(DType::f32, {2, 2}, 1);
  const Array y = blank(DType::f32, {2, 130});
  MatmulArgs args{.a = a, .b = b, .y = y, .scaling = Scaling::block};
  CHECK_REFUSED(args, {"a_scale: expected a tensor, since scaling is set, got none"});
  args.a_scale = args.b_scale = scales;
  CHECK_OK(golden_fault(call_of(args), "y", full(DType::f32, {2, 130}, 200)));
  args.promote = 64;
  CHECK_REFUSED(args, {"promote: expected 0 or the length of a scale's block, 128, got 64"});
  args.promote = 0;
  args.scaling = Scaling::strip;
  CHECK_REFUSED(args, {"b_scale: expected shape [K / 128, N] = [2, 130], got [2, 2]"});
  args.scaling = Scaling::row;
  CHECK_REFUSED(args, {"a_scale: expected shape [M, 1] = [2, 1], got [2, 2]"});
  args.scaling = Scaling::none;
  CHECK_REFUSED(args, {"scaling: expected tensor, row, block or strip"});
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
