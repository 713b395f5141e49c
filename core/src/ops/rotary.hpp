#pragma once

// The cos and sin tables of `cast_rope` and `rms_rope`.

#include <cstdint>

#include "lastbit/tensor.hpp"

namespace lastbit::detail {

/// Half the rotary width; 0 without tables.
constexpr int64_t rotary_half(const Tensor& cos) { return cos.present() ? cos.width() / 2 : 0; }

/// The offset of a token's row, in a table that may serve the whole batch.
constexpr int64_t rotary_row(const Tensor& table, int64_t batch, int64_t token) {
  return (table.shape[0] == 1 ? 0 : batch * table.strides[0]) + token * table.strides[1];
}

}  // namespace lastbit::detail
