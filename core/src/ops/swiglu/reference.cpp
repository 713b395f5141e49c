#include "ops/swiglu/common.hpp"

#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"

namespace lastbit::detail {

using Args = SwigluArgs;

bool unusual::before(Checker& c, const Args& a) {
  return a.x.present() || a.gate.present() || c.fail("x", "a tensor, or gate and value", "none");
}

/// y may replace the gate inside x.
bool unusual::after(Checker& c, const Args& a) {
  return !a.x.present() || a.y.data != a.x.data || !same_view(a.y, gate_of(a)) ||
         c.in_place_within(a.y, a.x, value_of(a));
}

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) {
  const Tensor gate = gate_of(args);
  const Tensor value = value_of(args);
  const Tensor& y = args.y;
  for_each_index(launch, y.rows(), y.width() * kScalarCost, [&](int64_t row) {
    const int64_t gate_row = row_offset(gate, row);
    const int64_t value_row = row_offset(value, row);
    const int64_t y_row = row_offset(y, row);
    for (int64_t i = 0; i < y.width(); ++i) {
      const float activated = silu(math_of(args), load(gate, gate_row + i * gate.step()));
      store(y, y_row + i * y.step(),
            round_to(y.dtype, activated) * load(value, value_row + i * value.step()));
    }
  });
}

}  // namespace lastbit::detail
