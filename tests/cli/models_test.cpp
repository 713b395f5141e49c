// The models behind `explain` restate every operation. These tests hold them to the kernels.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "diagnosis/explain.hpp"
#include "diagnosis/model.hpp"
#include "generator/generate.hpp"

namespace lastbit::cases {
namespace {

/// The values that the model, without faults, gets wrong or does not yield exactly once.
int64_t model_errors(const Case& contents, const std::string& name) {
  const Subject subject(contents, name);
  const Model model = model_of(subject);
  const Array& expected = subject.actual;
  Arithmetic arithmetic(model.dtype, model.math, 0);
  std::vector<int> right(static_cast<size_t>(expected.size()));
  for (int64_t unit = 0; unit < model.units; ++unit) {
    model.run(arithmetic, unit, [&](int64_t position, double value) {
      const uint32_t bits = arithmetic.store(expected.dtype(), value);
      const bool same = same_value(expected.dtype(), bits, expected.bits(position));
      right.at(static_cast<size_t>(position)) += same && model.unit_of(position) == unit ? 1 : 2;
    });
  }
  return expected.size() - std::count(right.begin(), right.end(), 1);
}

TEST_CASE("models: without faults they give the kernels' bits, on the whole suite") {
  std::set<const Operation*> covered;
  for (const SuiteCase& entry : suite({.seed = 1})) {
    const Case contents = generate(entry.recipe);
    covered.insert(contents.operation);
    for (const auto& output : contents.outputs) {
      INFO(entry.name, ": ", output.first);
      if (output.second.size() > 0) CHECK(model_errors(contents, output.first) == 0);
    }
  }
  CHECK(covered.size() == operations().size());
}

TEST_CASE("models: in float64 they are within float32's rounding of the kernels") {
  for (const SuiteCase& entry : suite({.seed = 2})) {
    const Recipe& recipe = entry.recipe;
    if (recipe.dtype != DType::f32 || recipe.values != Values::normal) continue;
    const Case contents = generate(recipe);
    for (const auto& output : contents.outputs) {
      const Array& array = output.second;
      if (array.size() == 0) continue;
      TensorReport report{output.first, {}};
      measure_against_float64(contents, array, Deadline(600), report);
      double largest = 0;
      for (int64_t i = 0; i < array.size(); ++i) {
        largest = std::max(largest, std::abs(array.value(i)));
      }
      const Float64Errors errors = report.float64.value_or(Float64Errors{});
      INFO(entry.name, ": ", output.first);
      CHECK(errors.measured == array.size());
      const bool has_24_bits = array.dtype() == DType::f32 && contents.option("order") != "tf32";
      CHECK(errors.reference.max_abs <= largest * (has_24_bits ? 1e-5 : 0x1p-6));
    }
  }
}

TEST_CASE("models: lastbit's own values keep the limits that it sets for other kernels") {
  for (const SuiteCase& entry : suite({.seed = 3}, {}, {"bf16", "f32", "e4m3"})) {
    const Case contents = generate(entry.recipe);
    // Its accumulator has 16 bits, for PyTorch's sake.
    if (entry.name.starts_with("cumsum") && entry.recipe.dtype != DType::f32) continue;
    // The root of a negative subnormal number is -0 here, and NaN in the formula.
    if (contents.option("function") == "sqrt_ftz") continue;
    for (const auto& [name, array] : contents.outputs) {
      if (array.size() == 0 || !is_float(array.dtype())) continue;
      const Array unlike = array.copy();  // Values that equal the reference would pass unjudged.
      for (int64_t i = 0; i < array.size(); ++i) {
        if (std::isfinite(array.value(i))) unlike.set_bits(i, bits_of(array.dtype(), NAN));
      }
      INFO(entry.name, ": ", name);
      CHECK(judge_by_formula(contents, name, unlike, 0, 2).failure(array.view.dims()) == "");
    }
  }
}

TEST_CASE("models: a search that runs out of time says so") {
  Case contents = generate({.operation = &operation_named("gated_delta_rule")});
  const Array& y = contents.outputs.at("y");
  y.set_bits(y.size() - 1, y.bits(y.size() - 1) ^ 0x100);
  const TensorReport hurried = check_case(contents, {}, {.search_seconds = 0}).tensors.back();
  CHECK(hurried.untried.size() == 2);
  CHECK_FALSE(hurried.float64.has_value());
  CHECK(check_case(contents, {}, {.search_seconds = 600}).tensors.back().untried.empty());
}

}  // namespace
}  // namespace lastbit::cases
