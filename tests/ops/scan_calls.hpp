#pragma once

// Random calls of the scans, and parts of them.

#include <cstdint>
#include <optional>
#include <vector>

#include "support/sweep.hpp"

namespace lastbit::test {

struct ScanShape {
  int64_t batch = 1;
  int64_t tokens = 1;
  int64_t key_heads = 1;
  int64_t heads = 1;
  int64_t key_width = 1;
  int64_t value_width = 1;
  /// Of q, k and v. Without it each tensor draws its own, and may hold special values.
  std::optional<DType> dtype{};
};

ScanShape random_scan_shape(Source& source);
/// From 0 to `tokens` in `parts` steps, of which some are empty and some one token long.
std::vector<int64_t> random_offsets(Random& random, int64_t tokens, int64_t parts);

/// Distinct ones below `slots`, of which some are padding.
std::vector<int64_t> random_slots(Random& random, int64_t count, int64_t slots);

/// The arguments with which a server names states, and the size of the pool that they need.
struct Served {
  Tensor state_indices{};
  Tensor has_initial_state{};
  Tensor num_accepted{};
  std::optional<int64_t> pad_slot{};
  int64_t slots = 0;

  template <class Args>
  void give_to(Args& args) const {
    args.state_indices = state_indices;
    args.has_initial_state = has_initial_state;
    args.num_accepted = num_accepted;
    args.pad_slot = pad_slot;
  }
};
/// With `drafts`, a sequence has that many slots, and so at most that many tokens.
Served random_serving(Source& source, int64_t sequences, int64_t drafts = 0);
/// Some calls of few tokens speculate.
int64_t random_drafts(Random& random, int64_t tokens);

/// Inputs and options, without states or outputs.
Mamba3SisoArgs mamba_inputs(Source& source, const ScanShape& shape);
/// `by_channel` gives `gk` in place of `g`.
GatedDeltaRuleArgs delta_inputs(Source& source, const ScanShape& shape, bool by_channel = false);
SelectiveScanArgs selective_inputs(Source& source, const ScanShape& shape);

enum class StateForm : uint8_t { none, four_part, stream };
inline constexpr StateForm kStateForms[] = {StateForm::none, StateForm::four_part,
                                            StateForm::stream};

/// Random and finite, in the dtypes of an output.
Mamba3State mamba_state(Source& source, const Mamba3SisoArgs& args, int64_t sequences,
                        StateForm form);
/// `transposed` stores it as [slots, HV, V, K].
Tensor delta_state(Source& source, const GatedDeltaRuleArgs& args, int64_t slots, bool transposed);

inline constexpr Tensor Mamba3State::*kStateParts[] = {
    &Mamba3State::angle, &Mamba3State::ssm, &Mamba3State::k, &Mamba3State::v, &Mamba3State::gamma};

Mamba3State copy_of(Source& source, Mamba3State state);
/// One sequence's, as a batch of one.
Mamba3State state_of(Mamba3State state, int64_t sequence);

/// The call cut down to the tokens [begin, end) of one batch row, y included, with no cu_seqlens.
Mamba3SisoArgs part_of(Mamba3SisoArgs args, int64_t row, int64_t begin, int64_t end);
GatedDeltaRuleArgs part_of(GatedDeltaRuleArgs args, int64_t row, int64_t begin, int64_t end);
SelectiveScanArgs part_of(SelectiveScanArgs args, int64_t row, int64_t begin, int64_t end);

/// The call with a blank y.
Mamba3SisoArgs with_y(Source& source, Mamba3SisoArgs args);
GatedDeltaRuleArgs with_y(Source& source, GatedDeltaRuleArgs args);
SelectiveScanArgs with_y(Source& source, SelectiveScanArgs args);

/// On every backend, the whole call needs the scratch of its first row's first 100 tokens.
template <class Args>
void check_scratch_is_constant(const Args& args) {
  for (const Setting& setting : backend_settings()) {
    size_t all = 0;
    size_t part = 0;
    CHECK_OK(scratch_size(args, setting.context, all));
    CHECK_OK(scratch_size(part_of(args, 0, 0, 100), setting.context, part));
    CHECK(all == part);
  }
}

}  // namespace lastbit::test
