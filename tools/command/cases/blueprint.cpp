#include "cases/blueprint.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "blueprints.jsonc.hpp"
#include "cases/case.hpp"

namespace lastbit::cases {

void from_json(const nlohmann::json& name, Fill& fill) {
  constexpr const char* kNames[] = {
      "data", "gate", "logit",     "gate_and_value", "factor", "offset", "cosine",
      "sine", "key",  "log_decay", "fraction",       "mask",   "blocks"};
  fill = parse_name<Fill>("values", name.get<std::string>(), kNames);
}
void from_json(const nlohmann::json& name, Storage& storage) {
  constexpr const char* kNames[] = {"main", "parameter", "f32", "stream"};
  storage = parse_name<Storage>("storage", name.get<std::string>(), kNames);
}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InputPlan, name, nouns, fill, storage, condition)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RowIndexPlan, name, count, optional)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputPlan, name, nouns, in_front_of)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Blueprint, op, sizes, sizes_with, extras, options, size_options,
                                   length_options, rounds_to_bf16, has_draft_slots, shapes, inputs,
                                   row_indices, outputs, suite)

const Blueprint& blueprint_of(const Operation& operation) {
  static const std::vector<Blueprint> kAll =
      nlohmann::json::parse(kBlueprintsJson, nullptr, true, /*ignore_comments=*/true)["blueprints"];
  return *std::ranges::find(kAll, std::string_view(operation.name), &Blueprint::op);
}

std::string_view output_in_front_of(const Operation& operation, std::string_view input) {
  for (const OutputPlan& output : blueprint_of(operation).outputs) {
    if (!input.empty() && output.in_front_of == input) return output.name;
  }
  return {};
}

Texts nouns_of(const Texts& nouns, int rank) {
  if (std::ssize(nouns) == rank) return nouns;
  Texts names;
  names.reserve(static_cast<size_t>(rank));
  for (int axis = 0; axis < rank; ++axis) names.push_back(concat("axis ", axis, " index"));
  return names;
}

Texts output_nouns(const Operation& operation, std::string_view name, int rank) {
  const TensorField* const field = output_field(operation, name);
  if (field == nullptr) return nouns_of({}, rank);
  const auto& outputs = blueprint_of(operation).outputs;
  return nouns_of(std::ranges::find(outputs, field->name, &OutputPlan::name)->nouns, rank);
}

}  // namespace lastbit::cases
