#include "cases/widened.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cases/blueprint.hpp"
#include "cases/compute.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

constexpr DType kNarrow[] = {DType::bf16, DType::f16};

uint32_t narrow_bits(const Array& array, int64_t position, DType dtype) {
  return bits_of(dtype, static_cast<float>(array.value(position)));
}

bool fits(const Array& array, DType dtype) {
  if (array.dtype() != DType::f32) return false;
  for (int64_t i = 0, size = array.size(); i < size; ++i) {
    const double value = array.value(i);
    if (value_of(dtype, narrow_bits(array, i, dtype)) != value && !std::isnan(value)) return false;
  }
  return true;
}

/// Returns an activation that stays in float32, if there is one.
std::optional<std::string> narrow_what_fits(Case& contents, DType dtype) {
  std::optional<std::string> misfit;
  for (const InputPlan& plan : blueprint_of(*contents.operation).inputs) {
    const auto found = contents.inputs.find(plan.name);
    if (found == contents.inputs.end() || plan.storage == Storage::f32) continue;
    Array& input = found->second;
    input = narrowed(input, dtype).value_or(input);
    // Of the later inputs, an operation may take some in float32.
    if (plan.storage == Storage::main && !misfit) misfit = input.dtype() == dtype ? "" : plan.name;
  }
  return misfit == "" ? std::nullopt : misfit;
}

Texts changed(const Case& before, const Case& after) {
  Texts names;
  for (const auto side : {&Case::inputs, &Case::outputs}) {
    for (const auto& [name, array] : before.*side) {
      if ((after.*side).at(name).dtype() != array.dtype()) names.push_back(name);
    }
  }
  return names;
}

}  // namespace

std::optional<Array> narrowed(const Array& array, DType dtype) {
  if (!contains(kNarrow, dtype) || !fits(array, dtype)) return std::nullopt;
  Array narrow = Array::allocate(dtype, array.view.dims());
  for (int64_t i = 0, size = array.size(); i < size; ++i) {
    narrow.set_bits(i, narrow_bits(array, i, dtype));
  }
  return narrow;
}

std::optional<DType> widened_from(const Array& array) {
  for (const DType dtype : kNarrow) {
    if (!fits(array, dtype)) continue;
    int64_t odd = 0;
    int64_t ordinary = 0;
    for (int64_t i = 0, size = array.size(); i < size; ++i) {
      if (!std::isnormal(array.value(i))) continue;
      ++ordinary;
      odd += narrow_bits(array, i, dtype) & 1;
    }
    if (odd >= 2 && 8 * odd >= ordinary) return dtype;
  }
  return std::nullopt;
}

void narrow_inputs(Case& contents, DType dtype) {
  if (const auto misfit = narrow_what_fits(contents, dtype)) {
    fail(*misfit, ": expected values that ", dtype, " holds, got ",
         contents.inputs.at(*misfit).dtype(), " values that it does not");
  }
}

void narrow_outputs(Case& contents) {
  for (auto& [name, array] : contents.outputs) {
    if (const auto expected = described_output(contents, name)) {
      array = narrowed(array, expected->dtype).value_or(array);
    }
  }
}

Texts narrow_if_evident(Case& contents) {
  const bool was_valid = is_valid(contents);
  for (const DType dtype : kNarrow) {
    const auto is_evidence = [&](const auto& entry) { return widened_from(entry.second) == dtype; };
    if (was_valid && std::ranges::none_of(contents.outputs, is_evidence)) continue;
    for (const bool with_inputs : {false, true}) {
      const bool has_evidence = was_valid || std::ranges::any_of(contents.inputs, is_evidence);
      Case narrow = contents;
      if (with_inputs && (!has_evidence || narrow_what_fits(narrow, dtype))) continue;
      narrow_outputs(narrow);
      const auto is_narrowed = [&](const auto& entry) {
        return entry.second.dtype() != contents.outputs.at(entry.first).dtype();
      };
      if (!is_valid(narrow) || (was_valid && std::ranges::none_of(narrow.outputs, is_narrowed)))
        continue;
      return changed(std::exchange(contents, narrow), narrow);
    }
  }
  return {};
}

}  // namespace lastbit::cases
