#include <cmath>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call generate(Source& source) {
  const DType dtype = source.dtype();
  const int64_t groups = source.length(source.large ? 3 : 4);
  const int64_t channels = source.length(source.large ? 40 : 12);
  const int64_t positions = source.chance(0.2) ? 1 : source.length(source.large ? 2500 : 90);
  const auto parameter = [&] {
    if (source.chance(0.3)) return Tensor{};
    return source.values(source.chance(0.7) ? dtype : source.dtype(), {groups, channels});
  };
  GroupNormArgs args{.x = source.values(dtype, {source.length(2), groups, channels, positions},
                                        source.pick({1.0F, 1e-3F, 300.0F})),
                     .weight = parameter(),
                     .bias = parameter(),
                     .eps = source.pick({1e-5, 0.0, 0.3})};
  if (source.chance(0.5)) args.mean.rank = 0;
  if (source.chance(0.5)) args.rstd.rank = 0;
  return described(call_of(args));
}
LASTBIT_SWEEP(group_norm, generate, 300, 12);

TEST_CASE("group_norm: it is near the float64 one") {
  Random random(1);
  constexpr int64_t kChannels = 5;
  for (const int64_t positions : {1, 7, 300}) {
    const Array x = uniform(random, DType::f32, {1, 1, kChannels, positions}, 1, 3);
    const Array weight = normal(random, DType::f32, {1, kChannels});
    const Array bias = normal(random, DType::f32, {1, kChannels});
    std::vector<double> expected = values_of(x);
    const auto size = static_cast<double>(x.size());
    double mean = 0;
    double variance = 0;
    for (const double value : expected) mean += value / size;
    for (const double value : expected) variance += (value - mean) * (value - mean) / size;
    for (int64_t i = 0; i < x.size(); ++i) {
      expected[i] =
          (expected[i] - mean) / std::sqrt(variance + 0.01) * value_at(weight, i / positions) +
          value_at(bias, i / positions);
    }
    const GroupNormArgs args{.x = x, .weight = weight, .bias = bias, .eps = 0.01};
    CHECK_OK(closeness_fault(result_of(described(call_of(args))).output("y"), expected, 0, 5e-6));
  }
}

TEST_CASE("group_norm: bad input") {
  const Array x = full(DType::f32, {1, 2, 3, 4}, 1);
  const Array weight = full(DType::f32, {6}, 1);
  CHECK_REFUSED((GroupNormArgs{.x = x, .weight = weight, .y = x}),
                {"group_norm: weight: expected shape [G, C] = [2, 3], got [6]"});
  CHECK_REFUSED((GroupNormArgs{.x = x, .y = x, .eps = -1}),
                {"eps: expected a number of at least 0"});
}

}  // namespace
}  // namespace lastbit::test
