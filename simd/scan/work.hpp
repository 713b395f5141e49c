#pragma once

// How the scans share out their work and their scratch space.
//
// A head's state has one row for each element of a key and one column for each element of a value.
// Columns never meet, so the unit of work is a *sheet*: one pair's columns of one head, through all
// the tokens of one sequence.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "carver.hpp"
#include "ops/scan.hpp"
#include "simd/memory/vectors.hpp"

namespace lastbit::detail::simd {

/// Buffers are padded to this many floats, a multiple of `pair_lanes()` and of dot32's 32.
inline constexpr int64_t kPadding = 32;
inline constexpr int64_t kLineFloats = kCacheLine / 4;

constexpr int64_t padded(int64_t count) { return round_up(count, kPadding); }
/// An odd number of cache lines, so that a column of a buffer spreads over the cache's sets.
constexpr int64_t pitch_for(int64_t count) { return padded(count) + kPadding / 2; }

/// Neighbouring heads take turns on each chunk. They share the pages of its rows, and walking the
/// page tables again for each head would cost more than fetching its state again for each chunk.
inline int64_t heads_taking_turns(const Tensor& values, int64_t state_floats) {
  constexpr int64_t kMaxHeads = 16;
  if (values.shape[1] <= kChunk) return 1;
  const int64_t fitting = resident_state_bytes() / int64_t{sizeof(float)} / state_floats;
  return std::max<int64_t>(1, std::min({fitting, kMaxHeads, values.shape[2]}));
}

/// The sheets [begin, end) of one leg, counted through all its heads.
struct Share {
  Leg leg;
  int64_t begin;
  int64_t end;
};

/// Shares out runs of consecutive sheets, each of which counts as much as it has tokens.
class Schedule {
 public:
  /// `sheets` counts those of one sequence; `sheet_size` is the elements of one.
  Schedule(const Launch& launch, const Serving& serving, const Tensor& cu_seqlens,
           const Tensor& values, int64_t sheets, int64_t sheet_size)
      : launch_(launch),
        serving_(serving),
        cu_seqlens_(cu_seqlens),
        values_(values),
        sheets_(sheets),
        sequences_(sequence_count(cu_seqlens, values)),
        total_((values.shape[0] * values.shape[1] + sequences_) * sheets),
        sheet_size_(sheet_size) {
    launch_.threads = static_cast<int>(
        std::min<int64_t>(launch.workers_for(total_, sheet_size), sequences_ * sheets));
    if (workers() > 1 && heads_balance()) unit_ = head_sheets();
  }

  int workers() const { return launch_.threads; }
  int64_t rounds() const { return serving_.rounds(values_.shape[1]); }

  /// Calls body(share, worker) for the legs of all rounds, or of some.
  template <class Body>
  void run(const Body& body) const {
    run(0, rounds(), body);
  }
  /// With `cuts_last`, a worker that gets a head without its last sheets gets nothing after it.
  template <class Body>
  void run(int64_t first_round, int64_t end_round, const Body& body, bool cuts_last = false) const {
    const auto range = [&](int64_t low, int64_t high, int worker) {
      for (int64_t index = 0, start = 0; index < sequences_ && start < high; ++index) {
        const Sequence sequence = sequence_at(cu_seqlens_, values_.shape[1], index);
        // Loading and storing the state costs about as much as one more token.
        const int64_t weight = sequence.end - sequence.begin + 1;
        const int64_t next = start + weight * sheets_;
        const int64_t begin = low <= start ? 0 : ceil_div(low - start, weight * unit_) * unit_;
        const int64_t end = high >= next ? sheets_ : ceil_div(high - start, weight * unit_) * unit_;
        for (int64_t round = first_round; begin < end && round < end_round; ++round) {
          const Leg leg = serving_.leg(index, sequence, round);
          if (!leg.is_padding() || !leg.empty()) body(Share{leg, begin, end}, worker);
        }
        start = next;
      }
    };
    const bool claims = workers() > 1 && (!cuts_last || unit_ == head_sheets());
    for_each_range(launch_, total_, sheet_size_, range, claims ? grain() : kOneRangeEach);
  }

 private:
  int64_t head_sheets() const { return sheets_ / values_.shape[2]; }

  /// Each part of a head prepares the head's tokens again, and heads that take turns share pages.
  int64_t grain() const {
    constexpr int64_t kSheetsWorthPreparing = 8;
    constexpr int64_t kHeadsWorthTurns = 8;
    const int64_t heads = values_.shape[1] > kChunk ? kHeadsWorthTurns : 1;
    const int64_t average_weight = total_ / (sequences_ * sheets_);
    return average_weight * std::min(head_sheets(), kSheetsWorthPreparing) *
           std::min(heads, values_.shape[2]);
  }

  /// Whether the workers get even amounts although no head is cut.
  bool heads_balance() const {
    if (!cu_seqlens_.present() && sequences_ * values_.shape[2] % workers() == 0) return true;
    for (int64_t index = 0; index < sequences_; ++index) {
      const Sequence sequence = sequence_at(cu_seqlens_, values_.shape[1], index);
      if ((sequence.end - sequence.begin + 1) * head_sheets() > total_ / workers() / 8)
        return false;
    }
    return true;
  }

  Launch launch_;  // With no more threads than there are sheets.
  Serving serving_;
  const Tensor& cu_seqlens_;
  const Tensor& values_;
  int64_t sheets_;
  int64_t sequences_;
  int64_t total_;
  int64_t sheet_size_;
  int64_t unit_ = 1;  // Runs begin at multiples of this many sheets.
};

}  // namespace lastbit::detail::simd
