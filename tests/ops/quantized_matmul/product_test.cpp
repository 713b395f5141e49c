// tests/python/test_quantized_matmul.py has the oracle that shares no decoder with the library.

#include <cmath>

#include "ops/quantized_matmul/calls.hpp"

namespace lastbit::test {
namespace {

/// Gives each run of 32 values a size of its own, from the subnormals to the largest numbers.
void scatter_blocks(Source& source, const Tensor& x) {
  const int64_t reach = 2 - info_of(x.dtype).least_exponent();
  int exponent = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i % 32 == 0) {
      exponent = static_cast<int>(source.pick<int64_t>({0, -999, source.between(-reach, reach)}));
    }
    set_value(x, i, std::ldexp(value_at(x, i), exponent));
  }
}

Tensor activations(Source& source, const Dims& rows, int64_t terms) {
  const Tensor x = source.values(source.dtype(), with_axis(rows, terms));
  if (source.chance(0.15)) scatter_blocks(source, x);
  return x;
}

Tensor output(Source& source, const Dims& shape) {
  return Tensor::contiguous(nullptr, source.chance(0.7) ? DType::f32 : source.dtype(), shape);
}

Call generate(Source& source) {
  const WeightFormat format = any_format(source);
  const WeightLayout layout = source.pick({WeightLayout::gguf, WeightLayout::packed_1});
  Dims rows;
  rows.rank = source.pick({0, 1, 1, 1, 1, 2, 4});
  for (int axis = 0; axis < rows.rank; ++axis) rows.values[axis] = source.length(14 / rows.rank);
  int64_t terms = source.length(block_terms(format) == 256 ? 520 : 130);
  int64_t columns = source.length(rows.rank > 1 ? 35 : 70);
  if (source.large) {
    const Dims sizes = source.pick<Dims>({{1, 17000, 35},
                                          {1, 2300, 270},
                                          {3, 4400, 50},
                                          {8, 1300, 83},
                                          {19, 2600, 17},
                                          {70, 300, 67},
                                          {330, 130, 33},
                                          {2, 32, 3001}});
    rows = {sizes.values[0]}, terms = sizes.values[1] + source.between(0, 99);
    columns = sizes.values[2];
  }
  terms = whole_terms(format, terms);
  QuantizedMatmulArgs args{.x = activations(source, rows, terms),
                           .weight = weights_of(source, format, layout, {columns}, terms),
                           .y = output(source, with_axis(rows, columns)),
                           .format = format,
                           .layout = layout};
  if (source.chance(0.4)) args.bias = source.values(source.dtype(), {columns});
  return call_of(args);
}
LASTBIT_SWEEP(quantized_matmul, generate, 500, 64);

Call generate_experts(Source& source) {
  const WeightFormat format = any_format(source);
  const WeightLayout layout = source.pick({WeightLayout::gguf, WeightLayout::packed_1});
  // Tokens, choices, terms, experts and columns.
  const Dims sizes = source.large ? source.pick<Dims>({{1, 4, 4500, 5, 35},
                                                       {90, 3, 200, 3, 35},
                                                       {20, 4, 300, 60, 33},
                                                       {40, 2, 600, 9, 17}})
                                  : Dims{source.length(7), source.length(3), source.length(300),
                                         source.between(1, 4), source.length(40)};
  const auto [tokens, choices, least_terms, experts, columns, unused] = sizes.values;
  const int64_t terms = whole_terms(format, least_terms);
  const int64_t in_use = source.chance(0.2) ? source.between(1, experts) : experts;
  return call_of(
      ExpertMatmulArgs{.x = activations(source, {tokens, source.chance(0.5) ? choices : 1}, terms),
                       .weight = weights_of(source, format, layout, {experts, columns}, terms),
                       .experts = source.keep(indices_below(source, {tokens, choices}, in_use)),
                       .y = output(source, {tokens, choices, columns}),
                       .format = format,
                       .layout = layout});
}
LASTBIT_SWEEP(expert_matmul, generate_experts, 300, 32);

/// Of a matrix `x`, in float32.
Call product(const Tensor& x, const Tensor& weight, WeightFormat format,
             WeightLayout layout = WeightLayout::gguf, const Tensor& bias = {}) {
  return call_of(QuantizedMatmulArgs{
      .x = x,
      .weight = weight,
      .bias = bias,
      .y = Tensor::contiguous(nullptr, DType::f32, {x.shape[0], weight.shape[0]}),
      .format = format,
      .layout = layout});
}

Array y_of(const Call& call) { return copy_of(result_of(call).output("y")); }

Array values_in(const Tensor& weight, WeightFormat format, int64_t terms) {
  return y_of(
      described(call_of(DequantizeArgs{.weight = weight, .format = format, .terms = terms})));
}

