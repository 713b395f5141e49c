#pragma once

// The parts of the gated delta rule's kernel. sheet.cpp takes a part of one head
// through many tokens, and step.cpp many heads through one. scan.cpp
// prepares the tokens and shares out the work.

#include <cstdint>

#include "ops/gated_delta_rule/common.hpp"
#include "simd/scan/sheets.hpp"

namespace lastbit::detail::simd {

/// One worker's buffers, with an entry for each token of a chunk or each head of a step.
struct DeltaSpace {
  const GatedDeltaRuleArgs& a;
  Carver<> carver;
  int64_t key_pitch = pitch_for(a.k.width());
  int64_t value_pitch = pitch_for(a.v.width());
  int64_t state_floats = saturating_product(padded(a.k.width()), padded(a.v.width()));
  int64_t heads_together = heads_taking_turns(a.v, state_floats);
  float* q = carver.take(kChunk, key_pitch);
  float* k = carver.take(kChunk, key_pitch);
  float* values = carver.take(kChunk, value_pitch);
  float* decay = carver.take(kChunk, a.gk.present() ? key_pitch : 1);
  float* beta = carver.take(kChunk);
  float* states = carver.take(heads_together, state_floats);
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Loads rows of q and k, normalised and scaled.
void prepare_keys(const GatedDeltaRuleArgs& args, const DeltaSpace& space, const Grid& q,
                  const Grid& k, int64_t rows);

/// Sets `decay` from rows of `g` or `gk`, whichever is given.
void prepare_decays(const GatedDeltaRuleArgs& args, const DeltaSpace& space, const Grid& logarithms,
                    int64_t rows);

/// Prepared tokens, at least one.
struct DeltaChunk {
  int64_t tokens;
  int64_t rows;  // Of the state: K.
  const float* q;
  const float* k;
  int64_t key_pitch;
  const float* decay;
  bool decays_by_key;  // `decay` then has a row like those of k for each token.
  const float* beta;
  Grid v;  // Dense, and a whole sheet wide.
  Grid y;  // Likewise, in v's dtype. It may be v.
};

/// Where a sheet comes from and goes to, as dense float32 rows. Either may be `work`.
struct SheetRoute {
  Grid from;
  Grid to;
  /// The sheet's place in between, which stays in the first-level cache.
  float* work;
  /// As many bytes as a sheet has are prefetched from this far beyond `from`.
  int64_t upcoming;
};

/// Takes a sheet through the tokens, with a step of the pacer for each but the first.
void scan_sheet(const DeltaChunk& chunk, const SheetRoute& route, Pacer& pacer);

/// Whether `step_heads` serves these states.
bool can_step(const GatedDeltaRuleArgs& args);
/// Takes up to kChunk whole heads through a sequence of one token, from state to state.
void step_heads(const GatedDeltaRuleArgs& args, const DeltaSpace& space, const Leg& token,
                int64_t head, int64_t count);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
