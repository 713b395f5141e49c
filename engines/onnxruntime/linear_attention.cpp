// LinearAttention, on the gated delta rule.

#include <algorithm>

#include "copies.hpp"
#include "operators.hpp"
#include "without_delta.hpp"

namespace lastbit::onnxruntime {
namespace {

constexpr std::string_view kServed[] = {"q_num_heads", "kv_num_heads", "v_num_heads",
                                        "update_rule", "scale",        "chunk_size"};
constexpr FixedAttribute kFixed[] = {{"state_window", 0}};
constexpr float kNoDecay = 0;

/// [B, T, heads * width] as [B, T, heads, width].
Tensor split_heads(const char* name, const Tensor& packed, int64_t heads) {
  if (packed.width() == 0 || packed.width() % heads != 0) {
    refuse(name, "a last axis that splits into " + std::to_string(heads) + " heads",
           spelled(packed.dims()));
  }
  return reshaped(packed, {packed.shape[0], packed.shape[1], heads, packed.width() / heads});
}

/// One head of each group of `size` neighbours in a dense [B, T, H, K].
Tensor member_of_groups(const Tensor& heads, int64_t size, int64_t member) {
  const int64_t* shape = heads.shape;
  return reshaped(heads, {shape[0], shape[1], shape[2] / size, size, shape[3]}).select(3, member);
}

class LinearAttention {
 public:
  explicit LinearAttention(const Attributes& attributes)
      : query_heads_(attributes.count("q_num_heads")),
        state_heads_(attributes.count("kv_num_heads")),
        scale_(attributes.real("scale").value_or(0)) {
    if (attributes.integer("v_num_heads").value_or(0) != 0) {
      const int64_t value_heads = attributes.count("v_num_heads");
      if (value_heads != state_heads_ &&
          (query_heads_ != state_heads_ || value_heads % state_heads_ != 0)) {
        refuse("v_num_heads", "a multiple of kv_num_heads, which equals q_num_heads",
               spelled({value_heads, state_heads_, query_heads_}));
      }
      state_heads_ = value_heads;
    }
    if (query_heads_ % state_heads_ != 0 && state_heads_ % query_heads_ != 0) {
      refuse("q_num_heads", "a multiple or a divisor of kv_num_heads",
             std::to_string(query_heads_) + " and " + std::to_string(state_heads_));
    }
    const std::string rule = attributes.text("update_rule").value_or("gated_delta");
    decays_ = rule == "gated" || rule == "gated_delta";
    has_delta_ = rule == "delta" || rule == "gated_delta";
    if (!decays_ && !has_delta_ && rule != "linear") {
      refuse("update_rule", "linear, gated, delta or gated_delta", rule);
    }
  }

  void operator()(Run& run) const {
    const Context context = run.context();
    Copies copies(context);
    GatedDeltaRuleArgs args = read_heads(run);
    const int64_t* const v = args.v.shape;
    const Dims state_shape = {v[0], state_heads_, args.k.width(), v[3]};
    const Tensor past = run.input(3);
    require_shape("past_state", past, state_shape);
    set_decay(run.input(4), args);
    if (has_delta_) set_beta(run.input(5), args);
    if (scale_ != 0) args.scale = scale_;

    // The kernel reads a state with one query, so each query of a group takes a pass.
    const int64_t passes = std::max<int64_t>(query_heads_ / state_heads_, 1);
    const bool heads_agree = query_heads_ / passes == args.k.shape[2];
    const Tensor queries = heads_agree ? args.q : copies.with_heads(args.q, state_heads_ * passes);
    if (!heads_agree) args.k = copies.with_heads(args.k, state_heads_);

    const Tensor output = reshaped(run.output(0, {v[0], v[1], state_heads_ * passes * v[3]}),
                                   {v[0], v[1], state_heads_ * passes, v[3]});
    const Tensor present = run.output(1, state_shape);
    const Tensor states = run.output(2, {v[0], v[1], state_heads_, args.k.width(), v[3]});
    // Only in place does the kernel write a 16-bit state.
    const bool in_place = present.dtype != DType::f32;
    if (in_place) start_from(past, present);
    args.initial_state = in_place ? present : past;
    for (int64_t pass = 0; pass < passes; ++pass) {
      args.q = member_of_groups(queries, passes, pass);
      args.y = member_of_groups(output, passes, pass);
      if (pass == passes - 1) args.final_state = present;
      if (pass == passes - 1 && states.size() > 0) {
        scan_keeping_states(args, states, context, copies);
      } else {
        scan(args, context);
      }
    }
  }

