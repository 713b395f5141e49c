#pragma once

#include <span>
#include <string_view>

#include "lastbit/operations.hpp"

namespace lastbit {

/// The names of an enumeration's values, indexed by value. The argument only selects the type.
LASTBIT_API std::span<const char* const> names(DType);
LASTBIT_API std::span<const char* const> names(Device);
LASTBIT_API std::span<const char* const> names(Backend);
LASTBIT_API std::span<const char* const> names(Target);
LASTBIT_API std::span<const char* const> names(Extension);

template <class Enum>
const char* name_of(Enum value) {
  const auto all = names(value);
  return static_cast<size_t>(value) < all.size() ? all[static_cast<size_t>(value)] : "unknown";
}

/// Finds `text` among `choices`, ignoring case and accepting the usual synonyms (`bfloat16`,
/// `torch.bfloat16`, `swish`, ...). The error names `argument` and lists the choices.
LASTBIT_API Status parse_choice(const char* argument, std::string_view text,
                                std::span<const char* const> choices, uint8_t& index);

template <class Enum>
Status parse(const char* argument, std::string_view text, Enum& value) {
  auto index = static_cast<uint8_t>(value);
  Status status = parse_choice(argument, text, names(value), index);
  value = static_cast<Enum>(index);
  return status;
}

}  // namespace lastbit
