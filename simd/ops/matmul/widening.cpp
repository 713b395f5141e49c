// 8-bit operands, as the f16 that the methods take.

#include <algorithm>

#include "math/tensor_core.hpp"
#include "simd/memory/fp8.hpp"
#include "simd/ops/matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

void interleave(uint16_t* terms, int64_t count) {
  for (; count > 0; count -= kInterleavedTerms, terms += kInterleavedTerms) {
    uint16_t old[kInterleavedTerms];
    std::copy_n(terms, kInterleavedTerms, old);
    for (int i = 0; i < kInterleavedTerms; ++i) terms[i] = old[tensor_core::interleaved_term(i)];
  }
}

}  // namespace

Grid widened_lines(const Grid& lines, int64_t count, int64_t depth, const TensorCore& core,
                   uint16_t* buffer) {
  const int64_t padded = round_up(depth, kInterleavedTerms);
  if (lines.step != 1 && lines.row_step == 1) {  // The copy keeps the dense axis.
    for (int64_t place = 0; place < padded; ++place) {
      const auto within = static_cast<int>(place % kInterleavedTerms);
      const int64_t term =
          core.interleaves ? place - within + tensor_core::interleaved_term(within) : place;
      uint16_t* const to = buffer + place * count;
      term < depth ? widen_fp8(lines.transposed().row(term), to, count)
                   : static_cast<void>(std::fill_n(to, count, 0));
    }
    return {buffer, DType::f16, 1, count};
  }
  for (int64_t line = 0; line < count; ++line) {
    uint16_t* const to = buffer + line * padded;
    widen_fp8(lines.row(line), to, depth);
    std::fill(to + depth, to + padded, 0);
    if (core.interleaves) interleave(to, padded);
  }
  return {buffer, DType::f16, padded};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
