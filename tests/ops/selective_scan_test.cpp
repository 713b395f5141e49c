// The sweep, the float64 oracle and bad input. How calls combine is in serving_test.cpp.

#include <algorithm>
#include <cmath>

#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

using Args = SelectiveScanArgs;

Call generate(Source& source) {
  ScanShape shape = random_scan_shape(source);
  if (source.large && source.chance(0.4)) {  // Mamba-1: many channels with a short state.
    shape.value_width *= shape.key_width / 16;
    shape.key_width = 16;
  }
  Args args = selective_inputs(source, shape);
  int64_t sequences = shape.batch;
  if (shape.batch == 1 && source.chance(0.4)) {
    sequences = source.between(1, 4);
    args.cu_seqlens = source.keep(
        indices_of(random_offsets(source, shape.tokens, sequences), source.index_dtype()));
  }
  const auto state = [&](DType dtype, int64_t slots) {
    const int64_t n = shape.key_width;
    const int64_t p = shape.value_width;
    return source.chance(0.3) ? source.values(dtype, {slots, shape.heads, n, p}).transpose(2, 3)
                              : source.values(dtype, {slots, shape.heads, p, n});
  };
  const DType dtype = source.chance(0.7) ? DType::f32 : source.dtype();
  args.y = Tensor::contiguous(nullptr, args.x.dtype, args.x.dims());
  if (source.chance(0.35)) {
    const Served served = random_serving(source, sequences, random_drafts(source, shape.tokens));
    served.give_to(args);
    args.final_state = args.initial_state = state(dtype, served.slots);
    return call_of(args);
  }
  if (source.chance(0.7)) args.initial_state = state(dtype, sequences);
  if (source.chance(0.3)) {
    args.final_state = args.initial_state;
  } else if (source.chance(0.9)) {
    args.final_state = state(DType::f32, sequences);
    args.final_state.data = nullptr;
  }
  return call_of(args);
}
LASTBIT_SWEEP(selective_scan, generate, 400, 40);

/// The element of a tensor whose axes of length 1 stand for all; `absent` if there is none.
double broadcast_at(const Tensor& t, std::initializer_list<int64_t> index, double absent = 0) {
  int64_t flat = 0;
  for (int axis = 0; axis < t.rank; ++axis) {
    flat = flat * t.shape[axis] + index.begin()[axis] % t.shape[axis];
  }
  return t.present() ? value_at(t, flat) : absent;
}

/// The closed form: token s reaches token t through exp(A * the sum of the steps between them).
double closed_form(const Args& a, int64_t t, int64_t head, int64_t p) {
  const int64_t group = head / (a.x.shape[2] / a.B.shape[2]);
  double y = broadcast_at(a.D, {head, p}) * value_at(a.x, {0, t, head, p});
  double elapsed = 0;
  for (int64_t s = t; s >= 0; --s) {
    double step = broadcast_at(a.dt, {0, s, head, p}) + broadcast_at(a.dt_bias, {head, p});
    step = std::clamp(a.softplus ? std::log1p(std::exp(step)) : step, a.dt_min.value_or(-1e9),
                      a.dt_max.value_or(1e9));
    for (int64_t n = 0; n < a.B.width(); ++n) {
      const double rate = broadcast_at(a.A, {head, p, n});
      y += value_at(a.C, {0, t, group, n}) *
           std::exp(elapsed * (a.log_rates ? -std::exp(rate) : rate)) *
           value_at(a.B, {0, s, group, n}) * step * value_at(a.x, {0, s, head, p});
    }
    elapsed += step;
  }
  const double z = broadcast_at(a.z, {0, t, head, p});
  return a.z.present() ? y * z / (1 + std::exp(-z)) : y;
}

TEST_CASE("selective_scan: float64 oracle") {
  const ScanShape shape{.tokens = 12,
                        .key_heads = 2,
                        .heads = 4,
                        .key_width = 19,
                        .value_width = 5,
                        .dtype = DType::f32};
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Source source(seed, false);
    const Args args = with_y(source, selective_inputs(source, shape));
    std::vector<double> y(args.x.size());
    for (int64_t i = 0; i < args.x.size(); ++i) y[i] = closed_form(args, i / 20, i / 5 % 4, i % 5);
    INFO(to_string(call_of(args)));
    CHECK_OK(closeness_fault(result_of(call_of(args)).output("y"), y, 1e-5, 2e-5));
  }
}

TEST_CASE("selective_scan: the scratch does not grow with the length") {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Source source(seed, false);
    check_scratch_is_constant(with_y(
        source, selective_inputs(source, {.tokens = 3000, .key_width = 4, .value_width = 8})));
  }
}

TEST_CASE("selective_scan: bad input") {
  Source source(0, false);
  const Args good = with_y(source, selective_inputs(source, {1, 2, 2, 4, 3, 5, DType::f32}));
  const auto with = [&](auto member, const auto& value) {
    Args args = good;
    args.dt_min = 0.5;
    args.dt_max = 1;
    args.*member = value;
    return args;
  };
  const auto ones = [&](const Dims& shape) { return source.keep(full(DType::f32, shape, 1)); };
  CHECK_REFUSED(with(&Args::dt_max, 0.1), {"dt_max: expected at least dt_min"});
  CHECK_REFUSED(with(&Args::dt_min, NAN), {"dt_min: expected a number, got NaN"});
  CHECK_REFUSED(with(&Args::dt, ones({1, 2, 4, 2})), {"dt: expected shape", "got [1, 2, 4, 2]"});
  CHECK_REFUSED(with(&Args::A, ones({4, 5})), {"A: expected shape", "got [4, 5]"});
  CHECK_REFUSED(with(&Args::C, ones({1, 2, 2, 4})), {"C: expected shape", "got [1, 2, 2, 4]"});
  CHECK_REFUSED(with(&Args::initial_state, ones({1, 4, 3, 5})), {"initial_state: expected shape"});
  Args groups = with(&Args::B, ones({1, 2, 3, 3}));
  groups.C = groups.B;
  CHECK_REFUSED(groups, {"a number of groups", "got 3"});
}

}  // namespace
}  // namespace lastbit::test
