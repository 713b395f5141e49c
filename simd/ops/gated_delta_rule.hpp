#pragma once

// The parts of the gated delta rule's kernel. gated_delta_rule_panel.cpp takes a part of one head
// through many tokens, and gated_delta_rule_step.cpp many heads through one. gated_delta_rule.cpp
// prepares the tokens and shares out the work.

#include <cstdint>

#include "ops/gated_delta_rule.hpp"
#include "simd/ops/scan_panels.hpp"

namespace lastbit::detail::simd {

/// One worker's buffers, with an entry for each token of a chunk or each head of a step.
struct DeltaSpace {
  DeltaSpace(const GatedDeltaRuleArgs& args, std::byte* memory)
      : key_pitch(pitch_for(args.k.width())),
        value_pitch(pitch_for(args.v.width())),
        state_floats(saturating_product(padded(args.k.width()), padded(args.v.width()))),
        heads_together(heads_taking_turns(args.v, state_floats)) {
    Carver carver(memory);
    q = carver.take(kChunk, key_pitch);
    k = carver.take(kChunk, key_pitch);
    values = carver.take(kChunk, value_pitch);
    decay = carver.take(1, kChunk);
    beta = carver.take(1, kChunk);
    states = carver.take(heads_together, state_floats);
    bytes = carver.bytes();
  }

  int64_t key_pitch;
  int64_t value_pitch;
  int64_t state_floats;
  int64_t heads_together;
  float* q;
  float* k;
  float* values;
  float* decay;
  float* beta;
  float* states;
  uint64_t bytes;
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Loads rows of q and k, normalised and scaled.
void prepare_keys(const GatedDeltaRuleArgs& args, const DeltaSpace& space, const Rows& q,
                  const Rows& k);

/// Prepared tokens, at least one.
struct DeltaChunk {
  int64_t tokens;
  int64_t rows;  // Of the state: K.
  const float* q;
  const float* k;
  int64_t key_pitch;
  const float* decay;
  const float* beta;
  Rows v;  // Dense, and a whole panel wide.
  Rows y;  // Likewise, in v's dtype. It may be v.
};

/// Where a panel comes from and goes to. Either may be `work`.
struct PanelRoute {
  Panel from;
  Panel to;
  /// The panel's place in between, which stays in the first-level cache.
  float* work;
  /// As many bytes as a panel has are prefetched from this far beyond `from`.
  int64_t upcoming;
};

/// Takes a panel through the tokens, with a step of the lookahead for each but the first.
void scan_panel(const DeltaChunk& chunk, const PanelRoute& route, RowLookahead& lookahead);

/// Whether `step_heads` serves these states.
bool can_step(const GatedDeltaRuleArgs& args);
/// Takes up to kChunk whole heads through a sequence of one token, from state to state.
void step_heads(const GatedDeltaRuleArgs& args, const DeltaSpace& space, const Sequence& token,
                int64_t slot, int64_t head, int64_t count);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