TEST_CASE("quantized_matmul: every format and layout, in each kernel, past its chunks of terms") {
  Random random(6);
  std::vector<Setting> settings = all_settings();
  std::erase_if(settings, [](const Setting& s) { return s.context.backend == Backend::scalar; });
  for (const WeightFormat format : weight_formats()) {
    for (const auto& [rows, terms] : {std::pair{1, 6400}, {3, 2304}, {25, 1024}}) {
      const Array x = normal(random, DType::f32, {rows, terms});
      const Array weight = drawn_weights(random, format, {35}, terms);
      for (const WeightLayout layout : kWeightLayouts) {
        const Array arranged = in_layout(weight, format, layout);
        CHECK_OK(agreement_fault(product(x, arranged, format, layout), random, settings));
      }
    }
  }
}

/// One row of Q8_0, whose block has these first levels and then zeros.
Array q8_0_row(uint16_t scale, std::vector<uint64_t> levels) {
  levels.insert(levels.begin(), {uint64_t{scale} & 0xFF, uint64_t{scale} >> 8});
  levels.resize(34);
  return array_of_bits(DType::u8, {1, 34}, levels);
}

TEST_CASE("quantized_matmul: activations round to nearest even, in steps of their largest / 127") {
  const auto check = [](std::vector<double> x, double expected) {
    x.resize(32);
    const Array row = array_of(DType::f32, {1, 32}, x);
    const Array weight = q8_0_row(0x3800, {0, 1, 10, 100, 0x80});  // Times 0.5; the last is -128.
    CHECK_OK(golden_fault(product(row, weight, WeightFormat::q8_0), "y",
                          full(DType::f32, {1, 1}, expected)));
  };
  check({127, 0.5, 1.5, 2.5}, 110);
  check({-254, 1.01, -0.99, 0, -254}, 1 + 127 * 128);
  check({}, 0);
  check({0x1p-121, 0x1p-121}, 0);
  check({INFINITY}, kStoredNan);
}

TEST_CASE("quantized_matmul: it is near the float64 product of the dequantised weights") {
  Random random(1);
  for (const WeightFormat format : weight_formats()) {
    INFO(std::string(name_of(format)));
    // Whole numbers that reach 127 in every run of 32 are not changed by their rounding.
    const Array x = blank(DType::f32, {3, 512});
    for (int64_t i = 0; i < x.size(); ++i) {
      set_value(x, i, i % 32 == 5 ? 127 : static_cast<double>(random.between(-127, 127)));
    }
    const Array weight = drawn_weights(random, format, {19}, 512);
    const Array bias = normal(random, DType::f32, {19}, 100);
    const Array values = values_in(weight, format, 512);
    std::vector<double> expected;
    for (int64_t i = 0; i < int64_t{3} * 19; ++i) {
      double sum = value_at(bias, i % 19);
      for (int64_t k = 0; k < 512; ++k)
        sum += value_at(x, {i / 19, k}) * value_at(values, {i % 19, k});
      expected.push_back(sum);
    }
    const Array y = y_of(product(x, weight, format, WeightLayout::gguf, bias));
    CHECK_OK(closeness_fault(y, expected, 0, 4e-3));
  }
}

TEST_CASE("quantized_matmul: a row has the same bits in any batch and in either layout") {
  Random random(2);
  for (const WeightFormat format : weight_formats()) {
    INFO(std::string(name_of(format)));
    const Array x = normal(random, DType::f32, {21, 256});
    const Array weight = drawn_weights(random, format, {35}, 256);
    const Array all = y_of(product(x, weight, format));
    for (const WeightLayout layout : kWeightLayouts) {
      const Array arranged = in_layout(weight, format, layout);
      for (const int64_t first : {0, 12, 17, 20}) {
        CHECK_OK(golden_fault(product(x.slice(0, first, 21), arranged, format, layout), "y",
                              all.slice(0, first, 21)));
      }
    }
  }
}

TEST_CASE("quantized_matmul: a float format has the bits of matmul's chain") {
  Random random(3);
  for (const WeightFormat format : {WeightFormat::f32, WeightFormat::f16, WeightFormat::bf16}) {
    const Array x = normal(random, DType::f32, {5, 77});
    const Array weight = drawn_weights(random, format, {19}, 77);
    const Array values = values_in(weight, format, 77);
    const Array expected = y_of(described(
        call_of(MatmulArgs{.a = x, .b = values.transpose(0, 1), .order = ProductOrder::portable})));
    CHECK_OK(golden_fault(product(x, weight, format), "y", expected));
  }
}

TEST_CASE("quantized_matmul: bf16 by bf16 keeps subnormal sums, which some instructions flush") {
  Random random(5);
  for (const auto& [x_size, weight_size] : {std::pair{0x1p-56, 0x1p-56},
                                            {0x1p-100, 0x1p-30},
                                            {0x1p-30, 0x1p-100},
                                            {0x1p-64, 0x1p-64}}) {
    const Array x = uniform(random, DType::bf16, {7, 301}, x_size, 2 * x_size);
    const Array values = uniform(random, DType::bf16, {70, 301}, weight_size, 2 * weight_size);
    // Ordinary weights come first, in the columns and in the terms; those terms add nothing.
    for (int64_t i = 0; i < values.size(); ++i) {
      const double sign = random.chance(0.5) ? 1 : -1;
      set_value(values, i, i / 301 < 32 || i % 301 < 200 ? sign : sign * value_at(values, i));
    }
    for (int64_t i = 0; i < x.size(); ++i) {
      if (i % 301 < 200) set_value(x, i, 0);
    }
    const Array y = blank(DType::f32, {7, 70});
    const Tensor weight = Tensor::contiguous(values.data, DType::u8, {70, 602});
    CHECK_OK(agreement_fault(call_of(QuantizedMatmulArgs{
                                 .x = x, .weight = weight, .y = y, .format = WeightFormat::bf16}),
                             random));
  }
}

