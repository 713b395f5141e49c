#pragma once

#include <cstdint>

#include "element.hpp"
#include "generated/declarations.hpp"

namespace lastbit::detail::rotary {

/// The pairs of a head that turn.
constexpr int64_t pairs_of(const RopeArgs& a) { return a.cos.width() / (a.full_width ? 2 : 1); }

/// Where a token's row begins in `cos` or `sin`. A position on a device is kept within the table.
LASTBIT_HOST_DEVICE int64_t table_offset(const RopeArgs& a, const Tensor& table, int64_t batch,
                                         int64_t token) {
  int64_t row = a.positions.present() ? get_index(a.positions, batch, token) : token;
  row = row < 0 ? 0 : (row < table.shape[1] ? row : table.shape[1] - 1);
  return offset_of(table, table.shape[0] == 1 ? 0 : batch, row);
}

}  // namespace lastbit::detail::rotary
