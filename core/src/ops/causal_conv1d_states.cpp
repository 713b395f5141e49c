#include "operation.hpp"
#include "ops/causal_conv1d_checks.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = CausalConv1dStatesArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(x), Role::input},
    {LASTBIT_FIELD(initial_state), Role::input, Presence::optional},
    {LASTBIT_FIELD(cu_seqlens), Role::index, Presence::optional},
    {LASTBIT_FIELD(final_state), Role::output, Presence::required, {"initial_state"}},
};
constexpr OptionField kOptions[] = {{LASTBIT_FIELD(state_len), OptionType::optional_integer}};

bool check(Checker& c, const Args& a) {
  const ConvProblem p = problem_of(a);
  int64_t sequences = 0;
  int64_t length = -1;
  if (!c.rank(a.x, 3, "[B, T, D]") || !check_packing(c, p, sequences) ||
      !c.rank(a.initial_state, 3, "[N, D, S]") ||
      !(c.describing() || c.rank(a.final_state, 3, "[N, D, S]")) ||
      !find_state_length(c, a.state_len, {&a.initial_state, &a.final_state}, 0, length)) {
    return false;
  }
  if (length < 0) return c.fail("state_len", "a length, since no state gives one", "none");
  const Dims state{sequences, p.channels(), length};
  return c.shape(a.initial_state, state, "[N, D, S]") &&
         c.output(a.final_state, a.x.dtype, state, &a.initial_state);
}

}  // namespace

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) { convolve(problem_of(args), launch); }

}  // namespace detail

LASTBIT_DEFINE_OPERATION(causal_conv1d_states);

}  // namespace lastbit
