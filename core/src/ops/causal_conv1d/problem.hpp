#pragma once

// The one form that CPU kernels give to the four convolution operations.

#include <cstdint>

#include "element.hpp"
#include "launch.hpp"
#include "ops/causal_conv1d/common.hpp"
#include "ops/serving.hpp"

namespace lastbit::detail {

inline constexpr Tensor kAbsentTensor{};

/// The tokens [begin, end) of a batch row, and where their history is.
struct ConvSequence {
  int64_t row = 0;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t slot = 0;       // In the states; negative for padding.
  int64_t ring = 0;       // The position after the newest entry of the state, modulo its length.
  int64_t kept = 0;       // The entries that it writes to its final state, from the first on.
  bool is_fresh = false;  // Whether its history counts as zeros.

  constexpr int64_t length() const { return end - begin; }
};

/// A sequence with its serving arguments. `entries` is the final state's length.
LASTBIT_HOST_DEVICE ConvSequence served(const Serving& serving, int64_t index,
                                        const Sequence& tokens, int64_t taps, int64_t entries) {
  ConvSequence s{tokens.batch, tokens.begin,           tokens.end, serving.slot(index), 0,
                 entries,      serving.is_fresh(index)};
  if (!serving.num_accepted.present() || s.slot < 0) return s;
  // The history ends with the last accepted token. All but its oldest entry move to the front.
  const int64_t room = entries - taps + 2;
  const int64_t accepted = serving.accepted(index);
  if (accepted < 1 || accepted > room || s.length() > room) s.slot = -1;  // Only on a device.
  s.ring = s.slot < 0 ? 0 : accepted + taps - 2;
  s.kept = tokens.empty() ? 0 : s.length() + taps - 2;
  return s;
}

/// What seq_idx says of a sequence's tokens, for the host and for CUDA. Negative tokens are the
/// initial state's entries, which have the id of the row's first token.
struct ConvIds {
  const Tensor& seq_idx;

  LASTBIT_HOST_DEVICE int64_t id(int64_t row, int64_t token) const {
    if (!seq_idx.present() || seq_idx.shape[1] == 0) return 0;
    return get_index(seq_idx, row, token < 0 ? 0 : token);
  }
  /// Whether a token belongs to no sequence.
  LASTBIT_HOST_DEVICE bool is_padding(const ConvSequence& sequence, int64_t token) const {
    return sequence.slot < 0 || id(sequence.row, token) < 0;
  }
  /// Whether two tokens of a row see each other.
  LASTBIT_HOST_DEVICE bool same_id(int64_t row, int64_t first, int64_t second) const {
    return id(row, first) == id(row, second);
  }
  /// The tokens that a final state follows: the sequence without the padding at its end.
  LASTBIT_HOST_DEVICE ConvSequence trimmed(ConvSequence sequence) const {
    while (sequence.end > sequence.begin && id(sequence.row, sequence.end - 1) < 0) --sequence.end;
    return sequence;
  }
  /// Whether the final state of a `trimmed` sequence keeps a token, or has a zero in its place.
  LASTBIT_HOST_DEVICE bool keeps(const ConvSequence& sequence, int64_t token) const {
    return same_id(sequence.row, token, sequence.end - 1);
  }
};

struct ConvProblem {
  const Tensor& x;
  const Tensor& weight = kAbsentTensor;
  const Tensor& bias = kAbsentTensor;
  const Tensor& residual = kAbsentTensor;
  const Tensor& initial_state = kAbsentTensor;
  const Tensor& cu_seqlens = kAbsentTensor;
  const Tensor& seq_idx = kAbsentTensor;
  const Tensor& state_indices = kAbsentTensor;
  const Tensor& cache_seqlens = kAbsentTensor;
  const Tensor& has_initial_state = kAbsentTensor;
  const Tensor& num_accepted = kAbsentTensor;
  const Tensor& y = kAbsentTensor;
  const Tensor& final_state = kAbsentTensor;
  Activation activation = Activation::identity;
  Order order = Order::bias_last;
  Math math = Math::cuda_fast;
  int64_t pad_slot = -1;

