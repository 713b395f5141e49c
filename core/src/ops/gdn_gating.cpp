#include "ops/gdn_gating.hpp"

#include "element.hpp"
#include "operation.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = GdnGatingArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(a), Role::input},     {LASTBIT_FIELD(b), Role::input},
    {LASTBIT_FIELD(A_log), Role::input}, {LASTBIT_FIELD(dt_bias), Role::input},
    {LASTBIT_FIELD(g), Role::output},    {LASTBIT_FIELD(beta_out), Role::output},
};
constexpr OptionField kOptions[] = {
    {LASTBIT_FIELD(beta), OptionType::real},
    {LASTBIT_FIELD(threshold), OptionType::real},
    {LASTBIT_FIELD(math), OptionType::math},
};

bool check(Checker& c, const Args& a) {
  if (a.beta == 0 || __builtin_isfinite(a.beta) == 0) {
    return c.fail("beta", "a finite number other than 0", a.beta == 0 ? "0" : "infinity or NaN");
  }
  if (__builtin_isnan(a.threshold) != 0) return c.fail("threshold", "a number", "NaN");
  return c.rank(a.a, 2, "[rows, H]") && c.shape(a.b, a.a.dims(), "[rows, H]") &&
         c.shape(a.A_log, {a.a.width()}, "[H]") && c.shape(a.dt_bias, {a.a.width()}, "[H]") &&
         c.output(a.g, DType::f32, a.a.dims()) && c.output(a.beta_out, a.b.dtype, a.a.dims());
}

}  // namespace

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) {
  const Math math = math_of(args);
  const Softplus softplus(args);
  for_each_index(launch, args.a.rows(), args.a.width() * 4 * kScalarCost, [&](int64_t row) {
    for (int64_t head = 0; head < args.a.width(); ++head) {
      const float soft = softplus(math, get(args.a, row, head) + get(args.dt_bias, head));
      put((0.0F - exp(math, get(args.A_log, head))) * soft, args.g, row, head);
      put(sigmoid(math, get(args.b, row, head)), args.beta_out, row, head);
    }
  });
}

}  // namespace detail

LASTBIT_DEFINE_OPERATION(gdn_gating);

}  // namespace lastbit
