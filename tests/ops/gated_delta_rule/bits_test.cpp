// The sweep, known values and bad input. How calls combine is in states_test.cpp.

#include "ops/gated_delta_rule/common.hpp"

#include <cmath>

#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

Call generate(Source& source) {
  const ScanShape shape = random_scan_shape(source);
  GatedDeltaRuleArgs args = delta_inputs(source, shape, source.chance(0.35));
  int64_t sequences = shape.batch;
  if (shape.batch == 1 && source.chance(0.4)) {
    sequences = source.between(1, 4);
    const std::vector<int64_t> offsets = random_offsets(source, shape.tokens, sequences);
    args.cu_seqlens = source.keep(indices_of(offsets, source.index_dtype()));
  }
  const auto state = [&](DType dtype, int64_t slots) {
    const int64_t k = shape.key_width;
    const int64_t v = shape.value_width;
    return source.chance(0.4) ? source.values(dtype, {slots, shape.heads, v, k}).transpose(2, 3)
                              : source.values(dtype, {slots, shape.heads, k, v});
  };
  const DType dtype = source.chance(0.7) ? DType::f32 : source.dtype();
  if (source.chance(0.35)) {
    const Served served = random_serving(source, sequences, random_drafts(source, shape.tokens));
    served.give_to(args);
    args.final_state = args.initial_state = state(dtype, served.slots);
  } else {
    if (source.chance(0.7)) args.initial_state = state(dtype, sequences);
    if (source.chance(0.3)) {
      args.final_state = args.initial_state;
    } else if (source.chance(0.9)) {
      args.final_state = state(DType::f32, sequences);
      args.final_state.data = nullptr;
    }
  }
  args.y = Tensor::contiguous(nullptr, args.v.dtype, args.v.dims());
  return call_of(args);
}
LASTBIT_SWEEP(gated_delta_rule, generate, 400, 50);

/// With no decay, beta = 1 and scale = 1.
GatedDeltaRuleArgs plain_call(Source& source, const Tensor& q, const Tensor& k, const Tensor& v) {
  const Dims per_token = {1, v.shape[1], v.shape[2]};
  return {.q = q,
          .k = k,
          .v = v,
          .g = source.keep(full(DType::f32, per_token, 0)),
          .beta = source.keep(full(DType::f32, per_token, 1)),
          .scale = 1};
}

void check_output(const GatedDeltaRuleArgs& args, const char* name,
                  const std::vector<double>& expected) {
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name);
    Sample result = result_of(described(call_of(args)), setting);
    const Tensor& got = result.output(name);
    CHECK_BITS(got, array_of(got.dtype, got.dims(), expected));
  }
}

TEST_CASE("gated_delta_rule: the L2 norm's epsilon is under the root") {
  Source source(0, false);
  const Array k = array_of(DType::f32, {1, 1, 1, 2}, {0.001, 0});
  const Array v = full(DType::f32, {1, 1, 1, 1}, 1);
  GatedDeltaRuleArgs args = plain_call(source, k, k, v);
  args.l2norm = true;
  const float expected = 0.001F / std::sqrt(0.001F * 0.001F + 1e-6F);
  CHECK(std::abs(expected - 0.70711) < 1e-5);
  check_output(args, "final_state", {expected, 0});
}

TEST_CASE("gated_delta_rule: each key channel decays at its own rate") {
  Source source(0, false);
  const Array q = full(DType::f32, {1, 3, 1, 2}, 1);
  const Array k = array_of(DType::f32, {1, 3, 1, 2}, {1, 0, 0, 1, 0, 0});
  const Array v = array_of(DType::bf16, {1, 3, 1, 1}, {8, 4, 0});
  const Array beta = array_of(DType::f32, {1, 3, 1}, {1, 1, 0});
  const Array gk = array_of(DType::f32, k.dims(), {0, 0, 0, 0, std::log(0.5), std::log(0.25)});
  check_output({.q = q, .k = k, .v = v, .beta = beta, .scale = 1, .gk = gk}, "y", {8, 12, 5});
}

