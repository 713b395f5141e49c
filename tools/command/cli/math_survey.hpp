#pragma once

// Runs a float32 function on all its inputs, in 256 runs of 2^24 consecutive bit patterns.

#include <cstdint>
#include <optional>
#include <vector>

#include "lastbit/context.hpp"
#include "lastbit/math.hpp"

namespace lastbit::cases::cli {

inline constexpr int kMathRuns = 256;
inline constexpr int64_t kInputsPerRun = int64_t{1} << 24;

/// The first runs are those where most can go wrong; 256 of them are all.
std::vector<int> sample_of_runs(int count);

/// `div_full` has too many pairs to try, so each dividend gets one divisor, a scramble of its bits.
constexpr uint32_t divisor_for(uint32_t input) {
  const uint32_t mixed = input * 0x9E3779B1U;
  return (mixed ^ (mixed >> 15)) * 0x85EBCA6BU;
}

struct Difference {
  uint32_t input = 0;
  uint32_t got = 0;
  uint32_t expected = 0;
};

struct RunResult {
  /// The sum of result * (2 * input + 1) modulo 2^64, both taken as bits.
  uint64_t checksum = 0;
  int64_t differences = 0;  // From the model.
  Difference first;
};

/// One result for each run. The context's threads share the runs out.
std::vector<RunResult> survey(Function function, const std::vector<int>& runs,
                              const Context& context, std::optional<Backend> model);

/// In math_device.cu: the GPU's checksum for each run.
std::vector<uint64_t> device_checksums(Function function, const std::vector<int>& runs);

}  // namespace lastbit::cases::cli