  int64_t tokens() const { return x.shape[1]; }
  int64_t channels() const { return x.shape[2]; }
  int64_t taps() const { return weight.shape[0]; }
  int64_t sequences() const { return cu_seqlens.present() ? cu_seqlens.shape[0] - 1 : x.shape[0]; }

  Serving serving() const {
    return {state_indices, has_initial_state, num_accepted, pad_slot, initial_state.shape[0]};
  }

  /// `sequence` for the update alone, whose firmware then lacks the rest.
  ConvSequence updated_row(int64_t index) const {
    const int64_t entries = final_state.width();
    const bool ring = cache_seqlens.present() && entries > 0;
    return {index,
            0,
            tokens(),
            state_indices.present() ? get_index(state_indices, index) : index,
            ring ? get_index(cache_seqlens, index) % entries : 0,
            entries};
  }

  ConvSequence sequence(int64_t index) const {
    if (cache_seqlens.present()) return updated_row(index);
    return served(serving(), index, sequence_at(cu_seqlens, tokens(), index), taps(),
                  final_state.width());
  }
  bool has_history(const ConvSequence& sequence) const {
    return initial_state.present() && !sequence.is_fresh;
  }

  /// Where the initial state holds the entry `age` tokens before the sequence, from 1 to S.
  int64_t state_position(const ConvSequence& sequence, int64_t age) const {
    return sequence.ring - age + (age > sequence.ring ? initial_state.width() : 0);
  }

  ConvIds ids() const { return {seq_idx}; }
};

inline ConvProblem problem_of(const CausalConv1dArgs& a) {
  return {.x = a.x,
          .weight = a.weight,
          .bias = a.bias,
          .residual = a.residual,
          .initial_state = a.initial_state,
          .cu_seqlens = a.cu_seqlens,
          .seq_idx = a.seq_idx,
          .state_indices = a.state_indices,
          .has_initial_state = a.has_initial_state,
          .num_accepted = a.num_accepted,
          .y = a.y,
          .final_state = a.final_state,
          .activation = a.activation,
          .order = a.order,
          .math = math_of(a),
          .pad_slot = a.pad_slot.value_or(-1)};
}

inline ConvProblem problem_of(const CausalConv1dStatesArgs& a) {
  return {.x = a.x,
          .initial_state = a.initial_state,
          .cu_seqlens = a.cu_seqlens,
          .final_state = a.final_state};
}

inline ConvProblem problem_of(const CausalConv1dUpdateArgs& a) {
  return {.x = a.x,
          .weight = a.weight,
          .bias = a.bias,
          .residual = a.residual,
          .initial_state = a.state,
          .state_indices = a.state_indices,
          .cache_seqlens = a.cache_seqlens,
          .y = a.y,
          .final_state = a.state,
          .activation = a.activation,
          .order = a.order,
          .math = math_of(a)};
}

/// The forward call that is differentiated, without outputs.
inline ConvProblem problem_of(const CausalConv1dBackwardArgs& a) {
  return {.x = a.x,
          .weight = a.weight,
          .bias = a.bias,
          .initial_state = a.initial_state,
          .cu_seqlens = a.cu_seqlens,
          .seq_idx = a.seq_idx,
          .activation = a.activation,
          .order = a.order,
          .math = math_of(a)};
}

namespace reference {

/// Moves the bits if the dtypes agree, and converts otherwise.
void copy_element(const Tensor& from, int64_t from_offset, const Tensor& to, int64_t to_offset);

/// The input that `tap` multiplies for the output at `token`.
float conv_input(const ConvProblem& problem, const ConvSequence& sequence, int64_t token,
                 int64_t channel, int64_t tap);
/// z, the output before its activation.
float conv_sum(const ConvProblem& problem, const ConvSequence& sequence, int64_t token,
               int64_t channel);

}  // namespace reference
}  // namespace lastbit::detail
