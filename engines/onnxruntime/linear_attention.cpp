// LinearAttention. Each of its update rules is the gated delta rule with suitable inputs.

#include <algorithm>
#include <cmath>
#include <forward_list>

#include "lastbit/arithmetic.hpp"
#include "lastbit/gated_delta_rule.hpp"
#include "node.hpp"

namespace lastbit::onnxruntime {
namespace {

// The rules without a delta add k v to the state. The delta rule adds k beta (v - S k), so with v
// times 2^60 and beta = 2^-60 it adds the same: S k is then far below the last bit.
constexpr float kValueFactor = 0x1p60F;
constexpr float kVanishingBeta = 1 / kValueFactor;
constexpr float kNoDecay = 0;

Tensor filled(const float& value, const Dims& shape) {
  Dims strides;
  strides.rank = shape.rank;
  return Tensor::strided(&value, DType::f32, shape, strides);
}

/// The float32 copies that one run needs.
class Copies {
 public:
  explicit Copies(const Context& context) : context_(context) {}

  Tensor empty(const Dims& shape) {
    Tensor copy = Tensor::contiguous(nullptr, DType::f32, shape);
    memory_.emplace_front(new float[static_cast<size_t>(copy.size())]);
    copy.data = memory_.front().get();
    return copy;
  }

  void scale_into(const Tensor& result, const Tensor& source, float factor) const {
    constexpr float kNothing = -0.0F;
    const Dims shape = source.dims();
    require(fma({source, filled(factor, shape), filled(kNothing, shape), result}, context_));
  }

  Tensor scaled(const Tensor& source, float factor) {
    const Tensor copy = empty(source.dims());
    scale_into(copy, source, factor);
    return copy;
  }

  /// [B, T, H, K] with each head repeated, so that there are `heads`.
  Tensor with_heads(const Tensor& source, int64_t heads) {
    if (source.shape[2] == heads) return source;
    return reshaped(scaled(source.unsqueeze(3, heads / source.shape[2]), 1),
                    {source.shape[0], source.shape[1], heads, source.width()});
  }

 private:
  const Context& context_;
  std::forward_list<std::unique_ptr<float[]>> memory_;
};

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

int64_t head_count(const Attributes& attributes, const char* name) {
  const std::optional<int64_t> count = attributes.integer(name);
  if (count.value_or(0) < 1) refuse(name, "at least 1", count ? std::to_string(*count) : "none");
  return count.value_or(0);
}

class LinearAttention final : public Kernel {
 public:
  explicit LinearAttention(const Attributes& attributes)
      : query_heads_(head_count(attributes, "q_num_heads")),
        state_heads_(head_count(attributes, "kv_num_heads")),
        scale_(attributes.real("scale").value_or(0)) {
    attributes.require_default("state_window", 0);
    if (attributes.integer("v_num_heads").value_or(0) != 0) {
      attributes.require_default("v_num_heads", state_heads_);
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

  void compute(Run& run) const override {
    const Context context = run.context();
    Copies copies(context);
    GatedDeltaRuleArgs args = read_heads(run);
    const int64_t* const v = args.v.shape;
    const Dims state_shape = {v[0], state_heads_, args.k.width(), v[3]};
    const Tensor past = run.input(3);
    require_shape("past_state", past, state_shape);
    set_decay(run.input(4), args);
    set_beta(run.input(5), args, copies);
    if (scale_ != 0) args.scale = scale_;

    // The kernel reads a state with one query, so each query of a group takes a pass.
    const int64_t passes = std::max<int64_t>(query_heads_ / state_heads_, 1);
    const bool heads_agree = query_heads_ / passes == args.k.shape[2];
    const Tensor queries = heads_agree ? args.q : copies.with_heads(args.q, state_heads_ * passes);
    if (!heads_agree) args.k = copies.with_heads(args.k, state_heads_);

    const Tensor output = reshaped(run.output(0, {v[0], v[1], state_heads_ * passes * v[3]}),
                                   {v[0], v[1], state_heads_ * passes, v[3]});
    const Tensor present = run.output(1, state_shape);
    // Only in place does the kernel write a 16-bit state.
    const bool in_place = present.dtype != DType::f32;
    if (in_place) start_from(past, present);
    args.initial_state = in_place ? present : past;
    for (int64_t pass = 0; pass < passes; ++pass) {
      args.q = member_of_groups(queries, passes, pass);
      args.y = member_of_groups(output, passes, pass);
      if (pass == passes - 1) args.final_state = present;
      run_pass(args, context, copies);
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

  void set_beta(const Tensor& beta, GatedDeltaRuleArgs& args, Copies& copies) const {
    const Dims each_head(args.v.shape, 3);
    if (!has_delta_) {
      args.beta = filled(kVanishingBeta, each_head);
      args.v = copies.scaled(args.v, kValueFactor);
      const auto* const values = static_cast<const float*>(args.v.data);
      if (std::count_if(values, values + args.v.size(), [](float x) { return std::isinf(x); }) >
          0) {
        refuse("value", "magnitudes below 2^68 under a rule without a delta", "a larger one");
      }
      return;
    }
    require_rank("beta", beta, 3, "[batch, length, heads] or [batch, length, 1]");
    args.beta = beta.width() == 1 ? beta.select(2, 0).unsqueeze(2, state_heads_) : beta;
    require_shape("beta", args.beta, each_head);
  }

  /// The kernel's output has the type of v, which differs if that is a copy.
  static void run_pass(GatedDeltaRuleArgs args, const Context& context, Copies& copies) {
    const Tensor output = args.y;
    if (output.dtype != args.v.dtype) args.y = copies.empty(output.dims());
    require(gated_delta_rule(args, context));
    if (args.y.data != output.data) copies.scale_into(output, args.y, 1);
  }

  int64_t query_heads_;
  int64_t state_heads_;
  float scale_;
  bool decays_ = false;
  bool has_delta_ = false;
};

}  // namespace

std::unique_ptr<Kernel> make_linear_attention(const Attributes& attributes) {
  return std::make_unique<LinearAttention>(attributes);
}

}  // namespace lastbit::onnxruntime
