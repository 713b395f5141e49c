// The sweep, known values and bad input. How calls combine is in states_test.cpp.

#include "ops/mamba3_siso/common.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

StateForm random_form(Random& random) { return kStateForms[random.between(0, 2)]; }

Call generate(Source& source) {
  const ScanShape shape = random_scan_shape(source);
  Mamba3SisoArgs args = mamba_inputs(source, shape);
  int64_t sequences = shape.batch;
  if (shape.batch == 1 && source.chance(0.4)) {
    sequences = source.between(1, 4);
    const std::vector<int64_t> offsets = random_offsets(source, shape.tokens, sequences);
    args.cu_seqlens = source.keep(indices_of(offsets, source.index_dtype()));
  }
  Mamba3State& in = args.initial_state;
  Mamba3State& out = args.final_state;
  args.y = Tensor::contiguous(nullptr, args.V.dtype, args.V.dims());
  if (source.chance(0.25)) {
    const Served served = random_serving(source, sequences, random_drafts(source, shape.tokens));
    served.give_to(args);
    out = in = mamba_state(source, args, served.slots, kStateForms[source.between(1, 2)]);
    return call_of(args);
  }
  in = mamba_state(source, args, sequences, random_form(source));
  const bool own_dtypes = source.chance(0.3);
  for (const auto part : kStateParts) {
    if (!(in.*part).present()) continue;
    in.*part = source.values(own_dtypes ? source.dtype() : (in.*part).dtype, (in.*part).dims());
  }
  const StateForm form = random_form(source);
  out = mamba_state(source, args, sequences, form);
  if (source.chance(0.3)) {
    for (Tensor* ssm : {&in.ssm, &out.ssm}) {
      if (!ssm->present()) continue;
      *ssm = source.values(ssm->dtype, ssm->transpose(2, 3).dims()).transpose(2, 3);
    }
  }
  const bool in_place = source.chance(0.4);
  for (const auto part : kStateParts) {
    (out.*part).data = nullptr;
    if (in_place && (in.*part).present() && (out.*part).present()) out.*part = in.*part;
  }
  return call_of(args);
}
LASTBIT_SWEEP(mamba3_siso, generate, 300, 40);

/// With no bias, no rotation, no decay, DT = 1 and lambda = 1/2.
Mamba3SisoArgs plain_call(Source& source, const Tensor& q, const Tensor& k, const Tensor& v) {
  const auto constant = [&](const Dims& dims, double value) {
    return source.keep(full(DType::f32, dims, value));
  };
  const Dims per_token = {1, v.shape[2], v.shape[1]};
  const Tensor bias = constant({v.shape[2], k.width()}, 0);
  return {.Q = q,
          .K = k,
          .V = v,
          .ADT = constant(per_token, 0),
          .DT = constant(per_token, 1),
          .Trap = constant(per_token, 0),
          .Q_bias = bias,
          .K_bias = bias,
          .Angles = constant({1, v.shape[1], v.shape[2], 0}, 0)};
}

void check_y(const Mamba3SisoArgs& args, const std::vector<double>& expected) {
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name);
    Sample result = result_of(described(call_of(args)), setting);
    CHECK_BITS(result.output("y"), array_of(args.V.dtype, args.V.dims(), expected));
  }
}

TEST_CASE("mamba3_siso: 4 heads read the key heads 0, 0, 1, 1") {
  Source source(0, false);
  const Array q = array_of(DType::f32, {1, 1, 2, 1}, {2, 20});
  const Array k = array_of(DType::f32, {1, 1, 2, 1}, {3, 5});
  const Array v = full(DType::f32, {1, 1, 4, 1}, 1);
  check_y(plain_call(source, q, k, v), {3, 3, 50, 50});
}

TEST_CASE("mamba3_siso: a strong decay forgets the state and stays finite") {
  Source source(0, false);
  const Array ones = full(DType::f32, {1, 3, 1, 1}, 1);
  const Array v = array_of(DType::f32, {1, 3, 1, 1}, {0x1p100, 2, 20});
  Mamba3SisoArgs args = plain_call(source, ones, ones, v);
  args.ADT = source.keep(array_of(DType::f32, {1, 1, 3}, {0, -200, 0}));
  for (const Math math : kFlavours) {
    args.math = math;
    check_y(args, {0x1p99, 1, 12});
  }
}

TEST_CASE("mamba3_siso: the state's dot product adds runs of 16") {
  // One chain would lose every 1 against 2^24; the second run keeps its sixteen.
  Source source(0, false);
  const Array q = full(DType::f32, {1, 2, 1, 32}, 1);
  const Array k = full(DType::f32, {1, 2, 1, 32}, 1);
  set_value(k, 0, 0x1p24);
  const Array v = array_of(DType::f32, {1, 2, 1, 1}, {1, 0});
  // dot32 folds 2^24 + 1 away and keeps the other 30.
  check_y(plain_call(source, q, k, v), {(0x1p24 + 30) / 2, 0x1p24 + 16});
}

