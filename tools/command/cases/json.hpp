#pragma once

// A plain tree in front of nlohmann-json, so that only json.cpp pays for compiling it.

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lastbit/tensor.hpp"

namespace lastbit::cases {

struct Json {
  enum class Kind : uint8_t { null, boolean, integer, real, string, array, object };

  Kind kind = Kind::null;
  int64_t integer = 0;  // Of a boolean or an integer.
  double real = 0;      // Of any number or boolean.
  std::string text;
  std::vector<Json> items;        // Of an array or an object.
  std::vector<std::string> keys;  // Of an object, in order.

  // Implicit, so that values can be written as they are.
  // NOLINTBEGIN(google-explicit-constructor)
  Json() = default;
  Json(Kind empty) : kind(empty) {}
  template <std::integral T>
  Json(T value)
      : kind(std::same_as<T, bool> ? Kind::boolean : Kind::integer),
        integer(static_cast<int64_t>(value)),
        real(static_cast<double>(value)) {}
  Json(double value) : kind(Kind::real), real(value) {}
  Json(std::string value) : kind(Kind::string), text(std::move(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  Json(const Dims& dims);
  Json(const std::vector<std::string>& texts);
  // NOLINTEND(google-explicit-constructor)

  /// Refuses a repeated key, and size, depth or count past the limits.
  static Json parse(std::string_view source);
  /// One line of ASCII. A number that is not finite is written as null.
  std::string dump() const;

  /// Null if there is no such key.
  const Json* find(std::string_view key) const;
  /// Each makes a null value an object or an array first.
  Json& set(std::string_view key, Json value);
  Json& push(Json value);

  /// Itself if it is of that kind; otherwise an error that names `what`.
  const Json& expect(Kind expected, std::string_view what) const;
};

}  // namespace lastbit::cases
