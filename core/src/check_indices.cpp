// The checks that read index tensors. Those on a device are checked by the kernels instead.

#include <algorithm>

#include "checker.hpp"
#include "element.hpp"

namespace lastbit::detail {
namespace {

/// The position of an index that repeats an earlier one, or -1. Without a heap, it marks one window
/// of slots at a time.
int64_t find_repeat(const Tensor& indices) {
  constexpr int64_t kWindow = 4096;
  for (int64_t first = 0; first != INT64_MAX;) {
    uint32_t seen[kWindow / 32] = {};
    int64_t next = INT64_MAX;
    for (int64_t row = 0; row < indices.shape[0]; ++row) {
      const int64_t slot = get_index(indices, row);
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

bool Checker::sequences(const Tensor& cu_seqlens, int64_t batch, int64_t tokens, int64_t& count) {
  count = batch;
  if (!cu_seqlens.present()) return true;
  if (!rank(cu_seqlens, 1, "[sequences + 1]")) return false;
  if (batch != 1) return fail(name(cu_seqlens), "a batch of 1 to cut into sequences", batch);
  count = cu_seqlens.shape[0] - 1;
  if (count < 0) return fail(name(cu_seqlens), "at least one offset", "none");
  if (!reads_data()) return true;
  int64_t previous = get_index(cu_seqlens, 0);
  if (previous != 0) return fail(name(cu_seqlens), "a first offset of 0", previous);
  for (int64_t i = 1; i <= count; ++i) {
    const int64_t offset = get_index(cu_seqlens, i);
    if (offset < previous) {
      expected(name(cu_seqlens)) << "offsets that never fall, got " << offset << " after "
                                 << previous << " at index " << i;
      return false;
    }
    previous = offset;
  }
  return previous == tokens || fail(name(cu_seqlens), "a last offset of ", tokens, previous);
}

bool Checker::slots(const Tensor& indices, int64_t rows, int64_t slots) {
  if (!shape(indices, {rows})) return false;
  if (!indices.present() || !reads_data()) return true;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t slot = get_index(indices, row);
    if (slot >= slots) {
      expected(name(indices)) << "slots below " << slots << ", got " << slot << " at index " << row;
      return false;
    }
  }
  const int64_t repeat = rows > 1 ? find_repeat(indices) : -1;
  if (repeat < 0) return true;
  expected(name(indices)) << "distinct slots, got " << get_index(indices, repeat)
                          << " again at index " << repeat;
  return false;
}

bool Checker::not_negative(const Tensor& indices, int64_t rows) {
  if (!shape(indices, {rows})) return false;
  if (!indices.present() || !reads_data()) return true;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t value = get_index(indices, row);
    if (value < 0) {
      expected(name(indices)) << "values of at least 0, got " << value << " at index " << row;
      return false;
    }
  }
  return true;
}

}  // namespace lastbit::detail
