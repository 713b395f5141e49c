#include "ops/gated_delta_rule.hpp"

#include "element.hpp"
#include "math/dot.hpp"
#include "operation.hpp"
#include "ops/scan.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = GatedDeltaRuleArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(q), Role::input},
    {LASTBIT_FIELD(k), Role::input},
    {LASTBIT_FIELD(v), Role::input},
    {LASTBIT_FIELD(g), Role::input},
    {LASTBIT_FIELD(beta), Role::input},
    {LASTBIT_FIELD(initial_state), Role::input, Presence::optional},
    {LASTBIT_FIELD(cu_seqlens), Role::index, Presence::optional},
    {LASTBIT_FIELD(state_indices), Role::index, Presence::optional},
    {LASTBIT_FIELD(y), Role::output},
    {LASTBIT_FIELD(final_state), Role::output, Presence::optional, {"initial_state"}},
};
constexpr OptionField kOptions[] = {{LASTBIT_FIELD(scale), OptionType::optional_real},
                                    {LASTBIT_FIELD(l2norm), OptionType::boolean},
                                    {LASTBIT_FIELD(math), OptionType::math}};

bool check_states(Checker& c, const Args& a, int64_t sequences) {
  const char* const layout = "[N, HV, K, V]";
  const Tensor& in = a.initial_state;
  if (!c.needs(a.state_indices, in) || !c.rank(in, 4, layout)) return false;
  const int64_t slots = a.state_indices.present() ? in.shape[0] : sequences;
  const Dims dims = {slots, a.v.shape[2], a.k.width(), a.v.width()};
  if (!c.shape(in, dims, layout)) return false;
  if (!a.state_indices.present()) return c.output(a.final_state, DType::f32, dims, &in);
  c.describe_as(a.final_state, in);
  return c.slots(a.state_indices, sequences, slots) &&
         (same_view(a.final_state, in) ||
          c.fail("final_state", "none or initial_state itself, since state_indices is given",
                 "another view"));
}

bool check(Checker& c, const Args& a) {
  if (!(magnitude(static_cast<float>(a.scale.value_or(1))) < infinity())) {
    return c.fail("scale", "a number that is finite in float32", "an infinity or NaN");
  }
  if (!c.rank(a.q, 4, "[B, T, H, K]") || !c.rank(a.v, 4, "[B, T, HV, V]")) return false;
  const int64_t batch = a.q.shape[0];
  const int64_t tokens = a.q.shape[1];
  const Dims per_token = {batch, tokens, a.v.shape[2]};
  int64_t sequences = 0;
  return c.shape(a.k, a.q.dims(), "[B, T, H, K]") &&
         c.shape(a.v, {batch, tokens, a.v.shape[2], a.v.width()}, "[B, T, HV, V]") &&
         check_head_groups(c, a.q, a.v) && c.shape(a.g, per_token, "[B, T, HV]") &&
         c.shape(a.beta, per_token, "[B, T, HV]") &&
         c.sequences(a.cu_seqlens, batch, tokens, sequences) &&
         c.output(a.y, a.v.dtype, a.v.dims()) && check_states(c, a, sequences);
}

bool final_state_is_implied(const Args& args) {
  return args.state_indices.present() && !args.final_state.present();
}

Args with_final_state(const Args& args) {
  Args named = args;
  named.final_state = args.initial_state;
  return named;
}

void read_row(const Args& a, const Tensor& x, int64_t b, int64_t t, int64_t head, float* row) {
  const int64_t group = head / (a.v.shape[2] / x.shape[2]);
  for (int64_t i = 0; i < x.width(); ++i) row[i] = get(x, b, t, group, i);
  if (!a.l2norm) return;
  const auto element = [&](int64_t i) { return row[i]; };
  const float norm = l2_norm(dot32(x.width(), element, element));
  for (int64_t i = 0; i < x.width(); ++i) row[i] = row[i] / norm;
}

void scan_head(const Args& a, int64_t index, int64_t head, float* scratch) {
  const auto [b, begin, end] = sequence_at(a.cu_seqlens, a.v, index);
  const int64_t slot = a.state_indices.present() ? get_index(a.state_indices, index) : index;
  if (slot < 0) {
    for (int64_t t = begin; t < end; ++t) {
      for (int64_t j = 0; j < a.v.width(); ++j) put(0.0F, a.y, b, t, head, j);
    }
    return;
  }
  const int64_t width = a.k.width();
  const float scale = scale_of(a);
  float* const q = scratch;
  float* const k = q + width;
  const auto query = [&](int64_t i) { return q[i] * scale; };
  const auto key = [&](int64_t i) { return k[i]; };
  const WorkingState state(a.final_state, slot, head, width, a.v.width(), k + width);
  state.read(a.initial_state, slot, head);
  for (int64_t t = begin; t < end; ++t) {
    read_row(a, a.q, b, t, head, q);
    read_row(a, a.k, b, t, head, k);
    const float decay = exp(math_of(a), get(a.g, b, t, head));
    const float beta = get(a.beta, b, t, head);
    for (int64_t j = 0; j < a.v.width(); ++j) {
      const auto column = [&](int64_t i) { return state(i, j); };
      for (int64_t i = 0; i < width; ++i) state(i, j) = state(i, j) * decay;
      const float u = beta * (get(a.v, b, t, head, j) - dot16(width, column, key));
      for (int64_t i = 0; i < width; ++i) state(i, j) = fma(k[i], u, state(i, j));
      put(dot16(width, column, query), a.y, b, t, head, j);
    }
  }
  state.write(a.final_state, slot, head);
}

}  // namespace

Scratch reference::scratch(const Args& args) {
  int64_t floats = 2 * args.k.width();
  if (!holds_working_state(args.final_state)) {
    floats += saturating_product(args.k.width(), args.v.width());
  }
  return {0, static_cast<uint64_t>(floats) * sizeof(float)};
}

void reference::run(const Args& args, const Launch& launch) {
  const int64_t heads = args.v.shape[2];
  const int64_t count = sequence_count(args.cu_seqlens, args.v) * heads;
  const int64_t cost = head_work(args.cu_seqlens, args.v, args.k.width()) * kScalarCost;
  for_each_range(launch, count, cost, [&](int64_t begin, int64_t end, int worker) {
    auto* const scratch = reinterpret_cast<float*>(launch.worker_scratch(worker));
    for (int64_t i = begin; i < end; ++i) scan_head(args, i / heads, i % heads, scratch);
  });
}

// With slots the initial state is written. These overloads name it as the final state too, so that
// the overlap checks and every backend see it as an output.
static Status run(const Signature& signature, Check<Args> checks, const Args& args,
                  const Context& context) {
  if (!final_state_is_implied(args)) return run<Args>(signature, checks, args, context);
  return run<Args>(signature, checks, with_final_state(args), context);
}

static Status validate(const Signature& signature, Check<Args> checks, const Args& args) {
  return validate<Args>(signature, checks,
                        final_state_is_implied(args) ? with_final_state(args) : args);
}

static Status measure(const Signature& signature, Check<Args> checks, const Args& args,
                      const Context& context, size_t& bytes) {
  if (!final_state_is_implied(args)) return measure<Args>(signature, checks, args, context, bytes);
  return measure<Args>(signature, checks, with_final_state(args), context, bytes);
}

}  // namespace detail

LASTBIT_DEFINE_OPERATION(gated_delta_rule);

}  // namespace lastbit
