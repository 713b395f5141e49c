#pragma once

// What the hardware can do at best: plain copies, and arithmetic that never leaves the registers.

#include <cstddef>
#include <cstdint>
#include <span>

#include "lastbit/context.hpp"

namespace lastbit::bench {

/// Both pointers and the size are multiples of 64.
using Copy = void (*)(std::byte* to, const std::byte* from, size_t bytes);

/// `memcpy`, then the copies with streaming stores that this processor has.
std::span<const Copy> plain_copies();
void copy_on_threads(Copy copy, std::byte* to, const std::byte* from, size_t bytes, int threads);

enum class Mix : uint8_t {
  fma_only,
  fma_and_add,  // Half each: the faster mix where additions have pipes of their own.
};

/// Runs about this many float32 lane operations as independent vector instructions.
void run_at_peak(Mix mix, double lane_operations, Target target, int threads);

}  // namespace lastbit::bench
