#include "lastbit/softmax.hpp"

#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"
#include "math/dot.hpp"
#include "math/precise.hpp"
#include "ops/softmax/order.hpp"

namespace lastbit::detail {

using Args = SoftmaxArgs;

bool unusual::before(Checker& c, const Args& a) {
  return a.inner >= 1 || c.fail("inner", "at least ", 1, a.inner);
}

void reference::run(const Args& args, const Launch& launch) {
  const int64_t width = args.x.width();
  const StockOrder order = order_of(args);
  for_each_index(launch, args.y.rows(), width * kScalarCost, [&](int64_t row) {
    const RowOf x(args.x, row);
    const RowOf y(args.y, row);
    float largest = -infinity();
    for (int64_t i = 0; i < width; ++i) largest = x(i) > largest ? x(i) : largest;
    const auto term = [&](int64_t i) { return exp_precise(x(i) - largest); };
    const float total = order.is_one_plain_warp()
                            ? sum_in(softmax_order(), width, term)
                            : total_in(order, order.cut(row, width), SumRule{}, term);
    const float logarithm = log_precise(total);
    for (int64_t i = 0; i < width; ++i) {
      const float shifted = x(i) - largest;
      y.set(i, args.log ? shifted - logarithm : exp_precise(shifted) / total);
    }
  });
}

}  // namespace lastbit::detail
