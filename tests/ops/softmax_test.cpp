#include <cmath>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call make(const Tensor& x, bool log, DType to = DType::f32) {
  return call_of(SoftmaxArgs{x, Tensor::contiguous(nullptr, to, x.dims()), log});
}

Call generate(Source& source) {
  const DType dtype = source.dtype();
  const bool is_stock = source.chance(0.4);
  Dims shape = source.rows_shape(1);
  if (is_stock && source.large && source.chance(0.7)) {
    shape =
        source.pick<Dims>({{33, 1027}, {13, 2049}, {3, 9216}, {3, 9224}, {3, 12257}, {3, 24512}});
  }
  const Tensor x = source.values(dtype, shape, source.pick({1.0F, 5.0F, 60.0F}));
  Call call = make(x, source.chance(0.4),
                   source.chance(0.5) ? dtype : source.pick({DType::f32, source.dtype()}));
  if (!is_stock) return call;
  auto& args = call.at<SoftmaxArgs>();
  args.order = SoftmaxOrder::stock;
  args.inner = source.chance(source.large ? 0.2 : 0.9) ? source.pick({2, 3, 17, 64, 65}) : 1;
  args.offset = source.pick({0, 0, 1, 4});
  return call;
}
LASTBIT_SWEEP(softmax, generate, 500, 50);

TEST_CASE("softmax: it and its logarithm are near the float64 ones") {
  Random random(1);
  for (const int64_t width : {1, 31, 1000}) {
    const Array x = normal(random, DType::f32, {width}, 3);
    std::vector<double> expected = values_of(x);
    double total = 0;
    for (const double value : expected) total += std::exp(value);
    for (double& value : expected) value -= std::log(total);
    CHECK_OK(closeness_fault(result_of(make(x, true)).output("y"), expected, 0, 3e-6));
    for (double& value : expected) value = std::exp(value);
    CHECK_OK(closeness_fault(result_of(make(x, false)).output("y"), expected, 3e-6, 0));
  }
}

TEST_CASE("softmax: masked elements at either end change no bit of the others") {
  Random random(2);
  const Array x = normal(random, DType::f32, {150}, 3);
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i < 7 || i >= 100) set_value(x, i, -HUGE_VAL);
  }
  CHECK_OK(golden_fault(make(x.slice(0, 7, 100), false), "y",
                        result_of(make(x, false)).output("y").slice(0, 7, 100)));
}

TEST_CASE("softmax: a row with a NaN, with plus infinity or with no finite value is all NaN") {
  const Array x = array_of(DType::f32, {3, 2}, {NAN, 1, HUGE_VAL, 1, -HUGE_VAL, -HUGE_VAL});
  for (const bool log : {false, true}) {
    CHECK_OK(golden_fault(make(x, log), "y", full(DType::f32, {3, 2}, kStoredNan)));
  }
}

TEST_CASE("softmax: bad input") {
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array y = blank(DType::f32, {3, 2});
  CHECK_REFUSED((SoftmaxArgs{x, y}), {"softmax: y: expected shape [2, 3], got [3, 2]"});
  CHECK_REFUSED((SoftmaxArgs{x.select(0, 0).select(0, 0), y}), {"x: expected shape [..., D]"});
  CHECK_REFUSED((SoftmaxArgs{.x = x, .y = x, .inner = 0}), {"inner: expected at least 1, got 0"});
}

}  // namespace
}  // namespace lastbit::test
