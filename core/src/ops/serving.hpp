#pragma once

// Which state a sequence starts from, and where it leaves the next one, for the host and for CUDA.
// Indices on a device cannot be checked beforehand, so whatever they hold, a slot that comes from
// here lies within the pool.

#include <cstdint>

#include "element.hpp"

namespace lastbit::detail {

/// The tokens [begin, end) of one row of the batch.
struct Sequence {
  int64_t batch;
  int64_t begin;
  int64_t end;

  constexpr int64_t length() const { return end - begin; }
  constexpr bool empty() const { return begin == end; }
};

LASTBIT_HOST_DEVICE Sequence sequence_at(const Tensor& cu_seqlens, int64_t tokens, int64_t index) {
  if (!cu_seqlens.present()) return {index, 0, tokens};
  return {0, get_index(cu_seqlens, index), get_index(cu_seqlens, index + 1)};
}

/// Tokens that lead from one stored state to another: a whole sequence, or one of its drafts.
struct Leg : Sequence {
  int64_t from;  // Negative for a state of zeros.
  int64_t to;    // Negative for padding, whose outputs are 0.

  constexpr bool is_padding() const { return to < 0; }
};

struct Serving {
  const Tensor& state_indices;
  const Tensor& has_initial_state;
  const Tensor& num_accepted;
  int64_t pad_slot;
  int64_t slots;

  template <class Args>
  static constexpr Serving of(const Args& a, const Tensor& pool) {
    return {a.state_indices, a.has_initial_state, a.num_accepted, a.pad_slot.value_or(-1),
            pool.shape[0]};
  }

  constexpr bool has_drafts() const { return state_indices.rank == 2; }
  /// The slots of one sequence.
  constexpr int64_t columns() const { return has_drafts() ? state_indices.shape[1] : 1; }
  /// The most legs of a sequence, where a row of the batch has this many tokens.
  constexpr int64_t rounds(int64_t tokens) const {
    return tokens > 1 && columns() > 1 ? (tokens < columns() ? tokens : columns()) : 1;
  }

  LASTBIT_HOST_DEVICE int64_t given_slot(int64_t index, int64_t column) const {
    const int64_t slot =
        has_drafts() ? get_index(state_indices, index, column) : get_index(state_indices, index);
    return slot == pad_slot ? -1 : slot;
  }
  /// Negative for padding, which a slot beyond the pool counts as.
  LASTBIT_HOST_DEVICE int64_t slot(int64_t index, int64_t column = 0) const {
    if (!state_indices.present()) return index;
    const int64_t given = column >= 0 && column < columns() ? given_slot(index, column) : -1;
    return given < slots ? given : -1;
  }
  LASTBIT_HOST_DEVICE bool is_fresh(int64_t index) const {
    return has_initial_state.present() && get_index(has_initial_state, index) == 0;
  }
  LASTBIT_HOST_DEVICE int64_t accepted(int64_t index) const {
    return num_accepted.present() ? get_index(num_accepted, index) : 1;
  }

  /// A sequence that has no leg in this round gets empty padding.
  LASTBIT_HOST_DEVICE Leg leg(int64_t index, const Sequence& tokens, int64_t round) const {
    const int64_t first = slot(index);
    const bool is_whole = !has_drafts() || first < 0;
    if (round >= (is_whole ? 1 : tokens.length())) return {{}, -1, -1};
    if (is_whole) return {tokens, is_fresh(index) ? -1 : first, first};
    const int64_t before = round > 0 ? round : (is_fresh(index) ? 0 : accepted(index));
    return {{tokens.batch, tokens.begin + round, tokens.begin + round + 1},
            before > 0 ? slot(index, before - 1) : -1,
            slot(index, round)};
  }

  enum class Fault : uint8_t { none, too_many_accepted, too_many_tokens, padded_draft };

  /// `room` is the most tokens that a state keeps apart. It applies to speculation alone.
  LASTBIT_HOST_DEVICE Fault fault_of(int64_t index, int64_t tokens, int64_t room) const {
    if ((!has_drafts() && !num_accepted.present()) || (columns() > 0 && slot(index) < 0)) {
      return Fault::none;
    }
    if (accepted(index) < 1 || accepted(index) > room) return Fault::too_many_accepted;
    if (tokens > room) return Fault::too_many_tokens;
    for (int64_t i = 1; has_drafts() && (i < tokens || i < accepted(index)); ++i) {
      if (slot(index, i) < 0) return Fault::padded_draft;
    }
    return Fault::none;
  }
};

}  // namespace lastbit::detail