TEST_CASE("quantized_matmul: a NaN stays in its own row") {
  Random random(4);
  for (const WeightFormat format : weight_formats()) {
    INFO(std::string(name_of(format)));
    const Array x = normal(random, DType::f32, {9, 256});
    const Array weight = drawn_weights(random, format, {17}, 256);
    const Array expected = y_of(product(x, weight, format));
    set_value(x, 3 * 256 + 200, NAN);
    copy_bits(full(DType::f32, {17}, kStoredNan), expected.select(0, 3));
    for (const WeightLayout layout : kWeightLayouts) {
      CHECK_OK(golden_fault(product(x, in_layout(weight, format, layout), format, layout), "y",
                            expected));
    }
  }
}

TEST_CASE("expert_matmul: each row is the plain product with its expert's weights") {
  Random random(5);
  for (const WeightFormat format : weight_formats()) {
    INFO(std::string(name_of(format)));
    const Array x = normal(random, DType::f32, {3, random.pick({1, 2}), 256});
    const Array weight = drawn_weights(random, format, {4, 17}, 256);
    const Array experts = indices_below(random, {3, 2}, 4);
    const Array expected = blank(DType::f32, {3, 2, 17});
    for (int64_t i = 0; i < experts.size(); ++i) {
      const Tensor row = x.select(0, i / 2).select(0, i % x.shape[1]).unsqueeze(0);
      const Tensor own = weight.select(0, static_cast<int64_t>(bits_at(experts, i)));
      copy_bits(y_of(product(row, own, format)), expected.select(0, i / 2).select(0, i % 2));
    }
    const ExpertMatmulArgs args{.x = x, .weight = weight, .experts = experts, .format = format};
    CHECK_OK(golden_fault(described(call_of(args)), "y", expected));
  }
}

TEST_CASE("quantized_matmul: bad input") {
  const Array x = full(DType::f32, {2, 64}, 1);
  const Array weight = full(DType::u8, {5, 36}, 1);
  const Array y = blank(DType::f32, {2, 5});
  const auto with = [&](const Tensor& rows, const Tensor& bytes,
                        WeightFormat format = WeightFormat::q4_0) {
    return QuantizedMatmulArgs{.x = rows, .weight = bytes, .y = y, .format = format};
  };
  CHECK_REFUSED(with(x, weight.slice(1, 0, 35)), {"weight: expected", "36", "35"});
  CHECK_REFUSED(with(x, weight.slice(1, 0, 18)), {"weight: expected", "36", "18"});
  CHECK_REFUSED(with(x, weight, WeightFormat::q8_0), {"weight: expected", "68", "36"});
  CHECK_REFUSED(with(x, weight.slice(0, 0, 4)), {"y: expected", "[2, 4]"});
  CHECK_REFUSED(with(x, weight.select(0, 0)), {"weight: expected", "[N, S]"});
  CHECK_REFUSED(with(x.slice(1, 0, 48), weight), {"x: expected", "32", "48"});
  CHECK_REFUSED(with(x, weight, WeightFormat::q4_k), {"x: expected", "256", "64"});
  CHECK_REFUSED(with(x, x), {"weight: expected", "u8", "got f32"}, Code::invalid_dtype);
}

TEST_CASE("expert_matmul: bad input") {
  const Array x = full(DType::f32, {2, 1, 64}, 1);
  const Array weight = full(DType::u8, {3, 5, 36}, 1);
  const Array y = blank(DType::f32, {2, 2, 5});
  const Array valid = array_of(DType::i32, {2, 2}, {0, 1, 2, 2});
  const auto with = [&](const Tensor& bytes, const Tensor& experts) {
    return ExpertMatmulArgs{
        .x = x, .weight = bytes, .experts = experts, .y = y, .format = WeightFormat::q4_0};
  };
  CHECK_REFUSED(with(weight, array_of(DType::i32, {2, 2}, {0, 1, 2, 3})),
                {"experts: expected", "got 3"});
  CHECK_REFUSED(with(weight, array_of(DType::i64, {2, 2}, {0, -1, 2, 0})),
                {"experts: expected", "got -1"});
  CHECK_REFUSED(with(weight.slice(0, 0, 0), valid), {"experts: expected"});
  CHECK_REFUSED(with(weight, valid.slice(0, 0, 1)), {"experts: expected", "[1, 2]"});
  CHECK_REFUSED(with(weight.slice(2, 0, 34), valid), {"weight: expected", "36", "34"});
}

}  // namespace
}  // namespace lastbit::test
