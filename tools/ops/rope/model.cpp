#include "diagnosis/model.hpp"
#include "ops/rope/common.hpp"

namespace lastbit::cases {

Model rope_model(const Subject& subject) {
  const auto& args = subject.call.at<RopeArgs>();
  const Array& x = subject.input("x");
  return pointwise(subject, x.dtype(), Math::automatic, [&](Arithmetic& a, int64_t i) {
    const int64_t pairs = detail::rotary::pairs_of(args);
    const int64_t channel = i % x.view.width();
    if (channel >= 2 * pairs) return x.value(i);
    const int64_t pair = args.interleaved ? channel / 2 : channel % pairs;
    const int64_t first = args.interleaved ? 2 * pair : pair;
    const int64_t second = first + (args.interleaved ? 1 : pairs);
    const int64_t place = i / x.view.width() / x.view.shape[2];
    const auto entries = [&](const Array& table) {
      const int64_t row = detail::rotary::table_offset(args, table.view, place / x.view.shape[1],
                                                       place % x.view.shape[1]);
      return Pair{a.parameter(table, row + (args.full_width ? first : pair)),
                  a.parameter(table, row + (args.full_width ? second : pair))};
    };
    const Pair turned = a.rotate({a.load(x, i - channel + first), a.load(x, i - channel + second)},
                                 entries(subject.input("cos")), entries(subject.input("sin")),
                                 args.round_products ? x.dtype() : DType::f32, Fusion::none);
    return channel == first ? turned.first : turned.second;
  });
}

}  // namespace lastbit::cases