 private:
  GatedDeltaRuleArgs read_heads(const Run& run) const {
    const Tensor query = run.input(0);
    const Tensor key = run.input(1);
    const Tensor value = run.input(2);
    require_rank("query", query, 3, "[batch, length, heads * size]");
    require_shape("key", key, {query.shape[0], query.shape[1], key.width()});
    require_shape("value", value, {query.shape[0], query.shape[1], value.width()});
    const Tensor q = split_heads("query", query, query_heads_);
    const int64_t key_heads = key.width() / q.width();
    if (key_heads == 0 || key.width() % q.width() != 0 || state_heads_ % key_heads != 0) {
      refuse("key",
             "heads of the query's size " + std::to_string(q.width()) +
                 ", whose number divides kv_num_heads",
             spelled(key.dims()));
    }
    return {.q = q,
            .k = split_heads("key", key, key_heads),
            .v = split_heads("value", value, state_heads_)};
  }

  void set_decay(const Tensor& decay, GatedDeltaRuleArgs& args) const {
    const Dims each_head(args.v.shape, 3);
    const int64_t* const shape = each_head.values;
    if (!decays_) {
      args.g = filled(kNoDecay, each_head);
      return;
    }
    require_rank("decay", decay, 3, "[batch, length, heads] or [batch, length, heads * size]");
    if (decay.width() == state_heads_) {
      require_shape("decay", decay, each_head);
      args.g = decay;
    } else {
      require_shape("decay", decay, {shape[0], shape[1], state_heads_ * args.k.width()});
      args.gk = split_heads("decay", decay, state_heads_);
    }
  }

  void set_beta(const Tensor& beta, GatedDeltaRuleArgs& args) const {
    require_rank("beta", beta, 3, "[batch, length, heads] or [batch, length, 1]");
    args.beta = beta.width() == 1 ? beta.select(2, 0).unsqueeze(2, state_heads_) : beta;
    require_shape("beta", args.beta, Dims(args.v.shape, 3));
  }

  void scan(const GatedDeltaRuleArgs& args, const Context& context) const {
    if (has_delta_) {
      require(gated_delta_rule(args, context));
    } else {
      scan_without_delta(args, context);
    }
  }

  /// Token by token on a float32 state, which gives the bits of one call.
  void scan_keeping_states(const GatedDeltaRuleArgs& args, const Tensor& states,
                           const Context& context, Copies& copies) const {
    const Tensor state = copies.empty(args.final_state.dims());
    for (int64_t t = 0; t < states.shape[1]; ++t) {
      GatedDeltaRuleArgs token = args;
      for (Tensor* x : {&token.q, &token.k, &token.v, &token.g, &token.gk, &token.beta, &token.y}) {
        if (x->present()) *x = x->slice(1, t, t + 1);
      }
      if (t > 0) token.initial_state = state;
      token.final_state = state;
      scan(token, context);
      copies.scale_into(states.select(1, t), state, 1);
    }
    copies.scale_into(args.final_state, state, 1);
  }

  int64_t query_heads_;
  int64_t state_heads_;
  float scale_;
  bool decays_ = false;
  bool has_delta_ = false;
};

}  // namespace

const Operator kLinearAttention = {"LinearAttention",           6, 3, true, kServed, kFixed,
                                   make_kernel<LinearAttention>};

}  // namespace lastbit::onnxruntime
