// However a sequence is cut into calls or joined with others, its bits stay the same.

#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

void check_same(const Mamba3State& got, const Mamba3State& expected) {
  for (const auto part : kStateParts) {
    if ((expected.*part).present()) CHECK_BITS(got.*part, expected.*part);
  }
}

/// Runs with new outputs.
Mamba3SisoArgs computed(Source& source, Mamba3SisoArgs args, int64_t sequences, StateForm form,
                        const Setting& setting = reference_setting()) {
  args.final_state = mamba_state(source, args, sequences, form);
  CHECK_OK(run(call_of(args = with_y(source, args)), setting));
  return args;
}

TEST_CASE("mamba3_siso: with a stream state any split gives the bits of one call") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Source source(seed, seed % 10 == 0);
    ScanShape shape = random_scan_shape(source);
    shape.batch = 1;
    shape.tokens += 2;
    Mamba3SisoArgs inputs = mamba_inputs(source, shape);
    inputs.initial_state = mamba_state(source, inputs, 1, kStateForms[seed % 3]);
    const Mamba3SisoArgs whole = computed(source, inputs, 1, StateForm::stream);
    std::vector<int64_t> cuts = random_offsets(source, shape.tokens - 1, 6);
    if (seed % 4 == 1) {
      cuts.clear();
      for (int64_t t = 0; t < shape.tokens; ++t) cuts.push_back(t);
    }
    // The first call takes a token, since only then is a four-part state opened as in one call.
    for (int64_t& cut : cuts) ++cut;
    for (const Setting& setting : backend_settings()) {
      INFO("seed ", seed, ", ", setting.name);
      Mamba3SisoArgs split = with_y(source, inputs);
      split.final_state = mamba_state(source, inputs, 1, StateForm::stream);
      int64_t begin = 0;
      for (const int64_t end : cuts) {
        CHECK_OK(run(call_of(part_of(split, 0, begin, end)), setting));
        split.initial_state = split.final_state;
        begin = end;
      }
      CHECK_BITS(split.y, whole.y);
      check_same(split.final_state, whole.final_state);
    }
  }
}

TEST_CASE("mamba3_siso: a call without tokens converts a stream state to four parts") {
  for (const DType dtype : kFloatTypes) {
    Source source(1, false);
    const Mamba3SisoArgs inputs = mamba_inputs(source, {1, 7, 1, 2, 20, 35, dtype});
    const Mamba3SisoArgs direct = computed(source, inputs, 1, StateForm::four_part);
    Mamba3SisoArgs convert = part_of(inputs, 0, 0, 0);
    convert.initial_state = computed(source, inputs, 1, StateForm::stream).final_state;
    CHECK(bits_of(convert.initial_state.ssm) != bits_of(direct.final_state.ssm));
    for (const Setting& setting : backend_settings()) {
      INFO(setting.name);
      check_same(computed(source, convert, 1, StateForm::four_part, setting).final_state,
                 direct.final_state);
    }
  }
}

TEST_CASE("mamba3_siso: a stream state of zeros is a fresh sequence") {
  Source source(2, false);
  Mamba3SisoArgs inputs = mamba_inputs(source, {2, 5, 1, 2, 12, 9, DType::bf16});
  const Mamba3SisoArgs fresh = computed(source, inputs, 2, StateForm::stream);
  for (const auto part : kStateParts) {
    const Tensor& model = fresh.final_state.*part;
    inputs.initial_state.*part = source.keep(full(model.dtype, model.dims(), 0));
  }
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name);
    const Mamba3SisoArgs continued = computed(source, inputs, 2, StateForm::stream, setting);
    CHECK_BITS(continued.y, fresh.y);
    check_same(continued.final_state, fresh.final_state);
  }
}

