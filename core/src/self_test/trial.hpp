#pragma once

// A call of the self-test, as an operation's description gives it.

#include <cstdint>
#include <span>

#include "lastbit/tensor.hpp"

namespace lastbit::detail {

struct TrialInput {
  const char* name;
  uint16_t shape[kMaxRank];  // Ends at the first zero.
  uint16_t most = 0;         // The largest value, if it holds indices.
  bool is_encoded = false;   // Whether its last length counts weights in the option `format`.
};

struct TrialOption {
  const char* name;
  const char* choice;  // Null for a number.
  float number = 0;
};

struct Trial {
  const char* operation;
  std::span<const TrialInput> inputs;
  std::span<const TrialOption> options;
  const char* swept;    // An option that takes each of its values in turn, or null.
  bool special_values;  // Whether the inputs include subnormals, infinities and the like.
  uint32_t digests[kUsualFloats.size()];
};

}  // namespace lastbit::detail
