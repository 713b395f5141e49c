#include "cases/text.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <locale>
#include <sstream>

namespace lastbit::cases {
namespace {

/// The length of the character that `text` starts with, in UTF-8; 0 if it is malformed, or is a
/// control, a line break or a mark of direction.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return lead >= ' ' && lead <= '~' ? 1 : 0;
  if (length == 1 || length > std::min<size_t>(4, text.size())) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | static_cast<uint32_t>(next & 0x3F);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0xA0, 0x800, 0x10000};
  constexpr uint32_t kBarred[][2] = {{0x61C, 0x61C},   {0x200B, 0x200F}, {0x2028, 0x202E},
                                     {0x2060, 0x206F}, {0xD800, 0xDFFF}, {0xFFFE, 0xFFFF}};
  const auto holds = [&](const auto& range) { return code >= range[0] && code <= range[1]; };
  return code < kLeast[length] || code > 0x10FFFF || std::ranges::any_of(kBarred, holds) ? 0
                                                                                         : length;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    safe +=
        length > 0 ? text.substr(0, length) : "\\x" + hex(static_cast<unsigned char>(text[0]), 2);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 80;
  return concat("'", escaped(text.substr(0, kLongest)), text.size() > kLongest ? "...'" : "'");
}

void append(std::string& text, std::string_view part) { text += part; }

void append(std::string& text, double part) { text += significant(part, 4); }

void append(std::string& text, const Dims& part) {
  text += '[';
  for (int axis = 0; axis < part.rank && axis < kMaxRank; ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(part.values[axis]);
  }
  text += ']';
}

void append(std::string& text, DType part) { text += name_of(part); }

void append(std::string& text, DTypeSet part) {
  for (const DType dtype : part) text += concat(part.separator(dtype), dtype);
}

std::string join(const Texts& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

Texts split(std::string_view text, char separator) {
  Texts parts(text.empty() ? 0 : 1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

bool has_suffix(std::string_view path, std::string_view suffix) {
  return path.size() >= suffix.size() &&
         std::equal(suffix.rbegin(), suffix.rend(), path.rbegin(), [](char wanted, char got) {
           return wanted == std::tolower(got, std::locale::classic());
         });
}

std::string counted(int64_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string padded(std::string text, size_t width) {
  text.resize(std::max(width, text.size()), ' ');
  return text;
}

std::string significant(double value, int digits) {
  char text[32];
  return {text, static_cast<size_t>(std::snprintf(text, sizeof text, "%.*g", digits, value))};
}

std::string hex(uint64_t value, int digits) {
  std::string text;
  for (int digit = digits - 1; digit >= 0; --digit) {
    text += "0123456789ABCDEF"[(value >> (4 * digit)) & 15];
  }
  return text;
}

int64_t parse_integer(std::string_view argument, std::string_view text) {
  int64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || stop != text.data() + text.size()) {
    fail(argument, ": expected an integer, got ", quote(text));
  }
  return value;
}

double parse_real(std::string_view argument, std::string_view text) {
  double value = 0;
  std::istringstream stream{std::string(text)};  // libc++ before 20 has no from_chars for doubles.
  stream.imbue(std::locale::classic());
  if (!(stream >> value) || !stream.eof() || !std::isfinite(value)) {
    fail(argument, ": expected a finite number, got ", quote(text));
  }
  return value;
}

DType parse_float_dtype(const char* argument, std::string_view text, DTypeSet among) {
  const auto dtype = parse_name<DType>(argument, text);
  if (!among.has(dtype)) fail(argument, ": expected ", among, ", got ", dtype);
  return dtype;
}

}  // namespace lastbit::cases
