// The checks that read index tensors. Those on a device are checked by the kernels instead.

#include <algorithm>

#include "checker.hpp"
#include "element.hpp"

namespace lastbit::detail {
namespace {

/// Of one or two axes, counted in row-major order.
int64_t index_at(const Tensor& indices, int64_t i) {
  if (indices.rank == 1) return get_index(indices, i);
  return get_index(indices, i / indices.shape[1], i % indices.shape[1]);
}

/// The position of an index that repeats an earlier one, or -1. Without a heap, it marks one window
/// of slots at a time.
template <class SlotAt>
int64_t find_repeat(int64_t count, const SlotAt& slot_at) {
  constexpr int64_t kWindow = 4096;
  for (int64_t first = 0; first != INT64_MAX;) {
    uint32_t seen[kWindow / 32] = {};
    int64_t next = INT64_MAX;
    for (int64_t row = 0; row < count; ++row) {
      const int64_t slot = slot_at(row);
      if (slot < first) continue;
      if (slot - first >= kWindow) {
        next = std::min(next, slot);
        continue;
      }
      const auto place = static_cast<uint32_t>(slot - first);
      const uint32_t bit = uint32_t{1} << (place % 32);
      uint32_t& word = seen[place / 32];
      if ((word & bit) != 0) return row;
      word |= bit;
    }
    first = next;
  }
  return -1;
}

}  // namespace

bool Checker::distinct_below(const Tensor& indices, int64_t slots, int64_t pad_slot) {
  const int64_t count = reads_data() ? indices.size() : 0;
  const auto slot_at = [&](int64_t i) {
    const int64_t slot = index_at(indices, i);
    return slot == pad_slot ? -1 : slot;
  };
  for (int64_t i = 0; i < count; ++i) {
    const int64_t slot = slot_at(i);
    if (slot >= slots) {
      expected(name(indices)) << "slots below " << slots << ", got " << slot << " at index " << i;
      return false;
    }
  }
  const int64_t repeat = count > 1 ? find_repeat(count, slot_at) : -1;
  if (repeat < 0) return true;
  expected(name(indices)) << "distinct slots, got " << slot_at(repeat) << " again at index "
                          << repeat;
  return false;
}

bool Checker::in_range(const Tensor& indices, int64_t most, int64_t least) {
  if (!reads_data() || indices.size() == 0) return true;
  const int64_t width = indices.width();
  for (int64_t row = 0; row < indices.rows(); ++row) {
    for (int64_t i = 0; i < width; ++i) {
      const int64_t value = indices.rank == 1 ? get_index(indices, i) : get_index(indices, row, i);
      if (value >= least && value <= most) continue;
      Status& status = expected(name(indices));
      if (most == INT64_MAX) {
        status << "values of at least 0";
      } else {
        status << (least == 0 ? "0 to " : "values of at most ") << most;
      }
      status << ", got " << value << " at index " << row * width + i;
      return false;
    }
  }
  return true;
}

}  // namespace lastbit::detail
