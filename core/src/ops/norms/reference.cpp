#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"
#include "math/dot.hpp"
#include "ops/norms/common.hpp"

namespace lastbit::detail {
namespace {

using namespace norms;

template <class Statistics>
Statistics statistics_of(const RowOf& x, int64_t width) {
  Statistics runs[kRuns];
  for (int run = 0; run < kRuns; ++run) {
    Statistics lanes[kRun];
    for (int64_t first = run * kRun * kGroup; first < width; first += kLanes * kGroup) {
      for (int i = 0; i < kRun * kGroup && first + i < width; ++i) {
        lanes[i / kGroup].add(x(first + i));
      }
    }
    runs[run] = halve(lanes, kRun);
  }
  return halve(runs, kRuns);
}

}  // namespace

bool unusual::before(Checker& c, const RmsNormArgs& a) { return c.at_least_zero("eps", a.eps); }
bool unusual::before(Checker& c, const LayerNormArgs& a) { return c.at_least_zero("eps", a.eps); }

void reference::run(const RmsNormArgs& args, const Launch& launch) {
  const int64_t width = args.x.width();
  for_each_index(launch, args.y.rows(), width * kScalarCost, [&](int64_t row) {
    const RowOf x(args.x, row);
    const RowOf y(args.y, row);
    const float scale = scale_of(statistics_of<Squares>(x, width).squares, width, args.eps);
    for (int64_t i = 0; i < width; ++i) {
      y.set(i, (args.weight.present() ? get(args.weight, i) : 1.0F) * (scale * x(i)));
    }
  });
}

void reference::run(const LayerNormArgs& args, const Launch& launch) {
  const int64_t width = args.x.width();
  for_each_index(launch, args.y.rows(), width * kScalarCost, [&](int64_t row) {
    const RowOf x(args.x, row);
    const RowOf y(args.y, row);
    const auto moments = statistics_of<Moments>(x, width);
    const float scale = scale_of(moments.squares, width, args.eps);
    for (int64_t i = 0; i < width; ++i) {
      y.set(i, fma(args.weight.present() ? get(args.weight, i) : 1.0F,
                   scale * (x(i) - moments.mean), args.bias.present() ? get(args.bias, i) : -0.0F));
    }
    if (args.mean.present()) RowOf(args.mean.unsqueeze(-1), row).set(0, moments.mean);
    if (args.rstd.present()) RowOf(args.rstd.unsqueeze(-1), row).set(0, scale);
  });
}

}  // namespace lastbit::detail
