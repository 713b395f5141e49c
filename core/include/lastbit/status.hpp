#pragma once

#include <cstdint>
#include <string_view>

#include "lastbit/export.h"

namespace lastbit {

enum class Code : uint8_t {
  ok,
  invalid_argument,
  invalid_dtype,
  unavailable,  // The backend or target is not in this build, or not on this machine.
  out_of_memory,
  device_error,
  self_test_failed,
};

/// The result of a call. It holds its message inline, so reporting an error needs no heap.
class [[nodiscard]] LASTBIT_API Status {
 public:
  static constexpr int kCapacity = 222;

  Status() : Status(Code::ok) {}
  explicit Status(Code code) : code_(code) { message_[0] = '\0'; }

  bool ok() const { return code_ == Code::ok; }
  Code code() const { return code_; }
  /// Empty on success; otherwise "OPERATION: ARGUMENT: expected ..., got ...".
  const char* message() const { return message_; }

  /// Append to the message; what does not fit is dropped.
  Status& operator<<(std::string_view text);
  Status& operator<<(const char* text);
  Status& operator<<(int64_t number);

 private:
  Code code_;
  uint8_t length_ = 0;
  char message_[kCapacity];
};

}  // namespace lastbit
