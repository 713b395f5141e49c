#include "ops/swiglu.hpp"

#include "element.hpp"
#include "operation.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = SwigluArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(x), Role::input, Presence::optional},
    {LASTBIT_FIELD(gate), Role::input, Presence::optional},
    {LASTBIT_FIELD(value), Role::input, Presence::optional},
    {LASTBIT_FIELD(y), Role::output, Presence::required, {"gate", "value"}},
};
constexpr OptionField kOptions[] = {{LASTBIT_FIELD(math), OptionType::math}};

bool check(Checker& c, const Args& a) {
  if (!c.excludes(a.x, a.gate) || !c.excludes(a.x, a.value) || !c.needs(a.gate, a.value) ||
      !c.needs(a.value, a.gate)) {
    return false;
  }
  if (a.gate.present())
    return c.like(a.value, a.gate) && c.output(a.y, a.gate.dtype, a.gate.dims());
  if (!a.x.present()) return c.fail("x", "a tensor, or gate and value", "none");
  if (a.x.rank == 0) return c.rank(a.x, 1, "[..., 2D]");
  if (a.x.width() % 2 != 0) return c.fail("x", "an even last axis", a.x.width());
  Dims half = a.x.dims();
  half.values[half.rank - 1] /= 2;
  if (!c.output(a.y, a.x.dtype, half)) return false;
  return a.y.data != a.x.data || !same_view(a.y, gate_of(a)) ||
         c.in_place_within(a.y, a.x, value_of(a));
}

}  // namespace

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

}  // namespace detail

LASTBIT_DEFINE_OPERATION(swiglu);

}  // namespace lastbit
