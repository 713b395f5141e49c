#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"
#include "ops/fused_rms_norm/common.hpp"

namespace lastbit::detail {
namespace {

using namespace fused_norm;

/// The elements [first, first + width) of a row. Each is read before its place is written.
void normalise(const Args& a, int64_t row, int64_t first, int64_t width) {
  const auto summed = [&](int64_t i) {
    const float x = RowOf(a.x, row)(i);
    return a.residual.present() ? round_to(a.residual.dtype, x + RowOf(a.residual, row)(i)) : x;
  };
  const auto gate = [&](int64_t i) {
    return activate(a.gate_function, math_of(a), RowOf(a.gate, row)(i));
  };
  const auto input = [&](int64_t i) { return gates_before(a) ? summed(i) * gate(i) : summed(i); };
  const auto square = [&](int64_t i) {
    const float value = input(first + i);
    return value * value;
  };
  const float scale = rsqrt_approx(mean_plus_eps(a, sum_in(kSumOrder, width, square), width));
  for (int64_t i = first; i < first + width; ++i) {
    float y = input(i) * scale;
    if (a.round_before_weight) y = round_to(a.x.dtype, y);
    if (a.weight.present()) y *= a.one_plus_weight ? 1.0F + get(a.weight, i) : get(a.weight, i);
    if (rounds_after_weight(a)) y = round_to(a.x.dtype, y);
    if (gates_after(a)) y *= gate(i);
    if (a.summed.present()) RowOf(a.summed, row).set(i, summed(i));
    RowOf(a.y, row).set(i, y);
  }
}

}  // namespace

bool unusual::before(Checker& c, const Args& a) { return c.at_least_zero("eps", a.eps); }

bool unusual::after(Checker& c, const Args& a) {
  return (a.groups > 0 || c.fail("groups", "at least 1", a.groups)) &&
         c.divides("groups", "a number", a.groups, a.x.width(), "x");
}

void reference::run(const Args& args, const Launch& launch) {
  const int64_t width = group_width(args);
  for_each_index(launch, args.y.rows() * args.groups, width * kScalarCost, [&](int64_t i) {
    normalise(args, i / args.groups, i % args.groups * width, width);
  });
}

}  // namespace lastbit::detail
