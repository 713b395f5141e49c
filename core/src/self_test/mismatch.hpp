#pragma once

#include <cstdint>

#include "lastbit/status.hpp"

namespace lastbit::detail {

/// "self_test: subject: detail: expected 0x..., got 0x...".
inline Status mismatch(const char* subject, const char* detail, uint32_t expected, uint32_t got) {
  Status status(Code::self_test_failed);
  const auto append = [&](const char* label, uint32_t bits) {
    status << label;
    for (int shift = 28; shift >= 0; shift -= 4) {
      status << std::string_view(&"0123456789ABCDEF"[(bits >> shift) & 15], 1);
    }
  };
  status << "self_test: " << subject << ": " << detail;
  append(": expected 0x", expected);
  append(", got 0x", got);
  return status;
}

}  // namespace lastbit::detail
