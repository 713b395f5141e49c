#pragma once

// The parts of the Mamba-3 kernel: mamba3_siso_tokens.cpp prepares a chunk of tokens,
// mamba3_siso_panels.cpp takes the state through it, and mamba3_siso.cpp drives both.
//
// A token's v k^T term is added at the start of the next token, as in a stream state. So the
// buffers k, v and gamma begin with the token before the chunk, and token t is their entry t + 1.

#include <algorithm>
#include <cstdint>

#include "ops/mamba3_siso.hpp"
#include "simd/ops/scan_panels.hpp"

namespace lastbit::detail::simd {

/// One worker's buffers.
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
        unwritten(reinterpret_cast<Unwritten*>(memory)) {
    Carver carver(memory);
    const int64_t tokens = std::min(kChunk, args.V.shape[1]);
    const int64_t pairs = padded(args.Angles.width());
    carver.take(1, sizeof(Unwritten) / sizeof(float));
    for (float** per_token : {&dt, &lambda, &decay, &weight, &direct, &gamma}) {
      *per_token = carver.take(1, kChunk + 1);
    }
    for (float** row : {&q_bias, &k_bias, &spare_row}) *row = carver.take(1, key_pitch);
    theta = carver.take(1, pairs);
    for (float** table : {&angles, &sin, &cos}) *table = carver.take(tokens, pairs);
    q = carver.take(tokens, key_pitch);
    k = carver.take(tokens + 1, key_pitch);
    v = carver.take(tokens + 1, value_pitch);
    y = carver.take(tokens + 1, value_pitch);
    gate = carver.take(tokens, padded(args.V.width()));
    runs = carver.take(tokens, kPadding);
    incoming = carver.take(padded(rows), kPadding);
    outgoing = carver.take(padded(rows), kPadding);
    // A single token goes straight from the incoming state to the outgoing one.
    state = carver.take(tokens > 1 ? padded(rows) : 0, padded(args.V.width()));
    bytes = carver.bytes();
  }

  int64_t rows;  // Of the state: N.
  int64_t key_pitch;
  int64_t value_pitch;
  Unwritten* unwritten;
  float* dt{};
  float* lambda{};
  float* decay{};
  float* weight{};  // back + the gamma before.
  float* direct{};  // D + dot(q, k) * gamma.
  float* gamma{};
  float* q_bias{};
  float* k_bias{};
  float* spare_row{};
  float* theta;
  float* angles{};
  float* sin{};
  float* cos{};
  float* q;
  float* k;  // Scaled by the next token's weight, but for the last.
  float* v;
  float* y;
  float* gate;
  float* runs;  // Unfinished runs of dot16.
  float* incoming;
  float* outgoing;
  float* state;
  uint64_t bytes;
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

void load_biases(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t head);
/// Everything but v, which the caller loads. The k before the chunk is scaled if `scales_first`.
void prepare_tokens(const Mamba3SisoArgs& args, const MambaSpace& space, const Sequence& tokens,
                    int64_t head, bool scales_first);
/// Rows of R(k * R(weight)). A NaN in `k` must be tame.
void scale_keys(DType dtype, const MambaSpace& space, const float* k, const float* weights,
                int64_t count, float* scaled);

/// The pass that carries a panel in from a state, out to one, or both. It does the steps whose
/// first pointer is set, in this order.
struct Crossing {
  /// S += v k^T, or for a four-part state S += ((v k^T) * dt) * rest.
  const float* opening_k = nullptr;
  const float* opening_v = nullptr;
  bool four_part = false;
  float dt = 0;
  float rest = 0;
  /// S *= decay, and y = S q.
  const float* q = nullptr;
  float decay = 0;
  /// S += v k^T.
  const float* closing_k = nullptr;
  const float* closing_v = nullptr;
};

/// `column` is the panel's place in v and y.
void cross(const MambaSpace& space, const Crossing& crossing, int64_t column, Panel from, Panel to,
           const float* upcoming);

/// The panel of the workspace's own state that holds this column of v.
HWY_INLINE Panel own_panel(const MambaSpace& space, int64_t column) {
  return {space.state + column * padded(space.rows), block()};
}

/// Takes `width` columns of that state through the tokens [begin, end), and sets their y to S q.
void scan_tokens(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t begin, int64_t end,
                 int64_t width);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
