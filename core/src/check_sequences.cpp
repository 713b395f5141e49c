// The checks of packed and served sequences. They are apart from check_indices.cpp, because a
// linker keeps or drops a file's strings together.

#include "checker.hpp"

namespace lastbit::detail {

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

bool Checker::serving(const Serving& serving, const Tensor& cu_seqlens, int64_t tokens,
                      int64_t sequences, std::optional<int64_t> room) {
  const Tensor& indices = serving.state_indices;
  if (!indices.present() && !serving.num_accepted.present())
    return shape(serving.has_initial_state, {sequences});
  const int64_t columns = serving.columns();
  const bool wants_drafts = !room && (serving.has_drafts() || serving.num_accepted.present());
  if (!(wants_drafts ? shape(indices, {sequences, columns}, "[sequences, 1 + drafts]")
                     : shape(indices, {sequences})) ||
      !shape(serving.has_initial_state, {sequences}) || !shape(serving.num_accepted, {sequences}) ||
      !distinct_below(indices, serving.slots, serving.pad_slot)) {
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

}  // namespace lastbit::detail
