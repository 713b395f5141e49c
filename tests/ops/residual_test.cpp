#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call generate(Source& source) {
  const DType dtype = source.dtype();
  const Dims shape = {source.length(3), source.length(5), source.length(150)};
  return described(call_of(ResidualArgs{.branch = source.values(dtype, shape),
                                        .scale = source.values(source.dtype(), {shape.values[2]}),
                                        .residual = source.values(dtype, shape)}));
}
LASTBIT_SWEEP(residual, generate, 300, 10);

TEST_CASE("residual: bad input") {
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array y = blank(DType::f32, {2, 3});
  const ResidualArgs args{.branch = x, .scale = x, .residual = x, .y = y};
  CHECK_REFUSED(args, {"scale: expected shape [D] = [3], got [2, 3]"});
}

}  // namespace
}  // namespace lastbit::test
