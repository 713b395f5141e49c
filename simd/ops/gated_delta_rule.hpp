#pragma once

// The parts of the gated delta rule's kernel. gated_delta_rule_panel.cpp takes a part of one head
// through many tokens, and gated_delta_rule_step.cpp many heads through one. gated_delta_rule.cpp
// prepares the tokens and shares out the work.

#include <algorithm>
#include <cstdint>

#include "ops/gated_delta_rule.hpp"
#include "simd/ops/scan_panels.hpp"

namespace lastbit::detail::simd {

/// One worker's buffers, with an entry for each token of a chunk or each head of a step.
struct DeltaSpace {
  /// Value heads of one group go through a chunk together, sharing its q and k. More than these
  /// would push their states out of the second-level cache.
  static constexpr int64_t kMaxHeadsTogether = 4;

  DeltaSpace(const GatedDeltaRuleArgs& args, std::byte* memory)
      : key_pitch(pitch_for(args.k.width())),
        value_pitch(pitch_for(args.v.width())),
        heads_together(std::min(kMaxHeadsTogether, args.v.shape[2] / args.k.shape[2])) {
    Carver carver(memory);
    q = carver.take(kChunk, key_pitch);
    k = carver.take(kChunk, key_pitch);
    values = carver.take(kChunk, value_pitch);
    decay = carver.take(1, kChunk);
    beta = carver.take(1, kChunk);
    states = carver.take(heads_together * padded(args.k.width()), padded(args.v.width()));
    bytes = carver.bytes();
  }

  int64_t key_pitch;
  int64_t value_pitch;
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
  int64_t value_pitch;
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

/// Takes a panel through the tokens, and replaces its columns of `values` by y. It takes a step of
/// the lookahead for each token but the first.
void scan_panel(const DeltaChunk& chunk, const PanelRoute& route, float* values,
                Lookahead& lookahead);

/// Whether `step_heads` serves these states.
bool can_step(const GatedDeltaRuleArgs& args);
/// Takes up to kChunk whole heads through a sequence of one token, from state to state.
void step_heads(const GatedDeltaRuleArgs& args, const DeltaSpace& space, const Sequence& token,
                int64_t slot, int64_t head, int64_t count);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
