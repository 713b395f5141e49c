#pragma once

#include <cstdint>
#include <string>

namespace lastbit::cases {

/// A sum of products and quotients, such as "H+2*padding". `term` gives a name's or a number's
/// value.
template <class Term>
int64_t evaluate_length(const std::string& expression, const Term& term) {
  size_t sign = expression.rfind('+');
  if (sign == std::string::npos) sign = expression.find_last_of("*/");
  if (sign == std::string::npos) return term(expression);
  const int64_t left = evaluate_length(expression.substr(0, sign), term);
  const int64_t right = evaluate_length(expression.substr(sign + 1), term);
  if (expression[sign] == '+') return left + right;
  return expression[sign] == '*' ? left * right : left / right;
}

}  // namespace lastbit::cases
