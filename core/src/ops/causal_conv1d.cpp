#include "operation.hpp"
#include "ops/causal_conv1d_checks.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = CausalConv1dArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(x), Role::input},
    {LASTBIT_FIELD(weight), Role::input},
    {LASTBIT_FIELD(bias), Role::input, Presence::optional},
    {LASTBIT_FIELD(residual), Role::input, Presence::optional},
    {LASTBIT_FIELD(initial_state), Role::input, Presence::optional},
    {LASTBIT_FIELD(cu_seqlens), Role::index, Presence::optional},
    {LASTBIT_FIELD(seq_idx), Role::index, Presence::optional},
    {LASTBIT_FIELD(y), Role::output},
    {LASTBIT_FIELD(final_state), Role::output, Presence::optional, {"initial_state"}},
};
constexpr OptionField kOptions[] = {
    {LASTBIT_FIELD(activation), OptionType::activation},
    {LASTBIT_FIELD(order), OptionType::order},
    {LASTBIT_FIELD(math), OptionType::math},
    {LASTBIT_FIELD(state_len), OptionType::optional_integer},
};

bool check(Checker& c, const Args& a) {
  const ConvProblem p = problem_of(a);
  int64_t sequences = 0;
  int64_t length = p.taps();
  if (!check_filter(c, p) || !check_packing(c, p, sequences) ||
      !c.output(a.y, a.x.dtype, a.x.dims())) {
    return false;
  }
  // With seq_idx a final state is described only for a call that has a state already.
  if (a.seq_idx.present() && !a.initial_state.present() && !a.final_state.present()) return true;
  if (!find_state_length(c, a.state_len, {&a.initial_state, &a.final_state}, p.taps() - 1,
                         length)) {
    return false;
  }
  const Dims state{sequences, p.channels(), length};
  return c.shape(a.initial_state, state, "[N, D, S]") &&
         c.output(a.final_state, a.x.dtype, state, &a.initial_state);
}

}  // namespace

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) { convolve(problem_of(args), launch); }

}  // namespace detail

LASTBIT_DEFINE_OPERATION(causal_conv1d);

}  // namespace lastbit
