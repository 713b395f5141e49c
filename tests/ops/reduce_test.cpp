#include <cmath>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Tensor per_row(const Tensor& x, DType dtype = DType::f32) {
  return Tensor::contiguous(nullptr, dtype, {x.shape, x.rank - 1});
}

/// Large ones have warps and blocks, along the rows or across them.
Tensor draw_rows(Source& source) {
  const DType dtype = source.dtype();
  if (!source.large && source.chance(0.6)) return source.values(dtype, source.rows_shape(1));
  const Dims shape =
      source.large ? source.pick<Dims>(
                         {{1, 270001}, {2, 131073}, {3, 70000}, {16, 8200}, {40, 4100}, {700, 260}})
                   : Dims{source.length(70), source.length(source.pick({70, 300}))};
  if (source.chance(0.5)) return source.values(dtype, shape);
  return source.values(dtype, {shape.values[1], shape.values[0]}).transpose(0, 1);
}

Call generate(Source& source) {
  ReduceArgs args{.x = draw_rows(source),
                  .statistic = static_cast<Statistic>(source.between(0, 5)),
                  .order = source.chance(0.4) ? ReduceOrder::stock
                                              : static_cast<ReduceOrder>(source.between(0, 5)),
                  .correction = source.pick({1.0, 0.0, 2.5}),
                  .offset = source.pick({0, 0, 1, 6, -3})};
  if (source.chance(0.3)) args.rows = args.x.rows() * source.pick({2, 9, 1000});
  if (source.chance(0.3)) args.pitch = source.between(0, 9);
  args.y = per_row(args.x, source.chance(0.8) ? DType::f32 : source.dtype());
  if (args.statistic >= Statistic::var && source.chance(0.5))
    args.mean = per_row(args.x, source.dtype());
  return call_of(args);
}
LASTBIT_SWEEP(reduce, generate, 500, 40);

TEST_CASE("reduce: every statistic is near the float64 one, in every order") {
  Random random(1);
  for (const int64_t width : {2, 50, 1031, 140000}) {
    const Array x = uniform(random, DType::f32, {width}, -1, 3);
    const auto total = [&](const auto& term) {
      double sum = 0;
      for (const double value : values_of(x)) sum += term(value);
      return sum;
    };
    const double sum = total([](double v) { return v; });
    const double mean = sum / static_cast<double>(width);
    const double variance =
        total([&](double v) { return (v - mean) * (v - mean); }) / static_cast<double>(width - 1);
    const double expected[] = {sum,
                               mean,
                               total([](double v) { return std::abs(v); }),
                               std::sqrt(total([](double v) { return v * v; })),
                               variance,
                               std::sqrt(variance)};
    for (int i = 0; i < 36; ++i) {
      const ReduceArgs args{.x = x,
                            .y = per_row(x),
                            .statistic = static_cast<Statistic>(i % 6),
                            .order = static_cast<ReduceOrder>(i / 6),
                            .offset = 1};
      CHECK_OK(closeness_fault(result_of(call_of(args)).output("y"), {expected[i % 6]}, 2e-6, 0));
    }
  }
}

TEST_CASE("reduce: up to 8160 elements, the fixed order is that of row_sum") {
  Random random(2);
  for (const DType dtype : kFloatTypes) {
    for (const int64_t width : {3, 31, 127, 128, 135, 300, 8160}) {
      const Array x = normal(random, dtype, {3, width});
      CHECK_OK(
          golden_fault(call_of(ReduceArgs{.x = x, .y = per_row(x), .statistic = Statistic::mean}),
                       "y", result_of(call_of(RowSumArgs{x, per_row(x), true})).output("y")));
    }
  }
}

TEST_CASE("reduce: a slice that names the whole call's rows has its bits") {
  Random random(3);
  const Array x = normal(random, DType::f32, {9, 4099});
  const Tensor part = x.slice(0, 3, 6);
  Sample whole =
      result_of(call_of(ReduceArgs{.x = x, .y = per_row(x), .order = ReduceOrder::stock}));
  ReduceArgs args{
      .x = part, .y = per_row(part), .order = ReduceOrder::stock, .offset = int64_t{3} * 4099};
  CHECK(bits_of(result_of(call_of(args)).output("y")) != bits_of(whole.output("y").slice(0, 3, 6)));
  args.rows = 9;
  CHECK_OK(golden_fault(call_of(args), "y", whole.output("y").slice(0, 3, 6)));
}

TEST_CASE("reduce: a row without elements") {
  const Array x = blank(DType::f32, {0});
  for (const Statistic statistic :
       {Statistic::sum, Statistic::norm2, Statistic::mean, Statistic::var}) {
    const bool divides = statistic == Statistic::mean || statistic == Statistic::var;
    CHECK_OK(golden_fault(call_of(ReduceArgs{.x = x, .y = per_row(x), .statistic = statistic}), "y",
                          full(DType::f32, {}, divides ? kStoredNan : 0)));
  }
}

TEST_CASE("reduce: bad input") {
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array y = blank(DType::f32, {2});
  const Array mean = blank(DType::f32, {2});
  CHECK_REFUSED((ReduceArgs{.x = x, .y = y, .mean = mean}),
                {"reduce: statistic: expected var or std, since mean is wanted, got sum"});
  CHECK_REFUSED((ReduceArgs{.x = x, .y = y, .correction = NAN}), {"correction: expected a number"});
  CHECK_REFUSED((ReduceArgs{.x = x, .y = y, .rows = 1}),
                {"rows: expected at least those of x, 2, got 1"});
  CHECK_REFUSED((ReduceArgs{.x = x, .y = y, .rows = INT64_MAX}), {"rows: expected at most"});
}

}  // namespace
}  // namespace lastbit::test
