#include "backends.hpp"
#include "checker.hpp"
#include "ops/norms/group_norm.hpp"

namespace lastbit::detail {

bool unusual::before(Checker& c, const GroupNormArgs& a) { return c.at_least_zero("eps", a.eps); }

void reference::run(const GroupNormArgs& args, const Launch& launch) {
  const int64_t groups = args.x.shape[1];
  const int64_t positions = args.x.shape[3];
  const int64_t size = norms::group_size(args);
  const StockOrder order = stock_group_norm_order(size);
  for_each_index(launch, args.x.shape[0] * groups, size * kScalarCost, [&](int64_t item) {
    const int64_t b = item / groups;
    const int64_t g = item % groups;
    const auto x = [&](int64_t i) { return get(args.x, b, g, i / positions, i % positions); };
    const norms::Group group(args, b, g, total_in(order, order.cut(0, size), WelfordRule{}, x));
    group.store_statistics();
    for (int64_t c = 0; size > 0 && c < args.x.shape[2]; ++c) {
      const norms::Affine affine = group.affine(c);
      for (int64_t s = 0; s < positions; ++s)
        put(affine(get(args.x, b, g, c, s)), args.y, b, g, c, s);
    }
  });
}

}  // namespace lastbit::detail