TEST_CASE("gated_delta_rule: the pool holds a state for each draft") {
  Source source(0, false);
  const Array ones = full(DType::f32, {1, 3, 1, 1}, 1);
  const Array v = array_of(DType::f32, ones.dims(), {4, 5, 6});
  GatedDeltaRuleArgs args = plain_call(source, ones, ones, v);
  args.state_indices = source.keep(array_of(DType::i32, {1, 3}, {0, 1, 2}));
  args.final_state = args.initial_state = source.keep(full(DType::f32, {3, 1, 1, 1}, 9));
  check_output(args, "final_state", {4, 5, 6});
}

TEST_CASE("gated_delta_rule: 4 value heads read the key heads 0, 0, 1, 1") {
  Source source(0, false);
  const Array q = array_of(DType::f32, {1, 1, 2, 1}, {1, 10});
  const Array k = array_of(DType::f32, {1, 1, 2, 1}, {3, 5});
  const Array v = full(DType::f32, {1, 1, 4, 1}, 1);
  check_output(plain_call(source, q, k, v), "y", {3, 3, 50, 50});
}

TEST_CASE("gated_delta_rule: a strong decay forgets the state and stays finite") {
  Source source(0, false);
  const Array q = full(DType::f32, {1, 3, 1, 2}, 1);
  const Array k = array_of(DType::f32, {1, 3, 1, 2}, {1, 0, 0, 1, 1, 0});
  const Array v = array_of(DType::f32, {1, 3, 1, 1}, {0x1p100, 2, 10});
  GatedDeltaRuleArgs args = plain_call(source, q, k, v);
  args.g = source.keep(array_of(DType::f32, {1, 3, 1}, {0, -200, 0}));
  for (const Math math : kFlavours) {
    args.math = math;
    check_output(args, "y", {0x1p100, 2, 12});
  }
}

TEST_CASE("gated_delta_rule: products with the state add runs of 16") {
  // One chain would lose every 1 against 2^24; the second run keeps its sixteen.
  Source source(0, false);
  const Array q = full(DType::f32, {1, 1, 1, 32}, 1);
  const Array k = full(DType::f32, {1, 1, 1, 32}, 1);
  set_value(k, 0, 0x1p24);
  const Array v = full(DType::f32, {1, 1, 1, 1}, 1);
  check_output(plain_call(source, q, k, v), "y", {0x1p24 + 16});
}

TEST_CASE("gated_delta_rule: the default scale is K^-0.5, rounded from a double") {
  int64_t wrong = 0;
  for (int64_t width = 1; width <= 65536; ++width) {
    const GatedDeltaRuleArgs args{.k = Tensor::contiguous(nullptr, DType::f32, {1, 1, 1, width})};
    const auto expected = static_cast<float>(std::pow(static_cast<double>(width), -0.5));
    wrong += detail::scale_of(args) != expected ? 1 : 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("gated_delta_rule: lengths around every power of two") {
  Source source(1, false);
  const GatedDeltaRuleArgs args = delta_inputs(source, {1, 4097, 1, 1, 4, 3, DType::bf16});
  for (int64_t power = 2; power <= 4096; power *= 2) {
    for (const int64_t tokens : {power - 1, power, power + 1}) {
      const Call call = described(call_of(part_of(args, 0, 0, tokens)));
      CHECK_OK(agreement_fault(call, source, backend_settings()));
    }
  }
}

TEST_CASE("gated_delta_rule: many value heads on one key head") {
  Source source(2, false);
  const GatedDeltaRuleArgs args = delta_inputs(source, {1, 67, 1, 11, 20, 40, DType::f16});
  CHECK_OK(agreement_fault(described(call_of(args)), source));
}

TEST_CASE("gated_delta_rule: decoding in slots at whole-vector widths, with special values") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    INFO("seed ", seed);
    Source source(seed, false);
    const int64_t key_heads = seed < 2 ? 23 : source.between(1, 2);
    const int64_t heads = key_heads * (seed < 2 ? 3 : source.between(1, 3));
    const int64_t k = seed < 2 ? 16 : source.pick({16, 32, 48, 19});
    const int64_t v = seed < 2 ? 32 : source.pick({32, 64, 128, 160});
    GatedDeltaRuleArgs args = with_y(source, delta_inputs(source, {2, 1, key_heads, heads, k, v}));
    args.state_indices = source.keep(indices_of(random_slots(source, 2, 3)));
    args.final_state = args.initial_state =
        seed % 2 == 0 ? source.values(DType::f32, {3, heads, k, v})
                      : source.values(DType::f32, {3, heads, v, k}).transpose(2, 3);
    CHECK_OK(agreement_fault(call_of(args), source));
  }
}

