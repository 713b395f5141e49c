#pragma once

// The parts of the selective scan's kernel. It takes a *strip* of one head's channels through a
// leg: scan.cpp prepares the tokens and finishes y, and state.cpp advances the state in between.

#include <cstdint>

#include "ops/selective_scan/common.hpp"
#include "simd/scan/sheets.hpp"

namespace lastbit::detail::simd {

/// One worker's buffers. Most have a row for each token of a chunk.
struct SelectiveSpace {
  const SelectiveScanArgs& a;
  Carver<> carver;
  bool by_head = selective::decays_by_head(a);
  int64_t entries = a.B.width();  // Of a channel's state: N.
  int64_t key_pitch = pitch_for(entries);
  int64_t strip = std::min(kStripChannels, padded(a.x.width()));
  int64_t tokens = std::clamp<int64_t>(a.x.shape[1], 1, kChunk);
  float* b = carver.take(tokens, key_pitch);
  float* c = carver.take(tokens, key_pitch);
  float* x = carver.take(tokens, strip);
  float* input = carver.take(tokens, strip);  // step * x; afterwards the gate.
  float* y = carver.take(tokens, strip);
  float* steps = by_head ? carver.take(kChunk) : carver.take(tokens, strip);
  float* decays = carver.take(kChunk);  // Of a whole head.
  float* runs = carver.take(tokens, kPadding);
  float* bias = carver.take(strip);
  float* skip = carver.take(strip);
  float* state = carver.take(strip, padded(entries));  // In sheets, as the rates are.
  float* rates = carver.take(by_head ? 0 : strip, padded(entries));
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

struct Strip {
  int64_t head;
  int64_t column;
  int64_t width;

  /// Of the buffers' rows.
  int64_t pitch() const { return round_up(width, pair_lanes()); }
};

/// Reads the state, and the rates if each entry has its own.
void open_strip(const SelectiveSpace& space, const Leg& leg, const Strip& strip);
/// Takes them through `count` prepared tokens and sets y = S c, while the pacer runs.
void scan_tokens(const SelectiveSpace& space, const Strip& strip, int64_t count, Pacer& pacer);
void close_strip(const SelectiveSpace& space, const Leg& leg, const Strip& strip);

/// Whether `step_strip` serves this leg.
bool can_step(const SelectiveScanArgs& args, const Leg& leg);
/// All three for one token, with the state where it lies.
void step_strip(const SelectiveSpace& space, const Leg& leg, const Strip& strip);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
