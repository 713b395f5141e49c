#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"
#include "lastbit/names.hpp"
#include "ops/sums/reduce.hpp"

namespace lastbit::detail {

bool unusual::after(Checker& c, const ReduceArgs& a) {
  constexpr int64_t kMostRows = int64_t{1} << 56;
  if (a.mean.present() && !is_variance(a.statistic)) {
    return c.fail("statistic", "var or std, since mean is wanted", name_of(a.statistic));
  }
  if (__builtin_isnan(a.correction) != 0) return c.fail("correction", "a number", "NaN");
  const int64_t rows = sums::whole_rows(a);
  if (rows > kMostRows) return c.fail("rows", "at most ", kMostRows, rows);
  return rows >= a.x.rows() || c.fail("rows", "at least those of x, ", a.x.rows(), rows);
}

void reference::run(const ReduceArgs& args, const Launch& launch) {
  const int64_t width = args.x.width();
  const StockOrder order = sums::order_of(args);
  const sums::Ending ending(args);
  const Tensor y = args.y.unsqueeze(-1);
  sums::with_rule(args.statistic, [&](const auto& rule) {
    for_each_index(launch, y.rows(), width * kScalarCost, [&](int64_t row) {
      const auto total = total_in(order, order.cut(row, width), rule, RowOf(args.x, row));
      RowOf(y, row).set(0, ending.result(total));
      if (!args.mean.present()) return;
      RowOf(args.mean.unsqueeze(-1), row).set(0, sums::Ending::mean(total));
    });
  });
}

}  // namespace lastbit::detail
