#include "cases/blueprint.hpp"

#include <algorithm>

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

}  // namespace lastbit::cases
