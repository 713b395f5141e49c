// However a sequence is cut into calls or joined with others, its bits stay the same.

#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

/// Runs with new outputs.
GatedDeltaRuleArgs computed(Source& source, GatedDeltaRuleArgs args, int64_t sequences,
                            const Setting& setting = reference_setting()) {
  args.final_state = delta_state(source, args, sequences, source.chance(0.5));
  CHECK_OK(run(call_of(args = with_y(source, args)), setting));
  return args;
}

Tensor slot_of(const Tensor& state, int64_t slot) {
  return state.present() ? state.slice(0, slot, slot + 1) : state;
}

TEST_CASE("gated_delta_rule: any split gives the bits of one call") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Source source(seed, seed % 10 == 0);
    ScanShape shape = random_scan_shape(source);
    shape.batch = 1;
    shape.tokens += 2;
    GatedDeltaRuleArgs inputs = delta_inputs(source, shape);
    if (source.chance(0.5)) inputs.initial_state = delta_state(source, inputs, 1, false);
    const GatedDeltaRuleArgs whole = computed(source, inputs, 1);
    std::vector<int64_t> cuts = random_offsets(source, shape.tokens, 6);
    if (seed % 4 == 1) {
      cuts.clear();
      for (int64_t t = 1; t <= shape.tokens; ++t) cuts.push_back(t);
    }
    for (const Setting& setting : backend_settings()) {
      INFO("seed ", seed, ", ", setting.name);
      GatedDeltaRuleArgs split = with_y(source, inputs);
      split.final_state = delta_state(source, inputs, 1, seed % 3 == 0);
      int64_t begin = 0;
      for (const int64_t end : cuts) {
        CHECK_OK(run(call_of(part_of(split, 0, begin, end)), setting));
        split.initial_state = split.final_state;
        begin = end;
      }
      CHECK_BITS(split.y, whole.y);
      CHECK_BITS(split.final_state, whole.final_state);
    }
  }
}

TEST_CASE("gated_delta_rule: packed sequences equal separate ones") {
  constexpr int64_t kSequences = 4;
  for (uint64_t seed = 0; seed < 18; ++seed) {
    Source source(seed, false);
    ScanShape shape = random_scan_shape(source);
    shape.batch = 1;
    shape.tokens += 3;
    const std::vector<int64_t> offsets = random_offsets(source, shape.tokens, kSequences);
    GatedDeltaRuleArgs inputs = delta_inputs(source, shape);
    inputs.cu_seqlens = source.keep(indices_of(offsets));
    if (seed % 3 != 0)
      inputs.initial_state = delta_state(source, inputs, kSequences, seed % 3 == 1);
    for (const Setting& setting : backend_settings()) {
      INFO("seed ", seed, ", ", setting.name);
      const GatedDeltaRuleArgs packed = computed(source, inputs, kSequences, setting);
      for (int64_t i = 0; i < kSequences; ++i) {
        GatedDeltaRuleArgs part = part_of(packed, 0, offsets[i], offsets[i + 1]);
        part.initial_state = slot_of(inputs.initial_state, i);
        const GatedDeltaRuleArgs alone = computed(source, part, 1, setting);
        CHECK_BITS(part.y, alone.y);
        CHECK_BITS(slot_of(packed.final_state, i), alone.final_state);
      }
    }
  }
}

TEST_CASE("gated_delta_rule: a sequence alone equals it among 63 others") {
  Source source(1, false);
  GatedDeltaRuleArgs inputs = delta_inputs(source, {64, 5, 1, 2, 18, 17, DType::f16});
  inputs.initial_state = delta_state(source, inputs, 64, false);
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name);
    const GatedDeltaRuleArgs batch = computed(source, inputs, 64, setting);
    for (const int64_t row : {0, 37, 63}) {
      GatedDeltaRuleArgs part = part_of(batch, row, 0, 5);
      part.initial_state = slot_of(inputs.initial_state, row);
      const GatedDeltaRuleArgs alone = computed(source, part, 1, setting);
      CHECK_BITS(part.y, alone.y);
      CHECK_BITS(slot_of(batch.final_state, row), alone.final_state);
    }
  }
}

TEST_CASE("gated_delta_rule: an empty sequence returns its incoming state, or zeros") {
  Source source(2, false);
  GatedDeltaRuleArgs inputs = delta_inputs(source, {1, 3, 1, 2, 16, 32, DType::bf16});
  inputs.cu_seqlens = source.keep(indices_of({0, 2, 2, 3}));
  const Tensor before = delta_state(source, inputs, 3, false);
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name);
    GatedDeltaRuleArgs args = with_y(source, inputs);
    args.final_state = args.initial_state = source.keep(copy_of(before));
    CHECK_OK(run(call_of(args), setting));
    CHECK_BITS(slot_of(args.final_state, 1), slot_of(before, 1));
    CHECK(bits_of(args.final_state) != bits_of(before));
    CHECK_BITS(slot_of(computed(source, args, 3, setting).final_state, 1), slot_of(before, 1));
    CHECK_BITS(slot_of(computed(source, inputs, 3, setting).final_state, 1),
               full(DType::f32, {1, 2, 16, 32}, 0));
  }
}

TEST_CASE("gated_delta_rule: a padding row outputs zeros, and only the named slot changes") {
  Source source(3, false);
  GatedDeltaRuleArgs inputs = delta_inputs(source, {2, 2, 1, 2, 16, 32, DType::bf16});
  const Tensor before = delta_state(source, inputs, 3, false);
  GatedDeltaRuleArgs live = part_of(inputs, 0, 0, 2);
  live.initial_state = slot_of(before, 1);
  live = computed(source, live, 1);
  inputs.state_indices = source.keep(indices_of({1, -1}));
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name);
    GatedDeltaRuleArgs args = with_y(source, inputs);
    args.initial_state = source.keep(copy_of(before));
    CHECK_OK(run(call_of(args), setting));
    CHECK_BITS(args.y.slice(0, 0, 1), live.y);
    CHECK_BITS(args.y.slice(0, 1, 2), full(DType::bf16, live.y.dims(), 0));
    CHECK_BITS(slot_of(args.initial_state, 0), slot_of(before, 0));
    CHECK_BITS(slot_of(args.initial_state, 1), live.final_state);
    CHECK_BITS(slot_of(args.initial_state, 2), slot_of(before, 2));
  }
}

}  // namespace
}  // namespace lastbit::test
