#include "ops/swiglu/common.hpp"

#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"

namespace lastbit::detail {

using Args = SwigluArgs;

bool unusual::before(Checker& c, const Args& a) {
  if (!c.at_least_zero("limit", a.limit.value_or(0))) return false;
  return a.x.present() || a.gate.present() || c.fail("x", "a tensor, or gate and value", "none");
}

/// y may replace the gate inside x.
bool unusual::after(Checker& c, const Args& a) {
  return !a.x.present() || a.y.data != a.x.data || !same_view(a.y, gate_of(a)) ||
         c.in_place_within(a.y, a.x, value_of(a));
}

void reference::run(const Args& args, const Launch& launch) {
  const Tensor gate = gate_of(args);
  const Tensor value = value_of(args);
  const Tensor& y = args.y;
  const float limit = limit_of(args, y.dtype);
  const DType middle = args.single_rounding ? DType::f32 : y.dtype;
  for_each_index(launch, y.rows(), y.width() * kScalarCost, [&](int64_t row) {
    const RowOf gates(gate, row);
    const RowOf values(value, row);
    const RowOf results(y, row);
    for (int64_t i = 0; i < y.width(); ++i) {
      const float activated =
          activate(args.gate_function, math_of(args), limited(gates(i), -infinity(), limit));
      results.set(i, round_to(middle, activated) * limited(values(i), -limit, limit));
    }
  });
}

}  // namespace lastbit::detail
