#include <cmath>
#include <complex>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call generate(Source& source) {
  const int64_t batch = source.length(3);
  const int64_t tokens = source.length(source.large ? 70 : 5);
  const int64_t width =
      source.large || source.chance(0.3) ? source.pick({16, 64, 128, 192, 81}) : source.length(140);
  const int64_t heads = source.length(source.large ? 6 : 2) * source.pick({1, 4});
  RopeArgs args{.x = source.values(source.dtype(), {batch, tokens, heads, width}),
                .interleaved = source.chance(0.5),
                .full_width = source.chance(0.5),
                .round_products = source.chance(0.5)};
  const int64_t pairs =
      source.pick({width / 2, width / 2, width / 8, source.between(0, width / 2)});
  const bool has_positions = source.chance(0.4);
  const Dims table = {source.chance(0.5) ? 1 : batch,
                      has_positions ? source.between(1, 9) : tokens + source.between(0, 2),
                      args.full_width ? 2 * pairs : pairs};
  args.cos = source.values(source.chance(0.5) ? args.x.dtype : source.dtype(), table);
  args.sin = source.values(args.cos.dtype, table);
  if (has_positions) {
    std::vector<double> rows(batch * tokens);
    for (double& row : rows) row = static_cast<double>(source.between(0, table.values[1] - 1));
    args.positions = source.keep(array_of(source.index_dtype(), {batch, tokens}, rows));
  }
  return described(call_of(args));
}
LASTBIT_SWEEP(rope, generate, 500, 24);

TEST_CASE("rope: each pair is multiplied by e^(i angle) of its position") {
  constexpr int64_t kPairs = 19;
  Random random(1);
  const Array x = normal(random, DType::f32, {1, 2, 1, 41});
  const Array angles = uniform(random, DType::f32, {1, 4, kPairs}, -3, 3);
  const Array positions = array_of(DType::i64, {1, 2}, {3, 1});
  const Array cos = blank(DType::f32, angles.dims());
  const Array sin = blank(DType::f32, angles.dims());
  for (int64_t i = 0; i < angles.size(); ++i) {
    set_value(cos, i, std::cos(value_at(angles, i)));
    set_value(sin, i, std::sin(value_at(angles, i)));
  }
  for (const bool interleaved : {false, true}) {
    std::vector<double> y = values_of(x);
    for (int64_t i = 0; i < 2 * kPairs; ++i) {
      const int64_t token = i / kPairs;
      double& real = y[token * x.width() + i % kPairs * (interleaved ? 2 : 1)];
      double& imaginary = (&real)[interleaved ? 1 : kPairs];
      const auto turned = std::complex(real, imaginary) *
                          std::polar(1.0, value_at(angles, {0, token == 0 ? 3 : 1, i % kPairs}));
      real = turned.real();
      imaginary = turned.imag();
    }
    const RopeArgs args{x, cos, sin, positions, {}, interleaved};
    CHECK_OK(closeness_fault(result_of(described(call_of(args))).output("y"), y, 0, 1e-6));
  }
}

TEST_CASE("rope: it computes in float32, unless it is to round the products") {
  const Array x = array_of(DType::f16, {1, 1, 1, 2}, {1001, 1000});
  const Array table = full(DType::f32, {1, 1, 1}, std::sqrt(0.5));
  RopeArgs args{.x = x, .cos = table, .sin = table};
  CHECK_OK(golden_fault(described(call_of(args)), "y", array_of(x.dtype, x.dims(), {0.707, 1415})));
  args.round_products = true;
  CHECK_OK(golden_fault(described(call_of(args)), "y", array_of(x.dtype, x.dims(), {1, 1415})));
}

TEST_CASE("rope: a quarter turn of neighbours, and of a part after a weighted norm") {
  const Array x = array_of(DType::bf16, {1, 1, 1, 4}, {1, 2, 3, 4});
  const Array cos = full(DType::f32, {1, 1, 2}, 0);
  const Array sin = full(DType::f32, {1, 1, 2}, 1);
  CHECK_OK(golden_fault(
      described(call_of(RopeArgs{.x = x, .cos = cos, .sin = sin, .interleaved = true})), "y",
      array_of(x.dtype, x.dims(), {-2, 1, -4, 3})));
  const Array twos = full(x.dtype, x.dims(), 2);
  const Array weight = array_of(x.dtype, {4}, {1, 2, 3, 4});
  Sample normed = result_of(described(call_of(FusedRmsNormArgs{.x = twos, .weight = weight})));
  const RopeArgs part{.x = normed.output("y"), .cos = cos, .sin = sin, .full_width = true};
  CHECK_OK(golden_fault(described(call_of(part)), "y", array_of(x.dtype, x.dims(), {-2, 1, 3, 4})));
}

TEST_CASE("rope: bad input") {
  const Array x = full(DType::f32, {1, 2, 1, 4}, 1);
  const Array y = blank(DType::f32, x.dims());
  const Array table = full(DType::f32, {1, 2, 4}, 1);
  const Tensor half = table.slice(2, 0, 2);
  const Tensor odd = table.slice(2, 0, 3);
  const Tensor one_row = half.slice(1, 0, 1);
  CHECK_REFUSED((RopeArgs{x, table, table, {}, y}), {"cos: expected full_width, or", "2, got 4"});
  CHECK_REFUSED((RopeArgs{x, odd, odd, {}, y, false, true}), {"cos: expected an even", "got 3"});
  CHECK_REFUSED((RopeArgs{x, one_row, one_row, {}, y}),
                {"cos: expected a number of rows", "got 1"});
  CHECK_REFUSED((RopeArgs{x, half, one_row, {}, y}), {"sin: expected shape"});
  for (const double row : {-1, 2}) {
    const Array positions = array_of(DType::i32, {1, 2}, {0, row});
    CHECK_REFUSED((RopeArgs{x, half, half, positions, y}),
                  {"positions: expected 0 to 1", "index 1"});
  }
}

}  // namespace
}  // namespace lastbit::test
