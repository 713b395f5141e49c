#pragma once

// Proof, on the machine itself, that this build gives the promised bits. A failure has the code
// `self_test_failed` and names the first thing that differs.

#include <cstddef>

#include "lastbit/context.hpp"
#include "lastbit/export.h"
#include "lastbit/status.hpp"

namespace lastbit {

/// Checks the rules of arithmetic that every kernel relies on, as the library was compiled and in
/// the mode that kernels run in. It links no operation and needs no scratch space.
LASTBIT_API Status self_test_arithmetic();

inline constexpr size_t kSelfTestScratchBytes = 16384;

/// The same, then every function, and every operation in every dtype, against known digests, on the
/// context's backend. It links every operation. In the embedded profile `context.scratch` must hold
/// `kSelfTestScratchBytes` for each thread.
LASTBIT_API Status self_test(const Context& context = {});

}  // namespace lastbit