TEST_CASE("mamba3_siso: packed sequences equal separate ones") {
  constexpr int64_t kSequences = 4;
  for (uint64_t seed = 0; seed < 18; ++seed) {
    Source source(seed, false);
    ScanShape shape = random_scan_shape(source);
    shape.batch = 1;
    shape.tokens += 3;
    const std::vector<int64_t> offsets = random_offsets(source, shape.tokens, kSequences);
    const StateForm form = seed % 2 == 0 ? StateForm::stream : StateForm::four_part;
    Mamba3SisoArgs inputs = mamba_inputs(source, shape);
    inputs.cu_seqlens = source.keep(indices_of(offsets));
    inputs.initial_state = mamba_state(source, inputs, kSequences, kStateForms[seed % 3]);
    for (const Setting& setting : backend_settings()) {
      INFO("seed ", seed, ", ", setting.name);
      const Mamba3SisoArgs packed = computed(source, inputs, kSequences, form, setting);
      for (int64_t i = 0; i < kSequences; ++i) {
        Mamba3SisoArgs part = part_of(packed, 0, offsets[i], offsets[i + 1]);
        part.initial_state = state_of(inputs.initial_state, i);
        const Mamba3SisoArgs alone = computed(source, part, 1, form, setting);
        CHECK_BITS(part.y, alone.y);
        check_same(state_of(packed.final_state, i), alone.final_state);
      }
    }
  }
}

TEST_CASE("mamba3_siso: a sequence alone equals it among 63 others") {
  Source source(3, false);
  Mamba3SisoArgs inputs = mamba_inputs(source, {64, 5, 1, 2, 18, 17, DType::f16});
  inputs.initial_state = mamba_state(source, inputs, 64, StateForm::four_part);
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name);
    const Mamba3SisoArgs batch = computed(source, inputs, 64, StateForm::four_part, setting);
    for (const int64_t row : {0, 37, 63}) {
      Mamba3SisoArgs part = part_of(batch, row, 0, 5);
      part.initial_state = state_of(inputs.initial_state, row);
      const Mamba3SisoArgs alone = computed(source, part, 1, StateForm::four_part, setting);
      CHECK_BITS(part.y, alone.y);
      check_same(state_of(batch.final_state, row), alone.final_state);
    }
  }
}

TEST_CASE("mamba3_siso: an empty sequence returns its incoming state, or zeros") {
  Source source(4, false);
  Mamba3SisoArgs inputs = mamba_inputs(source, {1, 3, 1, 2, 16, 32, DType::bf16});
  inputs.cu_seqlens = source.keep(indices_of({0, 2, 2, 3}));
  for (const Setting& setting : backend_settings()) {
    for (const StateForm form : {StateForm::four_part, StateForm::stream}) {
      INFO(setting.name);
      const Mamba3State before = mamba_state(source, inputs, 3, form);
      Mamba3SisoArgs args = with_y(source, inputs);
      args.final_state = args.initial_state = copy_of(source, before);
      CHECK_OK(run(call_of(args), setting));
      check_same(state_of(args.final_state, 1), state_of(before, 1));
      CHECK(bits_of(args.final_state.ssm) != bits_of(before.ssm));
      check_same(state_of(computed(source, args, 3, form, setting).final_state, 1),
                 state_of(before, 1));

      const Mamba3State zeros = state_of(computed(source, inputs, 3, form, setting).final_state, 1);
      for (const auto part : kStateParts) {
        const Tensor& got = zeros.*part;
        if (got.present()) CHECK_BITS(got, full(got.dtype, got.dims(), 0));
      }
    }
  }
}

TEST_CASE("mamba3_siso: threads that share one head all start from its incoming state") {
  for (const int64_t tokens : {0, 1, 40}) {
    Source source(5, false);
    Mamba3SisoArgs args =
        with_y(source, mamba_inputs(source, {1, tokens, 1, 1, 16, 200, DType::f32}));
    args.final_state = args.initial_state = mamba_state(source, args, 1, StateForm::stream);
    CHECK_OK(agreement_fault(call_of(args), source));
  }
}

}  // namespace
}  // namespace lastbit::test
