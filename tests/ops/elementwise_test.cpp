#include "lastbit/names.hpp"
#include "support/exhaustive.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call make(Function function, const Tensor& x, const Tensor& divisor, DType to) {
  return call_of(ElementwiseArgs{.x = x,
                                 .divisor = function == Function::div_full ? divisor : Tensor{},
                                 .y = Tensor::contiguous(nullptr, to, x.dims()),
                                 .function = function});
}

Call generate(Source& source) {
  const auto function = static_cast<Function>(source.between(0, std::ssize(names(Function{})) - 1));
  const DType dtype = source.dtype();
  const Dims shape = source.rows_shape(0);
  const Tensor x = source.values(dtype, shape, source.pick({1.0F, 4.0F, 60.0F, 1e5F}));
  const Tensor divisor = source.values(dtype, shape);
  return make(function, x, divisor, source.chance(0.6) ? dtype : source.dtype());
}
LASTBIT_SWEEP(elementwise, generate, 500, 20);

TEST_CASE("elementwise: every function on every 16-bit input") {
  for (const DType dtype : kHalfTypes) {
    const Array divisor = full(dtype, every_pattern(dtype).dims(), 3);
    for (size_t index = 0; index < names(Function{}).size(); ++index) {
      for (const DType to : {dtype, DType::f32}) {
        CHECK_OK(every_pattern_fault(dtype, [&](const Tensor& x) {
          return make(static_cast<Function>(index), x, divisor, to);
        }));
      }
    }
    const Array dividend = full(dtype, divisor.dims(), -7);
    CHECK_OK(every_pattern_fault(
        dtype, [&](const Tensor& x) { return make(Function::div_full, dividend, x, dtype); }));
  }
}

TEST_CASE("elementwise: the CUDA flavours of SiLU differ at no bf16 input and at two in f16") {
  for (const DType dtype : kHalfTypes) {
    const Array x = every_pattern(dtype);
    const auto fast = bits_of(result_of(make(Function::silu_fast, x, {}, dtype)).output("y"));
    const auto precise = bits_of(result_of(make(Function::silu_precise, x, {}, dtype)).output("y"));
    int differences = 0;
    for (size_t i = 0; i < fast.size(); ++i) differences += fast[i] != precise[i] ? 1 : 0;
    CHECK(differences == (dtype == DType::f16 ? 2 : 0));
  }
}

TEST_CASE("elementwise: bf16 is rounded, not truncated") {
  const Array x = array_of_bits(DType::f32, {3}, {0x3F808001, 0x3F808000, 0x3F818000});
  CHECK_OK(golden_fault(make(Function::identity, x, {}, DType::bf16), "y",
                        array_of_bits(DType::bf16, {3}, {0x3F81, 0x3F80, 0x3F82})));
}

TEST_CASE("elementwise: narrowing agrees at, below and above every tie") {
  Random random(1);
  for (const DType dtype : kHalfTypes) {
    const Sample widened =
        result_of(make(Function::identity, every_pattern(dtype), {}, DType::f32));
    const std::vector<double> values = values_of(widened.call.at<ElementwiseArgs>().y);
    const Array x = blank(DType::f32, {3 * (std::ssize(values) - 1)});
    for (int64_t i = 0; i < x.size(); ++i) {
      set_value(x, i, (values[i / 3] + values[i / 3 + 1]) / 2);
      set_bits(x, i, bits_at(x, i) + i % 3 - 1);
    }
    CHECK_OK(agreement_fault(make(Function::identity, x, {}, dtype), random, backend_settings()));
  }
}

TEST_CASE("elementwise: every NaN is stored as the GPU's") {
  const Array x = array_of_bits(DType::f32, {3}, {0x7FC00000, 0xFFC00001, 0x7F800001});
  for (size_t index = 0; index < names(Function{}).size(); ++index) {
    for (const DType to : kFloatTypes) {
      const uint64_t nan = (uint64_t{1} << (8 * size_of(to) - 1)) - 1;
      CHECK_OK(golden_fault(make(static_cast<Function>(index), x, x, to), "y",
                            array_of_bits(to, {3}, {nan, nan, nan})));
    }
  }
}

TEST_CASE("elementwise: bad input") {
  using Args = ElementwiseArgs;
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array half = full(DType::f16, {2, 3}, 1);
  const Array y = blank(DType::f32, {2, 3});
  constexpr Function kDivide = Function::div_full;
  CHECK_REFUSED((Args{.x = x, .y = y, .function = kDivide}), {"divisor: expected", "got none"});
  CHECK_REFUSED((Args{.x = x, .divisor = x, .y = y}), {"divisor: expected", "got a tensor"});
  CHECK_REFUSED((Args{.x = x, .divisor = x.select(0, 0), .y = y, .function = kDivide}),
                {"divisor: expected shape [2, 3], got [3]"});
  CHECK_REFUSED((Args{.x = x, .divisor = half, .y = y, .function = kDivide}),
                {"divisor: expected dtype f32 like x, got f16"}, Code::invalid_dtype);
  const Tensor narrower = Tensor::contiguous(x.data, DType::bf16, {2, 3});
  CHECK_REFUSED((Args{.x = x, .y = narrower}), {"y: expected no overlap with x"});
}

}  // namespace
}  // namespace lastbit::test
