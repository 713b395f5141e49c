// The benchmark must time right bits only, on values like a model's.

#include "verify.hpp"

#include <doctest/doctest.h>

#include <cmath>

#include "measure.hpp"
#include "workloads.hpp"

namespace lastbit::bench {
namespace {

constexpr int64_t kRows = 12;  // Of residual's row within the cache.
constexpr int64_t kWidth = 2048;

/// Residual, with a fault on every backend but the reference.
template <void (*kFault)(const Tensor& y), bool kRuns = true>
Status faulty_residual(const void* args, const Context& context) {
  const auto& typed = *static_cast<const ResidualArgs*>(args);
  if (context.backend == Backend::scalar) return residual(typed, context);
  const Status status = kRuns ? residual(typed, context) : Status();
  kFault(typed.y);
  return status;
}

void no_fault(const Tensor& /*y*/) {}

template <int64_t kIndex>
void flip_last_bit(const Tensor& y) {
  static_cast<uint16_t*>(y.data)[kIndex] ^= 1;
}

int64_t verify_residual(decltype(Operation::run) run, const std::vector<Cut>& cuts, Arena& arena) {
  Operation operation = *find_operation("residual");
  operation.run = run;
  arena.clear();
  const std::vector<Row> rows = cpu_rows();
  Problem problem(
      *std::ranges::find_if(
          rows, [](const Row& row) { return describe(row, {}).name() == "residual cache bf16"; }),
      arena);
  Call faulty(operation);
  faulty.at<ResidualArgs>() = problem.call.at<ResidualArgs>();
  problem.call = faulty;
  problem.verified_cuts = cuts;
  return verify(problem, {});
}

TEST_CASE("bench: verification finds one wrong bit, at either end") {
  Arena arena;
  for (const auto& cuts : {std::vector<Cut>{}, std::vector<Cut>{{{"R"}, kRows}}}) {
    CHECK(verify_residual(faulty_residual<no_fault>, cuts, arena) ==
          (cuts.empty() ? kRows : 3) * kWidth);
    CHECK_THROWS_AS(verify_residual(faulty_residual<flip_last_bit<0>>, cuts, arena), Mismatch);
    CHECK_THROWS_AS(
        verify_residual(faulty_residual<flip_last_bit<kRows * kWidth - 1>>, cuts, arena), Mismatch);
  }
}

TEST_CASE("bench: a right result left by an earlier row does not pass for a new one") {
  Arena arena;
  verify_residual(faulty_residual<no_fault>, {}, arena);
  CHECK_THROWS_AS(verify_residual(faulty_residual<no_fault, false>, {}, arena), Mismatch);
}

TEST_CASE("bench: the default flavours are the library's") {
  Arena arena;
  for (const Row& row : cpu_rows()) {
    const bool is_default = !row.math.empty() && row.has_default_math();
    if (!is_default || row.dtype != DType::f32 || row.workload->size != "cache") continue;
    CAPTURE(row.workload->op);
    arena.clear();
    const Problem problem(row, arena);
    Call call = problem.call;
    const auto outputs = [&] {
      require(call.run());
      std::string bytes;
      for (const TensorField& field : call.operation().tensors) {
        if (!field.is_written() || !call.tensor(field).present()) continue;
        bytes += cases::Array::gather(call.tensor(field)).bytes.view;
      }
      return bytes;
    };
    const auto named = outputs();
    require(call.set_choice("math", "automatic"));
    CHECK((outputs() == named));
  }
}

/// Counts the values of the bf16 and f32 outputs whose squares are neither zero nor normal.
int64_t count_extreme_outputs(const Call& call) {
  int64_t count = 0;
  for (const TensorField& field : call.operation().tensors) {
    const Tensor& tensor = call.tensor(field);
    if (!field.is_written() || !tensor.present()) continue;
    const cases::Array array = cases::Array::gather(tensor);
    for (int64_t i = 0; i < array.size(); ++i) {
      const auto value = static_cast<float>(array.value(i));
      if (value != 0 && !std::isnormal(value * value)) ++count;
    }
  }
  return count;
}

TEST_CASE("bench: rows that work in place do not drift towards subnormals") {
  Arena arena;
  for (const Row& row : cpu_rows()) {
    const Workload& workload = *row.workload;
    const bool rotates = workload.op == "rms_rope" && !workload.is_large();
    if (row.dtype != DType::bf16 || !(rotates || workload.variant == kFixedCost)) continue;
    CAPTURE(describe(row, {}).name());
    arena.clear();
    const Problem problem(row, arena);
    Contender contender = contender_for(problem, problem.call, {.threads = 1});
    contender.prepare();
    contender.repeat(kMostCallsInARow);
    CHECK(count_extreme_outputs(problem.call) == 0);
  }
}

TEST_CASE("bench: the timer resets a state before it can drift, however quick the call") {
  int64_t calls = 0;
  int64_t most_calls = 0;
  const Contender counter{[&](int64_t count) { most_calls = std::max(most_calls, calls += count); },
                          [&] { calls = 0; }};
  median_seconds({counter}, 0, Caches::rewarmed);
  CHECK(most_calls > 0);
  CHECK(most_calls <= kMostCallsInARow);
}

}  // namespace
}  // namespace lastbit::bench
