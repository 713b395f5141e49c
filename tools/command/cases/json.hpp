#pragma once

// nlohmann-json, with limits on what a file may ask for. It is slow to compile, so no other header
// includes this one.

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "lastbit/tensor.hpp"

namespace lastbit::cases {

using Json = nlohmann::ordered_json;
using Kind = Json::value_t;

/// Refuses a repeated key, and size, depth or count past the limits. Integers are signed.
Json parse_json(std::string_view source);
/// One line of ASCII, spaced as Python's `json.dumps` does: the digests of stored cases depend on
/// it. A number that is not finite is written as null.
std::string one_line(const Json& value);
/// `value` if it is of that kind; otherwise an error that names `what`.
const Json& expect(const Json& value, Kind kind, std::string_view what);
const Json& expect(Json&& value, Kind kind, std::string_view what) = delete;
std::map<std::string, std::string> metadata_from_json(const Json& object);

/// Of a number or a boolean.
inline double number_of(const Json& value) {
  return value.is_boolean() ? value.get<bool>() : value.get<double>();
}
inline Json json_of(const Dims& dims) { return std::vector(dims.values, dims.values + dims.rank); }
inline Json or_null(bool is_known, Json value) { return is_known ? std::move(value) : Json(); }

}  // namespace lastbit::cases
