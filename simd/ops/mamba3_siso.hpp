#pragma once

// The parts of the Mamba-3 kernel. mamba3_siso_tokens.cpp prepares the tokens; then
// mamba3_siso_panels.cpp takes one head through many, or mamba3_siso_step.cpp many heads through
// one; mamba3_siso_output.cpp finishes y. mamba3_siso.cpp shares out the work.

#include <cstdint>

#include "ops/mamba3_siso.hpp"
#include "simd/ops/scan_panels.hpp"

namespace lastbit::detail::simd {

/// One worker's buffers, with an entry for each item of a Stretch.
///
/// A token's v k^T term is added at the start of the next token, as in a stream state. So k and v
/// have an entry before their first, for the token before.
struct MambaSpace {
  /// A head that later workers have panels of. They may not have read its angle, k and gamma yet,
  /// so these stay here until all have finished. `head` is negative if there is none.
  struct Unwritten {
    int64_t index;
    int64_t head;
  };

  MambaSpace(const Mamba3SisoArgs& args, std::byte* memory)
      : rows(args.K.width()),
        key_pitch(pitch_for(rows)),
        value_pitch(pitch_for(args.V.width())),
        angle_pitch(padded(args.Angles.width())),
        state_floats(saturating_product(padded(rows), padded(args.V.width()))),
        heads_together(heads_taking_turns(args.V, state_floats)),
        unwritten(reinterpret_cast<Unwritten*>(memory)) {
    Carver carver(memory);
    carver.take(1, sizeof(Unwritten) / sizeof(float));
    for (float** per_item : {&dt, &rest, &decay, &gamma, &last_gamma, &weight, &direct}) {
      *per_item = carver.take(1, padded(kChunk + 1));
    }
    for (float** table : {&theta, &sin, &cos}) {
      *table = carver.take(kChunk, angle_pitch);
    }
    for (float** keys : {&q_bias, &k_bias, &staged_q, &staged_k, &q}) {
      *keys = carver.take(kChunk, key_pitch);
    }
    earlier_k = carver.take(1, key_pitch);
    k = carver.take(kChunk, key_pitch);
    earlier_v = carver.take(1, value_pitch);
    for (float** values : {&v, &y, &gate}) *values = carver.take(kChunk, value_pitch);
    sums = carver.take(kChunk, kPadding);
    last_k = carver.take(heads_together, key_pitch);
    last_v = carver.take(heads_together, value_pitch);
    state = carver.take(heads_together, state_floats);
    bytes = carver.bytes();
  }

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

  int64_t rows;  // Of the state: N.
  int64_t key_pitch;
  int64_t value_pitch;
  int64_t angle_pitch;
  int64_t state_floats;
  int64_t heads_together;
  Unwritten* unwritten;
  float* dt{};
  float* rest{};  // 1 - lambda.
  float* decay{};
  float* gamma{};
  float* weight{};  // Of a k in its v k^T term.
  float* direct{};  // D + dot(q, k) * gamma.
  float* sin{};
  float* cos{};
  float* q_bias{};
  float* k_bias{};
  float* staged_q{};
  float* staged_k{};
  float* q{};
  float* earlier_k;
  float* k;
  float* earlier_v;
  float* v{};
  float* y{};
  float* gate{};
  float* sums;  // Unfinished dot products.
  // A stream state, with S in panels.
  float* theta{};
  float* last_k;
  float* last_v;
  float* last_gamma{};
  float* state;
  uint64_t bytes;
  bool streams_y = false;  // Past the caches.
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
  Rows rows(const Tensor& x, int64_t column, int64_t width) const {
    return {run_at(x, offset_of(x, batch, token, head, column), x.step()),
            x.strides[along_heads ? 2 : 1], count, width};
  }
  /// Of a [B, H, L] tensor.
  Run rates(const Tensor& x) const {
    return run_at(x, offset_of(x, batch, head, token), x.strides[along_heads ? 1 : 2]);
  }
};

/// `heads` rows of an angle, k or v state.
inline Rows part_rows(const Tensor& part, const PanelIndex& at, int64_t heads, int64_t width) {
  return {run_at(part, offset_of(part, at.slot, at.head, at.column), part.step()), part.strides[1],
          heads, width};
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

/// The panel of the workspace's own state that holds this column of v.
HWY_INLINE float* own_panel(const MambaSpace& space, int64_t column) {
  return space.state + column * padded(space.rows);
}

/// S += ((last_v earlier_k^T) * dt) * rest, on `width` columns of that state.
void add_term(const MambaSpace& space, float dt, float rest, int64_t width);
/// Takes those columns through `count` tokens and sets y = S q, while the lookahead runs.
void scan_tokens(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t count, int64_t width,
                 RowLookahead& lookahead);

/// Whether `step_heads` serves these states.
bool can_step(const Mamba3SisoArgs& args);
/// Takes whole heads of the sequence `index` through its one token, from state to state.
void step_heads(const Mamba3SisoArgs& args, const MambaSpace& space, const Stretch& heads,
                int64_t index);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
