#pragma once

namespace lastbit::detail::simd {

/// Whether AVX-512 has `vdpbf16ps` at the rate of an fma, as AMD's has. Intel's is slower than the
/// two fmas that it replaces.
bool has_fast_bf16_pairs();

}  // namespace lastbit::detail::simd
