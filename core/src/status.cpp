#include "lastbit/status.hpp"

namespace lastbit {

Status& Status::operator<<(std::string_view text) {
  for (const char letter : text) {
    if (length_ + 1 == kCapacity) break;
    // Messages quote text from files and flags, which must not steer a terminal.
    message_[length_++] = letter >= ' ' && letter <= '~' ? letter : '?';
  }
  message_[length_] = '\0';
  return *this;
}

Status& Status::operator<<(const char* text) {
  // Not strlen, which in a microcontroller's C library is larger than this whole file.
  for (; *text != '\0'; ++text) *this << std::string_view(text, 1);
  return *this;
}

Status& Status::operator<<(int64_t number) {
  char digits[20];
  size_t first = sizeof digits;
  uint64_t rest = number < 0 ? 0 - static_cast<uint64_t>(number) : static_cast<uint64_t>(number);
  do {
    digits[--first] = static_cast<char>('0' + rest % 10);
    rest /= 10;
  } while (rest != 0);
  if (number < 0) digits[--first] = '-';
  return *this << std::string_view(digits + first, sizeof digits - first);
}

}  // namespace lastbit
