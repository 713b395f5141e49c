#include "lastbit/residual.hpp"

#include "element.hpp"
#include "operation.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = ResidualArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(branch), Role::input},
    {LASTBIT_FIELD(scale), Role::input},
    {LASTBIT_FIELD(residual), Role::input},
    {LASTBIT_FIELD(y), Role::output, Presence::required, {"branch", "residual"}},
};
constexpr std::span<const OptionField> kOptions;

bool check(Checker& c, const Args& a) {
  if (a.branch.rank == 0) return c.rank(a.branch, 1, "[..., D]");
  return c.shape(a.scale, {a.branch.width()}, "[D]") && c.like(a.residual, a.branch) &&
         c.output(a.y, a.branch.dtype, a.branch.dims());
}

}  // namespace

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) {
  const Tensor& y = args.y;
  for_each_index(launch, y.rows(), y.width() * kScalarCost, [&](int64_t row) {
    const int64_t branch_row = row_offset(args.branch, row);
    const int64_t residual_row = row_offset(args.residual, row);
    const int64_t y_row = row_offset(y, row);
    for (int64_t i = 0; i < y.width(); ++i) {
      const float scaled =
          load(args.branch, branch_row + i * args.branch.step()) * get(args.scale, i);
      store(
          y, y_row + i * y.step(),
          round_to(y.dtype, scaled) + load(args.residual, residual_row + i * args.residual.step()));
    }
  });
}

}  // namespace detail

LASTBIT_DEFINE_OPERATION(residual);

}  // namespace lastbit
