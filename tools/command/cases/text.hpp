#pragma once

// Building messages, and the one exception of the tools.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lastbit/names.hpp"

namespace lastbit::cases {

using Texts = std::vector<std::string>;

/// Bytes outside printable UTF-8 become \xNN, so a file's text cannot drive a terminal.
std::string escaped(std::string_view text);
/// Escaped, cut to a readable length and put in single quotes.
std::string quote(std::string_view text);

void append(std::string& text, std::string_view part);
/// Four significant digits.
void append(std::string& text, double part);
/// "[2, 3]".
void append(std::string& text, const Dims& part);
void append(std::string& text, DType part);
/// "f32, f16 or bf16".
void append(std::string& text, DTypeSet part);
void append(std::string& text, std::integral auto part) { text += std::to_string(part); }

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

std::string join(const Texts& parts, std::string_view separator = ", ");
/// Empty text has no parts.
Texts split(std::string_view text, char separator);
/// In any letter case; `suffix` is in lower case.
bool has_suffix(std::string_view path, std::string_view suffix);
/// "1 case", "2 cases".
std::string counted(int64_t count, std::string_view noun);
/// With spaces after it, up to `width`.
std::string padded(std::string text, size_t width);
/// With so many significant digits, as printf's %g has them.
std::string significant(double value, int digits);
/// Upper case, padded with zeros to `digits`.
std::string hex(uint64_t value, int digits);

bool contains(const auto& list, const auto& value) {
  return std::find(std::begin(list), std::end(list), value) != std::end(list);
}

/// What `text_of`, a function or a member, gives for each item.
Texts texts_of(const auto& items, const auto& text_of) {
  Texts texts;
  texts.reserve(std::size(items));
  for (const auto& item : items) texts.emplace_back(std::invoke(text_of, item));
  return texts;
}

Texts keys_of(const auto& map) {
  return texts_of(map, [](const auto& entry) { return entry.first; });
}

/// The names of the backends or targets that can run here, without the automatic choice.
template <class Enum>
Texts available() {
  Texts usable;
  for (size_t index = 1; index < names(Enum{}).size(); ++index) {
    if (is_available(static_cast<Enum>(index))) usable.emplace_back(names(Enum{})[index]);
  }
  return usable;
}

/// Bad input or usage. Its message is safe to print.
class Error : public std::runtime_error {
 public:
  explicit Error(std::string_view message) : std::runtime_error(escaped(message)) {}
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

inline void require(const Status& status) {
  if (!status.ok()) throw Error(status.message());
}

/// Calls `body`, and puts "`where`: " before the message of any Error.
template <class Body>
auto within(std::string_view where, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(where, ": ", error.what());
  }
}

/// The whole of `text` as a number; the error names `argument`.
int64_t parse_integer(std::string_view argument, std::string_view text);
double parse_real(std::string_view argument, std::string_view text);
/// An enumerator by its name.
template <class Enum>
Enum parse_name(const char* argument, std::string_view text,
                std::span<const char* const> known = names(Enum{})) {
  uint8_t index = 0;
  require(parse_choice(argument, text, known, index));
  return static_cast<Enum>(index);
}
/// One of the dtypes that every kernel works in.
DType parse_float_dtype(const char* argument, std::string_view text, DTypeSet among = kUsualFloats);

}  // namespace lastbit::cases