TEST_CASE("gated_delta_rule: scratch does not grow with the batch or the length") {
  Source source(3, false);
  check_scratch_is_constant(with_y(source, delta_inputs(source, {9, 500, 1, 2, 8, 4})));
}

TEST_CASE("gated_delta_rule: bad input leaves y and the state untouched") {
  Source source(4, false);
  GatedDeltaRuleArgs good = with_y(source, delta_inputs(source, {1, 3, 2, 4, 6, 5, DType::f32}));
  good.cu_seqlens = source.keep(indices_of({0, 1, 3}));
  good.state_indices = source.keep(indices_of({2, 0}));
  good.final_state = good.initial_state = delta_state(source, good, 3, false);
  CHECK_OK(gated_delta_rule(good));
  GatedDeltaRuleArgs args;
  const auto fresh = [&]() -> GatedDeltaRuleArgs& { return args = good; };
  const auto zeros = [&](const Dims& dims) { return source.keep(full(DType::f32, dims, 0)); };

  fresh().cu_seqlens = source.keep(indices_of({0, 4, 3}));
  CHECK_REFUSED(args, {"cu_seqlens: expected offsets that never fall, got 3 after 4"});
  fresh().cu_seqlens = source.keep(indices_of({0, 1, 4}));
  CHECK_REFUSED(args, {"cu_seqlens: expected a last offset of 3, got 4"});
  fresh().state_indices = source.keep(indices_of({0, 3}));
  CHECK_REFUSED(args, {"state_indices: expected slots below 3, got 3"});
  fresh().state_indices = source.keep(indices_of({1, 1}));
  CHECK_REFUSED(args, {"state_indices: expected distinct slots, got 1"});
  fresh().state_indices = source.keep(indices_of({1}));
  CHECK_REFUSED(args, {"state_indices: expected shape [2], got [1]"});
  fresh().state_indices = {};
  CHECK_REFUSED(args, {"initial_state: expected shape [N, HV, K, V] = [2, 4, 6, 5]"});
  fresh().initial_state = {};
  CHECK_REFUSED(args, {"initial_state: expected a tensor, since state_indices is given"});
  fresh().initial_state = good.initial_state.transpose(2, 3);
  CHECK_REFUSED(args, {"initial_state: expected shape", "got [3, 4, 5, 6]"});
  fresh().final_state = zeros({3, 4, 6, 5});
  CHECK_REFUSED(args, {"final_state: expected none or initial_state itself"});
  fresh().final_state = {};
  args.initial_state = good.initial_state.select(0, 0).unsqueeze(0, 3);
  CHECK_REFUSED(args, {"final_state: expected no overlap with itself"});
  fresh().q = zeros({1, 3, 3, 6});
  CHECK_REFUSED(args, {"k: expected shape", "got [1, 3, 2, 6]"});
  args.k = args.q;
  CHECK_REFUSED(args, {"q: expected a number of heads that divides the 4 of v, got 3"});
  fresh().g = zeros({1, 3, 2});
  CHECK_REFUSED(args, {"g: expected shape [B, T, HV] = [1, 3, 4], got [1, 3, 2]"});
  fresh().beta = zeros({1, 3, 4, 5});
  CHECK_REFUSED(args, {"beta: expected shape"});
  fresh().y = good.v;
  CHECK_REFUSED(args, {"y: expected no overlap with v"});
  fresh().scale = std::nan("");
  CHECK_REFUSED(args, {"scale: expected a number that is finite"});
}

}  // namespace
}  // namespace lastbit::test