TEST_CASE("mamba3_siso: 16-bit products that underflow or overflow are rounded on their own") {
  for (const auto& [k_size, v_size] : {std::pair{0x1p-70F, 0x1p-70F},
                                       {0x1p-20F, 0x1p-120F},
                                       {0x1p-120F, 0x1p-20F},
                                       {0x1p64F, 0x1p63F},
                                       {0x1p107F, 0x1p20F},
                                       {0x1p20F, 0x1p107F}}) {
    Source source(1, false);
    const Array q = normal(source, DType::bf16, {1, 4, 1, 32}, 0x1p-8F);
    const Array k = normal(source, DType::bf16, {1, 4, 1, 32}, k_size);
    const Array v = normal(source, DType::bf16, {1, 4, 1, 32}, v_size);
    const Call call = described(call_of(plain_call(source, q, k, v)));
    CHECK_OK(agreement_fault(call, source, backend_settings()));
  }
}

TEST_CASE("mamba3_siso: every 16-bit gate, on sums of any size") {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const Math math : kFlavours) {
      Source source(static_cast<uint64_t>(math), false);
      const Dims dims = {1, 512, 1, 128};
      const Array zeros = full(dtype, {1, 512, 1, 1}, 0);
      const Array v = blank(dtype, dims);
      const Array z = blank(dtype, dims);
      for (int64_t i = 0; i < 65536; ++i) {
        // Whole rows of ordinary sums, since one doubtful lane sends its block the exact way.
        if (i / 128 % 4 == static_cast<int64_t>(math)) {
          static_cast<uint16_t*>(v.data)[i] = static_cast<uint16_t>(source.between(0, 65535));
        } else {
          set_value(v, i, source.uniform(-4, 4));
        }
        static_cast<uint16_t*>(z.data)[i] = static_cast<uint16_t>(i);
      }
      Mamba3SisoArgs args = plain_call(source, zeros, zeros, v);
      // Each token is a sequence of its own, so that a NaN stays in its row.
      std::vector<int64_t> offsets(513);
      std::iota(offsets.begin(), offsets.end(), 0);
      args.cu_seqlens = source.keep(indices_of(offsets));
      args.D = source.keep(full(DType::f32, {1}, 0.7654321));
      args.Z = z;
      args.math = math;
      Sample expected = result_of(described(call_of(args)));
      for (const Setting& setting : backend_settings()) {
        INFO(setting.name);
        CHECK_BITS(result_of(described(call_of(args)), setting).output("y"), expected.output("y"));
      }
    }
  }
}

TEST_CASE("mamba3_siso: decoding in place at whole-vector widths, with special values") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    INFO("seed ", seed);
    Source source(seed, false);
    const int64_t key_heads = seed == 0 ? 35 : source.between(1, 3);
    const ScanShape shape = {source.between(1, 2),
                             1,
                             key_heads,
                             key_heads * (seed == 0 ? 2 : source.between(1, 3)),
                             16 * source.between(1, 4),
                             16 * source.between(1, 4)};
    Mamba3SisoArgs args = with_y(source, mamba_inputs(source, shape));
    Mamba3State state = mamba_state(source, args, shape.batch, kStateForms[1 + seed % 2]);
    for (const auto part : kStateParts) {
      if ((state.*part).present())
        state.*part = source.values((state.*part).dtype, (state.*part).dims());
    }
    args.final_state = args.initial_state = state;
    CHECK_OK(agreement_fault(call_of(args), source));
  }
}

TEST_CASE("mamba3_siso: many heads through several chunks") {
  for (const DType dtype : kFloatTypes) {
    Source source(6, false);
    Mamba3SisoArgs args = mamba_inputs(source, {1, 131, 2, 10, 16, 40, dtype});
    args.initial_state = mamba_state(source, args, 1, StateForm::stream);
    CHECK_OK(agreement_fault(described(call_of(args)), source));
  }
}

TEST_CASE("mamba3_siso: lengths around every power of two") {
  Source source(2, false);
  const Mamba3SisoArgs args = mamba_inputs(source, {1, 4097, 1, 1, 4, 3, DType::bf16});
  for (int64_t power = 2; power <= 4096; power *= 2) {
    for (const int64_t tokens : {power - 1, power, power + 1}) {
      const Call call = described(call_of(part_of(args, 0, 0, tokens)));
      CHECK_OK(agreement_fault(call, source, backend_settings()));
    }
  }
}

