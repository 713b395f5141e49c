#include "workloads.hpp"

#include <algorithm>

#include "lastbit/names.hpp"

namespace lastbit::bench {
namespace {

using Shape = Workload::Shape;

void swiglu(Problem& p, const Shape& shape) {
  const int64_t rows = shape[0];
  p.input("x", "RD", p.random({rows, 2 * shape[1]}, normal(2)));
  p.output("y", "RD");
  p.verified_cuts = {{'R', 512}};
}

void residual(Problem& p, const Shape& shape) {
  const int64_t rows = shape[0];
  const int64_t width = shape[1];
  p.input("branch", "RD", p.random({rows, width}));
  p.input("scale", "D", p.random({width}, normal(0.5F)));
  p.input("residual", "RD", p.random({rows, width}));
  p.output("y", "RD");
  p.verified_cuts = {{'R', 512}};
}

void rotary_tables(Problem& p, const Shape& shape) {
  const Dims dims{1, shape[1], 1, shape[3] * 3 / 4};
  p.input("cos", "_T_C", p.random(dims, kCosines));
  p.input("sin", "_T_C", p.random(dims, kSines));
  p.verified_cuts = {{'T', 512}};
}

void cast_rope(Problem& p, const Shape& shape) {
  p.input("x", "BTHD", p.random({shape.data(), 4}));
  rotary_tables(p, shape);
  p.output("y", "BTHD");
}

void rms_rope(Problem& p, const Shape& shape) {
  const auto [batch, tokens, heads, width] = shape;
  const Tensor qkv = p.random({batch, tokens, heads, 3 * width});
  p.input("q", "BTHD", qkv.slice(-1, 0, width));
  p.input("k", "BTHD", qkv.slice(-1, width, 2 * width));
  rotary_tables(p, shape);
  require(p.call().set_number("eps", 1e-6));
  // Rounded rotations drift only over thousands of calls, which a large row never gets.
  if (batch == 1) p.save(qkv);
}

void silu_pad_frames(Problem& p, const Shape& shape) {
  const auto [frames, channels, height, width] = shape;
  p.input("x", "FC_HW", p.random({frames, channels, 1, height, width}, normal(2)));
  require(p.call().set_number("batch", 1));
  require(p.call().set_number("frames", static_cast<double>(frames)));
  require(p.call().set_number("padding", 1));
  require(p.call().set_number("front", 2));
  p.output("y", "BCFHW");
  p.verified_cuts = {{'C', 64}};
}

void gdn_gating(Problem& p, const Shape& shape) {
  const int64_t rows = shape[0];
  const int64_t heads = shape[1];
  p.input("a", "RH", p.random({rows, heads}, normal(2)));
  p.input("b", "RH", p.random({rows, heads}, normal(2)));
  p.input("A_log", "H", p.random({heads}, uniform(0, 2.7F), DType::f32));
  p.input("dt_bias", "H", p.random({heads}, uniform(-4, 1)));
  p.output("g", "RH");
  p.output("beta_out", "RH");
  p.verified_cuts = {{'R', 512}};
}

/// The order in memory of the convolution's activations; the weights follow it.
enum Layout : bool { kBTD, kBDT };
constexpr int64_t kTaps = 4;

Tensor random_in(Layout layout, Problem& p, Dims shape, const Values& values) {
  if (layout == kBTD) return p.random(shape, values);
  std::swap(shape.values[shape.rank - 2], shape.values[shape.rank - 1]);
  return p.random(shape, values).transpose(-2, -1);
}

void conv_inputs(Problem& p, const Shape& shape, Layout activations, Layout weights) {
  p.input("x", "BTD", random_in(activations, p, {shape.data(), 3}, normal()));
  p.input("weight", "WD", random_in(weights, p, {kTaps, shape[2]}, normal(0.5F)));
  p.input("bias", "D", p.random({shape[2]}, normal(0.5F)));
  require(p.call().set_choice("activation", "silu"));
  p.verified_cuts = {{'D', 512}};
}

template <Layout kLayout>
void conv(Problem& p, const Shape& shape) {
  conv_inputs(p, shape, kLayout, kLayout);
  p.output("y", "BTD", kLayout);
}

template <Layout kLayout>
void conv_backward(Problem& p, const Shape& shape) {
  conv_inputs(p, shape, kLayout, kLayout);
  p.input("dy", "BTD", random_in(kLayout, p, {shape.data(), 3}, normal()));
  p.output("dx", "BTD", kLayout);
  p.output("d_weight", "WD", kLayout);
  p.output("d_bias", "D");
}

/// Weights [D, W] and states [B, D, W], as models keep them.
void conv_update(Problem& p, const Shape& shape) {
  conv_inputs(p, shape, kBTD, kBDT);
  p.state("state", "state", "BDS", p.random({shape[0], shape[2], kTaps}));
  p.output("y", "BTD");
}

/// Tokens, heads, N, P. One token advances a stream state in place; more start from nothing.
void mamba3_siso(Problem& p, const Shape& shape) {
  const auto [tokens, heads, n, width] = shape;
  const int64_t angles = n / 4;
  p.input("Q", "BT_N", p.random({p.batch, tokens, 1, n}));
  p.input("K", "BT_N", p.random({p.batch, tokens, 1, n}));
  p.input("V", "BTHP", p.random({p.batch, tokens, heads, width}));
  p.input("ADT", "BHT", p.random({p.batch, heads, tokens}, uniform(-0.3F, -0.005F), DType::f32));
  p.input("DT", "BHT", p.random({p.batch, heads, tokens}, uniform(0.001F, 0.1F), DType::f32));
  p.input("Trap", "BHT", p.random({p.batch, heads, tokens}));
  p.input("Q_bias", "HN", p.random({heads, n}, normal(0.5F), DType::f32));
  p.input("K_bias", "HN", p.random({heads, n}, normal(0.5F), DType::f32));
  p.input("Angles", "BTHA", p.random({p.batch, tokens, heads, angles}, normal(), DType::f32));
  p.input("D", "H", p.random({heads}, normal(), DType::f32));
  p.input("Z", "BTHP", p.random({p.batch, tokens, heads, width}));
  const auto state = [&p, decoding = tokens == 1](const char* name, const char* axes,
                                                  const Dims& dims, DType dtype) {
    if (!decoding) return p.output(name, axes);
    p.state(name, name, axes, p.random(dims, uniform(0, 0.1F), dtype));
  };
  state("angle_state", "BHA", {p.batch, heads, angles}, DType::f32);
  state("ssm_state", "BHPN", {p.batch, heads, width, n}, DType::f32);
  state("k_state", "BHN", {p.batch, heads, n}, p.dtype());
  state("v_state", "BHP", {p.batch, heads, width}, p.dtype());
  if (tokens == 1) state("gamma_state", "BH", {p.batch, heads}, DType::f32);
  p.output("y", "BTHP");
  p.verified_cuts = {{'H', heads}, {'P', 32}};
  // For each token and state element: the decay, the fma of the dot, v * k, and its addition.
  p.lane_operations = 4.0 * static_cast<double>(p.batch * tokens * heads * n * width);
  p.multiplying_share = 0.75;
}

/// Tokens, key heads, value heads, K = V. One token advances the state in place.
void gated_delta_rule(Problem& p, const Shape& shape) {
  const auto [tokens, key_heads, heads, width] = shape;
  p.input("q", "BTHK", p.random({p.batch, tokens, key_heads, width}));
  p.input("k", "BTHK", p.random({p.batch, tokens, key_heads, width}));
  p.input("v", "BTHV", p.random({p.batch, tokens, heads, width}));
  p.input("g", "BTH", p.random({p.batch, tokens, heads}, uniform(-0.3F, -0.005F), DType::f32));
  p.input("beta", "BTH", p.random({p.batch, tokens, heads}, uniform(0.05F, 0.95F)));
  require(p.call().set_number("l2norm", 1));
  if (tokens == 1) {
    p.state("initial_state", "final_state", "BHKV",
            p.random({p.batch, heads, width, width}, normal(0.1F), DType::f32));
  } else {
    p.output("final_state", "BHKV");
  }
  p.output("y", "BTHV");
  p.verified_cuts = {{'H', key_heads}, {'V', 128}};
  // For each token and state element: the decay, and an fma each for S^T k, the update and S^T q.
  p.lane_operations = 4.0 * static_cast<double>(p.batch * tokens * heads * width * width);
  p.multiplying_share = 1;
}

using enum Size;

// A cache row moves under 512 KiB in float32.
constexpr Workload kWorkloads[] = {
    {"swiglu", "", large, swiglu, {8192, 8192}, 0.85, 0.75},
    {"swiglu", "", cache, swiglu, {3, 8192}},
    {"swiglu", "", decode, swiglu, {1, 8192}},
    {"swiglu", kFixedCost, decode, swiglu, {1, 16}},

    {"residual", "", large, residual, {32768, 2048}, 0.85, 0.85},
    {"residual", "", cache, residual, {12, 2048}},
    {"residual", "", decode, residual, {1, 2048}},
    {"residual", kFixedCost, decode, residual, {1, 16}},

    {"cast_rope", "", large, cast_rope, {4, 8192, 32, 64}, 0.85, 0.6},
    {"cast_rope", "", cache, cast_rope, {1, 24, 32, 64}},
    {"cast_rope", "", decode, cast_rope, {1, 1, 32, 64}},
    {"cast_rope", kFixedCost, decode, cast_rope, {1, 1, 1, 64}},

    {"rms_rope", "", large, rms_rope, {4, 8192, 32, 64}, 0.85, 0.6},
    {"rms_rope", "", cache, rms_rope, {1, 12, 32, 64}},
    {"rms_rope", "", decode, rms_rope, {1, 1, 32, 64}},
    {"rms_rope", kFixedCost, decode, rms_rope, {1, 1, 1, 64}},

    {"silu_pad_frames", "", large, silu_pad_frames, {17, 64, 256, 256}, 0.85, 0.5},
    {"silu_pad_frames", "", cache, silu_pad_frames, {4, 2, 64, 64}},
    {"silu_pad_frames", kFixedCost, decode, silu_pad_frames, {1, 1, 2, 2}},

    {"gdn_gating", "", large, gdn_gating, {1048576, 32}, 0.6, 0.4},
    {"gdn_gating", "", cache, gdn_gating, {512, 32}},
    {"gdn_gating", "", decode, gdn_gating, {1, 32}},
    {"gdn_gating", kFixedCost, decode, gdn_gating, {1, 8}},

    {"causal_conv1d", "BTD", large, conv<kBTD>, {4, 4096, 4096}, 0.85, 0.5},
    {"causal_conv1d", "BDT", large, conv<kBDT>, {4, 4096, 4096}, 0.85, 0.5},
    {"causal_conv1d", "BTD 10x length", large, conv<kBTD>, {1, 40960, 4096}},
    {"causal_conv1d", "BDT 10x length", large, conv<kBDT>, {1, 40960, 4096}},
    {"causal_conv1d", "BTD", cache, conv<kBTD>, {1, 128, 256}},
    {"causal_conv1d", "BDT", cache, conv<kBDT>, {1, 256, 128}},
    {"causal_conv1d", kFixedCost, decode, conv<kBTD>, {1, 1, 16}},

    {"causal_conv1d_backward", "BTD", large, conv_backward<kBTD>, {4, 4096, 4096}, 0.6, 0.4},
    {"causal_conv1d_backward", "BDT", large, conv_backward<kBDT>, {4, 4096, 4096}, 0.6, 0.4},
    {"causal_conv1d_backward", "BTD 10x length", large, conv_backward<kBTD>, {1, 40960, 4096}},
    {"causal_conv1d_backward", "BDT 10x length", large, conv_backward<kBDT>, {1, 40960, 4096}},
    {"causal_conv1d_backward", "BTD", cache, conv_backward<kBTD>, {1, 96, 256}},
    {"causal_conv1d_backward", "BDT", cache, conv_backward<kBDT>, {1, 256, 96}},

    {"causal_conv1d_update", "B1", decode, conv_update, {1, 1, 8192}},
    {"causal_conv1d_update", "B32", decode, conv_update, {32, 1, 8192}},
    {"causal_conv1d_update", kFixedCost, decode, conv_update, {1, 1, 16}},

    {"mamba3_siso", "", large, mamba3_siso, {2048, 32, 128, 64}, 0.6, 0.6},
    {"mamba3_siso", kTenfold, large, mamba3_siso, {20480, 32, 128, 64}},
    {"mamba3_siso", "", cache, mamba3_siso, {48, 4, 128, 64}},
    {"mamba3_siso", "", decode, mamba3_siso, {1, 32, 128, 64}},
    {"mamba3_siso", kFixedCost, decode, mamba3_siso, {1, 1, 16, 1}},

    {"gated_delta_rule", "", large, gated_delta_rule, {2048, 16, 32, 128}, 0.6, 0.6},
    {"gated_delta_rule", kTenfold, large, gated_delta_rule, {20480, 16, 32, 128}},
    {"gated_delta_rule", "", cache, gated_delta_rule, {48, 1, 2, 128}},
    {"gated_delta_rule", "", decode, gated_delta_rule, {1, 16, 32, 128}},
    {"gated_delta_rule", kFixedCost, decode, gated_delta_rule, {1, 1, 1, 4}},
};

bool has_flavours(const Operation& operation) {
  return std::ranges::any_of(operation.options,
                             [](const auto& option) { return option.type == OptionType::math; });
}

}  // namespace

Math default_math(std::string_view op, DType dtype) {
  const bool precise = op == "mamba3_siso" || (op == "silu_pad_frames" && dtype == DType::f16);
  return precise ? Math::cuda_precise : Math::cuda_fast;
}

std::vector<Row> all_rows() {
  std::vector<Row> rows;
  for (const Workload& workload : kWorkloads) {
    const Operation* operation = find_operation(workload.op);
    const bool flavours = has_flavours(*operation);
    const auto add = [&](DType dtype, Math math) {
      rows.push_back({&workload, dtype, flavours ? std::optional(math) : std::nullopt});
    };
    add(DType::bf16, default_math(workload.op, DType::bf16));
    if (workload.variant == kFixedCost || workload.is_tenfold()) continue;
    add(DType::f16, default_math(workload.op, DType::f16));
    add(DType::f32, Math::portable);
    if (!flavours) continue;
    add(DType::f32, Math::cuda_fast);
    add(DType::f32, Math::cuda_precise);
  }
  return rows;
}

Problem build(const Row& row, Arena& arena) {
  arena.clear();
  Problem problem(*find_operation(row.workload->op), row.dtype, arena);
  if (row.math) require(problem.call().set_choice("math", name_of(*row.math)));
  problem.batch = row.workload->batch;
  row.workload->build(problem, row.workload->shape);
  if (row.workload->size != large) problem.verified_cuts.clear();
  return problem;
}

}  // namespace lastbit::bench
