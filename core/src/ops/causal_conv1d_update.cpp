#include "operation.hpp"
#include "ops/causal_conv1d_checks.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = CausalConv1dUpdateArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(x), Role::input},
    {LASTBIT_FIELD(weight), Role::input},
    {LASTBIT_FIELD(bias), Role::input, Presence::optional},
    {LASTBIT_FIELD(residual), Role::input, Presence::optional},
    {LASTBIT_FIELD(state), Role::inout},
    {LASTBIT_FIELD(state_indices), Role::index, Presence::optional},
    {LASTBIT_FIELD(cache_seqlens), Role::index, Presence::optional},
    {LASTBIT_FIELD(y), Role::output},
};
constexpr OptionField kOptions[] = {
    {LASTBIT_FIELD(activation), OptionType::activation},
    {LASTBIT_FIELD(order), OptionType::order},
    {LASTBIT_FIELD(math), OptionType::math},
};

bool check(Checker& c, const Args& a) {
  const ConvProblem p = problem_of(a);
  const int64_t rows = a.x.shape[0];
  const int64_t slots = a.state_indices.present() ? a.state.shape[0] : rows;
  return check_filter(c, p) && c.rank(a.state, 3, "[N, D, S]") &&
         c.shape(a.state, {slots, p.channels(), a.state.width()}, "[N, D, S]") &&
         check_history(c, "state", a.state.width(), p.taps() - 1) &&
         c.slots(a.state_indices, rows, slots) && c.not_negative(a.cache_seqlens, rows) &&
         c.output(a.y, a.x.dtype, a.x.dims());
}

}  // namespace

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) { convolve(problem_of(args), launch); }

}  // namespace detail

LASTBIT_DEFINE_OPERATION(causal_conv1d_update);

}  // namespace lastbit