TEST_CASE("mamba3_siso: tanh is within 4 ULP, and wrapped angles lie in [0, 2 pi)") {
  double worst_tanh = 0;
  double worst_wrap = 0;
  bool in_range = true;
  for (uint32_t bits = 1; bits < detail::kInfinityBits; bits += 4099) {
    for (const float x : {detail::from_bits(bits), -detail::from_bits(bits)}) {
      const double exact = std::tanh(static_cast<double>(x));
      const double unit = std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
      worst_tanh = std::max(worst_tanh, std::abs(detail::tanh_portable(x) - exact) / unit);
      const double wrapped = detail::wrap_angle(x);
      in_range = in_range && wrapped >= 0 && wrapped < 2 * std::numbers::pi;
      if (std::abs(x) > 1e6F) continue;
      worst_wrap = std::max(worst_wrap, std::abs(std::remainder(wrapped - x, detail::kTwoPi)));
    }
  }
  CHECK(worst_tanh <= 4);
  CHECK(worst_wrap <= 0x1p-21);
  CHECK(in_range);
  CHECK(std::isnan(detail::wrap_angle(detail::infinity())));
}

TEST_CASE("mamba3_siso: scratch does not grow with the batch or the length") {
  Source source(3, false);
  check_scratch_is_constant(with_y(source, mamba_inputs(source, {9, 500, 1, 2, 8, 4})));
}

TEST_CASE("mamba3_siso: bad input leaves y and the states untouched") {
  Source source(4, false);
  Mamba3SisoArgs good = with_y(source, mamba_inputs(source, {1, 3, 2, 4, 6, 5, DType::bf16}));
  good.cu_seqlens = source.keep(indices_of({0, 1, 3}));
  good.initial_state = mamba_state(source, good, 2, StateForm::stream);
  good.final_state = good.initial_state;
  CHECK_OK(mamba3_siso(good));
  Mamba3SisoArgs args;
  const auto fresh = [&]() -> Mamba3SisoArgs& { return args = good; };
  const auto zeros = [&](const Dims& dims) { return source.keep(full(DType::f32, dims, 0)); };

  fresh().cu_seqlens = source.keep(indices_of({0, 4, 3}));
  CHECK_REFUSED(args, {"cu_seqlens: expected offsets that never fall, got 3 after 4"});
  fresh().cu_seqlens = source.keep(indices_of({0, 1, 4}));
  CHECK_REFUSED(args, {"cu_seqlens: expected a last offset of 3, got 4"});
  fresh().Q = zeros({1, 3, 3, 6});
  CHECK_REFUSED(args, {"K: expected shape", "got [1, 3, 2, 6]"});
  args.K = args.Q;
  CHECK_REFUSED(args, {"Q: expected a number of heads that divides the 4 of V, got 3"});
  args.K = args.Q = zeros({1, 3, 0, 6});
  CHECK_REFUSED(args, {"Q: expected a number of heads", "got 0"});
  fresh().Angles = zeros({1, 3, 4, 4});
  CHECK_REFUSED(args, {"Angles: expected a last axis of at most N / 2 = 3, got 4"});
  fresh().DT = zeros({1, 3, 4});
  CHECK_REFUSED(args, {"DT: expected shape [B, H, L] = [1, 4, 3], got [1, 3, 4]"});
  fresh().K_bias = zeros({2, 6});
  CHECK_REFUSED(args, {"K_bias: expected shape [H, N] = [4, 6], got [2, 6]"});
  fresh().D = zeros({2});
  CHECK_REFUSED(args, {"D: expected shape [H] = [4], got [2]"});
  fresh().Z = zeros({1, 3, 4, 4});
  CHECK_REFUSED(args, {"Z: expected shape"});
  fresh().y = zeros({1, 3, 4, 5});
  CHECK_REFUSED(args, {"y: expected dtype bf16, got f32"}, Code::invalid_dtype);
  fresh().y = good.V;
  CHECK_REFUSED(args, {"y: expected no overlap with V"});
  fresh().initial_state = state_of(good.initial_state, 0);
  CHECK_REFUSED(args, {"angle_state: expected shape [S, H, A]"});
  fresh().initial_state.ssm = zeros({2, 4, 6, 5});
  CHECK_REFUSED(args, {"ssm_state: expected shape [S, H, P, N] = [2, 4, 5, 6]"});
  fresh().final_state.k = zeros({2, 4, 6});
  CHECK_REFUSED(args, {"k_state: expected dtype bf16, got f32"}, Code::invalid_dtype);
  for (const auto part : kStateParts) {
    if (part == &Mamba3State::gamma) continue;
    fresh().initial_state.*part = {};
    CHECK_REFUSED(args, {"_state: expected a tensor, since"});
    fresh().final_state.*part = {};
    CHECK_REFUSED(args, {"_state: expected a tensor, since"});
  }
  fresh().initial_state = {.gamma = good.initial_state.gamma};
  CHECK_REFUSED(args, {"ssm_state: expected a tensor, since gamma_state is given"});
}

}  // namespace
}  // namespace lastbit::test
