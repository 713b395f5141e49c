// Rotary position embeddings. All layers with the same parameters share one pair of tables, which
// the first of them computes with the library's own pow, log, sin and cos.

#include "lastbit/rope.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "lastbit/math.hpp"
#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {
namespace {

using enum BinaryFunction;

float logarithm(float x) { return evaluate(Function::log_precise, x); }

/// A node's parameters, under ggml's names.
struct Rotation {
  const ggml_tensor& node;
  int32_t n_dims = parameter<int32_t>(node, 1);
  int32_t mode = parameter<int32_t>(node, 2);
  bool truncates = parameter<int32_t>(node, 3) == 0;
  int32_t n_ctx_orig = parameter<int32_t>(node, 4);
  float freq_base = parameter<float>(node, 5);
  float freq_scale = parameter<float>(node, 6);
  float ext_factor = parameter<float>(node, 7);
  float attn_factor = parameter<float>(node, 8);
  float beta_fast = parameter<float>(node, 9);
  float beta_slow = parameter<float>(node, 10);
  std::array<int32_t, 4> sections = {parameter<int32_t>(node, 11), parameter<int32_t>(node, 12),
                                     parameter<int32_t>(node, 13), parameter<int32_t>(node, 14)};
  int32_t offset = parameter<int32_t>(node, 15);

  bool has_sections() const { return (mode & GGML_ROPE_TYPE_MROPE) != 0; }
  int64_t pairs() const { return mode == GGML_ROPE_TYPE_VISION ? n_dims : n_dims / 2; }

  /// With sections a token has four positions. A pair follows one, and has a place in its section.
  struct Place {
    size_t section;
    int64_t within;
  };
  Place place_of(int64_t pair) const {
    if (!has_sections()) return {0, pair};
    int64_t within = pair % (sections[0] + sections[1] + sections[2] + sections[3]);
    if (mode == GGML_ROPE_TYPE_IMROPE) {
      const auto section = static_cast<size_t>(within % 3);
      return {within / 3 < sections[section] ? section : 3, within / 3};
    }
    size_t section = 0;
    for (; within >= sections[section]; ++section) within -= sections[section];
    return {section, within};
  }

  /// YaRN: the pair that turns this often over the context that the model was trained on.
  float pair_that_turns(float times) const {
    const float ratio = static_cast<float>(n_ctx_orig) / (times * 2 * std::numbers::pi_v<float>);
    return static_cast<float>(n_dims) * logarithm(ratio) / (2 * logarithm(freq_base));
  }

  /// What a longer context multiplies a pair's frequency by. YaRN spares the fast pairs.
  float stretch(int64_t pair) const {
    if (ext_factor == 0) return freq_scale;
    const float start = pair_that_turns(beta_fast);
    const float end = pair_that_turns(beta_slow);
    const float low = std::max(0.0F, truncates ? std::floor(start) : start);
    const float high = std::min(static_cast<float>(n_dims - 1), truncates ? std::ceil(end) : end);
    const float ramp = (static_cast<float>(pair) - low) / std::max(0.001F, high - low);
    const float spared = (1 - std::clamp(ramp, 0.0F, 1.0F)) * ext_factor;
    return freq_scale * (1 - spared) + spared;
  }

  float frequency(int64_t pair) const {
    const int64_t steps = mode == GGML_ROPE_TYPE_VISION ? place_of(pair).within : pair;
    const float ratio = raised(freq_base, -2.0F / static_cast<float>(n_dims));
    return raised(ratio, static_cast<float>(steps)) * stretch(pair);
  }

  float magnitude() const {
    return ext_factor == 0 ? attn_factor : attn_factor * (1 + 0.1F * logarithm(1 / freq_scale));
  }
};

/// [tokens, pairs]
Tensor angles_of(const Rotation& r, Plan& plan) {
  const int64_t tokens = r.node.ne[2];
  const int64_t pairs = r.pairs();
  Tensor frequencies = constants(plan, pairs, [&](int64_t pair) { return r.frequency(pair); });
  if (const ggml_tensor* const factors = r.node.src[2]) {
    frequencies = combine(plan, divide, frequencies, view(factors, 1).slice(0, 0, pairs),
                          temporary_like(plan, frequencies));
  }
  const Tensor given = view(r.node.src[1], 1);
  const Tensor positions = temporary_like(plan, given);
  copy(plan, given, positions);
  const Tensor by_section = split(positions, 0, tokens);
  const Tensor angles = plan.temporary(DType::f32, {tokens, pairs});
  for (int64_t begin = 0, end = 0; begin < pairs; begin = end) {
    const size_t section = r.place_of(begin).section;
    while (end < pairs && r.place_of(end).section == section) ++end;
    combine(plan, multiply, by_section.select(0, static_cast<int64_t>(section)).unsqueeze(1),
            frequencies.slice(0, begin, end), angles.slice(1, begin, end));
  }
  return angles;
}

/// [2, tokens, pairs]: the cosines, then the sines.
Tensor tables_of(const Rotation& r, Plan& plan) {
  const Tensor angles = angles_of(r, plan);
  const Tensor tables = plan.lasting(DType::f32, {2, angles.shape[0], angles.shape[1]});
  const Tensor cos = apply(plan, Function::cos_precise, angles, tables.select(0, 0));
  const Tensor sin = apply(plan, Function::sin_precise, angles, tables.select(0, 1));
  const float magnitude = r.magnitude();
  combine(plan, multiply, cos, magnitude, cos);
  combine(plan, multiply, sin, r.node.op == GGML_OP_ROPE_BACK ? -magnitude : magnitude, sin);
  return tables;
}

}  // namespace

void rope(const ggml_tensor& node, Plan& plan) {
  const Rotation r{node};
  require(
      !r.has_sections() || (std::ranges::min(r.sections) >= 0 && std::ranges::max(r.sections) > 0),
      "sections that are not negative or all empty");
  Tensor& tables = plan.shared("rope", node.op, node.op_params, node.src[1], node.src[2]);
  if (!tables.present()) tables = tables_of(r, plan);
  const Tensor x = view(node.src[0]);
  const Tensor y = view(&node);
  if (r.offset > 0) copy(plan, x.slice(-1, 0, r.offset), y.slice(-1, 0, r.offset));
  plan.call(lastbit::rope, {.x = x.slice(-1, r.offset, x.width()),
                            .cos = tables.slice(0, 0, 1),
                            .sin = tables.slice(0, 1, 2),
                            .y = y.slice(-1, r.offset, y.width()),
                            .interleaved = r.mode == GGML_ROPE_TYPE_NORMAL});
}

}  // namespace lastbit::ggml::nodes
