#pragma once

// The cos and sin tables that both RoPE operations take.

#include <cstdint>

#include "checker.hpp"
#include "lastbit/tensor.hpp"

namespace lastbit::detail {

/// `x` is [B, T, H, D].
inline bool check_rotary(Checker& c, const Tensor& x, const Tensor& cos, const Tensor& sin) {
  if (!c.needs(cos, sin) || !c.needs(sin, cos)) return false;
  if (!cos.present()) return true;
  const char* const layout = "[B or 1, T, 1, C]";
  for (const Tensor* table : {&cos, &sin}) {
    const int64_t batch = table->rank == 4 && table->shape[0] == 1 ? 1 : x.shape[0];
    if (!c.rank(*table, 4, layout) ||
        !c.shape(*table, {batch, x.shape[1], 1, cos.width()}, layout)) {
      return false;
    }
  }
  if (cos.width() % 2 != 0) return c.fail("cos", "an even rotary width", cos.width());
  return cos.width() <= x.width() ||
         c.fail("cos", "a rotary width of at most ", x.width(), cos.width());
}

/// Half the rotary width; 0 without tables.
constexpr int64_t rotary_half(const Tensor& cos) { return cos.present() ? cos.width() / 2 : 0; }

/// The offset of a token's row, in a table that may serve the whole batch.
constexpr int64_t rotary_row(const Tensor& table, int64_t batch, int64_t token) {
  return (table.shape[0] == 1 ? 0 : batch * table.strides[0]) + token * table.strides[1];
}

}  // namespace lastbit::detail
