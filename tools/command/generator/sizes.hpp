#pragma once

// From named sizes to the shapes of an operation's tensors, for the cases and the benchmark.

#include <map>
#include <string>

#include "cases/blueprint.hpp"

namespace lastbit::cases {

using Sizes = std::map<std::string, int64_t>;

/// A sum of products and quotients of sizes and numbers, such as "H+2*padding".
inline int64_t evaluate_length(const std::string& expression, const Sizes& sizes) {
  size_t sign = expression.rfind('+');
  if (sign == std::string::npos) sign = expression.find_last_of("*/");
  if (sign == std::string::npos) {
    return sizes.contains(expression) ? sizes.at(expression) : parse_integer("size", expression);
  }
  const int64_t left = evaluate_length(expression.substr(0, sign), sizes);
  const int64_t right = evaluate_length(expression.substr(sign + 1), sizes);
  if (expression[sign] == '+') return left + right;
  return expression[sign] == '*' ? left * right : left / right;
}

inline Dims shape_of(const Operation& operation, const std::string& tensor, const Sizes& sizes) {
  Dims shape;
  for (const std::string& length : blueprint_of(operation).shapes.at(tensor)) {
    shape.values[shape.rank++] = evaluate_length(length, sizes);
  }
  return shape;
}

}  // namespace lastbit::cases
