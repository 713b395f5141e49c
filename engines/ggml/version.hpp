#pragma once

namespace lastbit::ggml {

/// Refuses a running ggml that differs from the one whose headers the backend was compiled with.
/// ggml changes its structs and the numbers of its operations without changing its version.
void require_same_ggml();

}  // namespace lastbit::ggml
