#include "cases/blueprint.hpp"

#include <algorithm>

#include "cases/case.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {

const Blueprint& blueprint_of(const Operation& operation) {
  const auto position = std::ranges::find(operations(), &operation) - operations().begin();
  return blueprints().at(static_cast<size_t>(position));
}

std::string_view output_in_front_of(const Operation& operation, std::string_view input) {
  for (const OutputPlan& output : blueprint_of(operation).outputs) {
    if (!input.empty() && output.in_front_of == input) return output.name;
  }
  return {};
}

std::vector<std::string> nouns_of(std::string_view nouns, int rank) {
  std::vector<std::string> names = split(nouns, ',');
  if (std::ssize(names) == rank) return names;
  names.clear();
  for (int axis = 0; axis < rank; ++axis) names.push_back(concat("axis ", axis, " index"));
  return names;
}

std::vector<std::string> output_nouns(const Operation& operation, std::string_view name, int rank) {
  const TensorField* const field = output_field(operation, name);
  if (field == nullptr) return nouns_of("", rank);
  const auto& outputs = blueprint_of(operation).outputs;
  return nouns_of(std::ranges::find(outputs, field->name, &OutputPlan::name)->nouns, rank);
}

}  // namespace lastbit::cases
