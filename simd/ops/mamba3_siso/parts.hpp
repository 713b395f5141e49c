#pragma once

// The parts of the Mamba-3 kernel. tokens.cpp prepares the tokens; then
// sheets.cpp takes one head through many, or step.cpp many heads through
// one; output.cpp finishes y. scan.cpp shares out the work.

#include <cstdint>

#include "ops/mamba3_siso/common.hpp"
#include "simd/scan/sheets.hpp"

namespace lastbit::detail::simd {

/// One worker's buffers, with an entry for each item of a Stretch.
///
/// A token's v k^T term is added at the start of the next token, as in a stream state. So k and v
/// have an entry before their first, for the token before.
struct MambaSpace {
  /// A head that later workers have sheets of. They may not have read its angle, k and gamma yet,
  /// so these stay here until all have finished. `head` is negative if there is none.
  struct Unwritten {
    int64_t index;
    int64_t head;
  };

  const Mamba3SisoArgs& a;
  Carver<> carver;
  int64_t rows = a.K.width();  // Of the state: N.
  int64_t key_pitch = pitch_for(rows);
  int64_t value_pitch = pitch_for(a.V.width());
  int64_t angle_pitch = padded(a.Angles.width());
  int64_t state_floats = saturating_product(padded(rows), padded(a.V.width()));
  int64_t heads_together = heads_taking_turns(a.V, state_floats);
  Unwritten* unwritten = carver.take<Unwritten>(1);
  float* dt = for_each_item();
  float* rest = for_each_item();  // 1 - lambda.
  float* decay = for_each_item();
  float* gamma = for_each_item();
  float* last_gamma = for_each_item();
  float* weight = for_each_item();  // Of a k in its v k^T term.
  float* direct = for_each_item();  // D + dot(q, k) * gamma.
  float* theta = carver.take(kChunk, angle_pitch);
  float* sin = carver.take(kChunk, angle_pitch);
  float* cos = carver.take(kChunk, angle_pitch);
  float* q_bias = carver.take(kChunk, key_pitch);
  float* k_bias = carver.take(kChunk, key_pitch);
  float* staged_q = carver.take(kChunk, key_pitch);
  float* staged_k = carver.take(kChunk, key_pitch);
  float* q = carver.take(kChunk, key_pitch);
  float* earlier_k = carver.take(key_pitch);
  float* k = carver.take(kChunk, key_pitch);
  float* earlier_v = carver.take(value_pitch);
  float* v = carver.take(kChunk, value_pitch);
  float* y = carver.take(kChunk, value_pitch);
  float* gate = carver.take(kChunk, value_pitch);
  float* sums = carver.take(kChunk, kPadding);  // Unfinished dot products.
  // With theta and last_gamma these are a stream state, whose S is in sheets.
  float* last_k = carver.take(heads_together, key_pitch);
  float* last_v = carver.take(heads_together, value_pitch);
  float* state = carver.take(heads_together, state_floats);
  bool streams_y = false;  // Past the caches.

  float* for_each_item() { return carver.take(padded(kChunk + 1)); }

  /// The same buffers, with the biases and the state of one of the heads that take turns.
  MambaSpace of_head(int64_t turn) const {
    MambaSpace own = *this;
    own.q_bias += turn * key_pitch;
    own.k_bias += turn * key_pitch;
    own.theta += turn * angle_pitch;
    own.last_k += turn * key_pitch;
    own.last_v += turn * value_pitch;
    own.last_gamma += turn;
    own.state += turn * state_floats;
    return own;
  }
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// What is prepared at once: up to kChunk tokens of one head, or heads of one token.
struct Stretch {
  int64_t batch;
  int64_t token;
  int64_t head;
  int64_t count;
  bool along_heads = false;

  int64_t heads() const { return along_heads ? count : 1; }
  /// Of a [B, L, H, width] tensor.
  Grid rows(const Tensor& x, int64_t column = 0) const {
    return grid_at(x, offset_of(x, batch, token, head, column), x.strides[along_heads ? 2 : 1],
                   x.step());
  }
  /// Of a [B, H, L] tensor.
  Run rates(const Tensor& x) const {
    return run_at(x, offset_of(x, batch, head, token), x.strides[along_heads ? 1 : 2]);
  }
};

/// An angle, k or v state, with a row for each head.
inline Grid part_rows(const Tensor& part, const SheetIndex& at) {
  return grid_at(part, offset_of(part, at.slot, at.head, at.column), part.strides[1], part.step());
}

void load_biases(const Mamba3SisoArgs& args, const MambaSpace& space, const Stretch& stretch);
/// Sets dt, rest, decay and gamma.
void prepare_rates(const Mamba3SisoArgs& args, const MambaSpace& space, const Stretch& stretch);
/// Advances theta, which has a row for each head, and sets q, k and direct. Each k is scaled by its
/// `weight`.
void prepare_keys(const Mamba3SisoArgs& args, const MambaSpace& space, const Stretch& stretch);
/// k = R(k * R(weight)) for `count` rows.
void scale_keys(DType dtype, const MambaSpace& space, const float* weights, int64_t count,
                float* k);
/// Whether y can be written past the caches: rows of float32 in whole cache lines.
bool can_stream(const Tensor& y);
/// Adds the direct term to y = S q, gates it and stores it.
void write_y(const Mamba3SisoArgs& args, const MambaSpace& space, const Stretch& stretch,
             int64_t column, int64_t width);

/// The sheet of the workspace's own state that holds this column of v.
HWY_INLINE float* own_sheet(const MambaSpace& space, int64_t column) {
  return space.state + column * padded(space.rows);
}

/// S += ((last_v earlier_k^T) * dt) * rest, on `width` columns of that state.
void add_term(const MambaSpace& space, float dt, float rest, int64_t width);
/// Takes those columns through `count` tokens and sets y = S q, while the pacer runs.
void scan_tokens(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t count, int64_t width,
                 Pacer& pacer);

/// Whether `step_heads` serves these states.
bool can_step(const Mamba3SisoArgs& args);
/// Takes whole heads through a leg of one token, from state to state.
void step_heads(const Mamba3SisoArgs& args, const MambaSpace& space, const Stretch& heads,
                const Leg& leg);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
