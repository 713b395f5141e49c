// The checks that read index tensors. Those on a device are checked by the kernels instead.

#include <algorithm>

#include "checker.hpp"
#include "element.hpp"

namespace lastbit::detail {
namespace {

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

template <class SlotAt>
bool Checker::distinct_below(const Tensor& indices, int64_t count, int64_t slots,
                             const SlotAt& slot_at) {
  if (!indices.present() || !reads_data()) return true;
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

bool Checker::slots(const Tensor& indices, int64_t rows, int64_t slots) {
  return shape(indices, {rows}) &&
         distinct_below(indices, rows, slots, [&](int64_t i) { return get_index(indices, i); });
}

bool Checker::serving(const Serving& serving, const Tensor& cu_seqlens, int64_t tokens,
                      int64_t sequences, std::optional<int64_t> room) {
  const Tensor& indices = serving.state_indices;
  const int64_t columns = serving.columns();
  const bool wants_drafts = !room && (serving.has_drafts() || serving.num_accepted.present());
  if (!(wants_drafts ? shape(indices, {sequences, columns}, "[sequences, 1 + drafts]")
                     : shape(indices, {sequences})) ||
      !shape(serving.has_initial_state, {sequences}) || !shape(serving.num_accepted, {sequences}) ||
      !distinct_below(indices, sequences * columns, serving.slots,
                      [&](int64_t i) { return serving.given_slot(i / columns, i % columns); })) {
    return false;
  }
  const int64_t most = room.value_or(columns);
  for (int64_t index = 0; indices.present() && reads_data() && index < sequences; ++index) {
    const int64_t length = sequence_at(cu_seqlens, tokens, index).length();
    const Serving::Fault fault = serving.fault_of(index, length, most);
    if (fault == Serving::Fault::none) continue;
    if (fault == Serving::Fault::too_many_accepted && serving.num_accepted.present()) {
      expected(name(serving.num_accepted))
          << "1 to " << most << ", got " << serving.accepted(index);
    } else if (fault == Serving::Fault::padded_draft) {
      expected(name(indices)) << "a slot for each token and each accepted one, got padding";
    } else {
      expected(room ? "initial_state" : name(indices))
          << "room for " << length << " tokens of a speculation, got room for " << most;
    }
    status_ << " in sequence " << index;
    return false;
  }
  return true;
}

bool Checker::in_range(const Tensor& indices, int64_t most) {
  for (int64_t i = 0; reads_data() && i < indices.size(); ++i) {
    const int64_t value = indices.rank == 1
                              ? get_index(indices, i)
                              : get_index(indices, i / indices.width(), i % indices.width());
    if (value >= 0 && value <= most) continue;
    Status& status = expected(name(indices));
    (most == INT64_MAX ? status << "values of at least 0" : status << "0 to " << most)
        << ", got " << value << " at index " << i;
    return false;
  }
  return true;
}

}  // namespace lastbit::detail
