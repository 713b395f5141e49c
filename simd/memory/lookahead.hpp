#pragma once

// The prefetcher for kernels that jump between rows. Memory serves such jumps at half the rate, and
// no hardware prefetcher follows them, so the rows that come next are requested in address order.

#include <algorithm>
#include <cstdint>

#include "simd/memory/grid.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Asks for a whole rectangle at once, along whichever of its axes is dense.
HWY_INLINE void prefetch_rows(const Grid& grid, int64_t rows, int64_t columns) {
  const bool turned = grid.row_step == 1;
  const Grid lines = turned ? grid.transposed() : grid;
  if (lines.step != 1 || lines.row_step == 0) return;
  const int64_t bytes = (turned ? rows : columns) * size_of(grid.dtype);
  auto line = reinterpret_cast<uintptr_t>(grid.data);
  for (int64_t left = turned ? columns : rows; left > 0; --left, line += lines.row_step_bytes()) {
    for (int64_t i = 0; i < bytes; i += kCacheLine)
      prefetch<Cache::second>(line + static_cast<uintptr_t>(i));
  }
}

/// Walks the rows of a grid without end, a step at a time.
class Lookahead {
 public:
  Lookahead() = default;

  /// Over the first `row_bytes` of each dense row.
  Lookahead(const Grid& rows, int64_t row_bytes, int64_t step_bytes)
      : next_(reinterpret_cast<uintptr_t>(rows.data)),
        row_end_(next_ + static_cast<uintptr_t>(row_bytes)),
        row_bytes_(static_cast<uintptr_t>(row_bytes)),
        row_step_(rows.row_step_bytes()),
        step_bytes_(static_cast<uintptr_t>(step_bytes)) {}

  /// Over the cache lines that hold the first `columns` of each dense row.
  static Lookahead over_lines(const Grid& rows, int64_t columns) {
    const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(rows.data) % kCacheLine);
    return {rows, lead + columns * size_of(rows.dtype), kCacheLine};
  }
  int64_t lines_per_row() const { return ceil_div(static_cast<int64_t>(row_bytes_), kCacheLine); }

  /// Passes over some steps of the first row.
  void skip(int64_t steps) { next_ += static_cast<uintptr_t>(steps) * step_bytes_; }

  /// For steps of a pair. `kElement` is the size of its elements, or 0 if that is known only at
  /// run time.
  template <size_t kElement = 0>
  HWY_INLINE void step() {
    prefetch(next_);
    if (pair_lanes() * 4 > kCacheLine &&
        (kElement == 0 ? step_bytes_ > kCacheLine : kElement == 4)) {
      prefetch(next_ + kCacheLine);
    }
    advance();
  }

  /// For steps of a line, which are needed much later. Returns whether a row has ended.
  HWY_INLINE bool step_far() {
    prefetch<Cache::second>(next_);
    return advance();
  }

 private:
  HWY_INLINE bool advance() {
    next_ += step_bytes_;
    if (HWY_LIKELY(next_ < row_end_)) return false;
    row_end_ += row_step_;
    next_ = row_end_ - row_bytes_;
    return true;
  }

  // With nothing to fetch it stands on one line, which costs less than a test in every step.
  uintptr_t next_ = reinterpret_cast<uintptr_t>(&kCacheLine);
  uintptr_t row_end_ = UINTPTR_MAX;
  uintptr_t row_bytes_ = 0;
  uintptr_t row_step_ = 0;
  uintptr_t step_bytes_ = 0;
};

/// Spreads the steps of a few lookaheads evenly over a loop, since a burst of requests would stall
/// it. They take turns, a row each.
class Pacer {
 public:
  /// Every call brings the same number of rows.
  void add(const Grid& grid, int64_t rows, int64_t columns) {
    if (grid.step != 1 && columns > 1) return;
    lookaheads_[count_] = Lookahead::over_lines(grid, columns);
    rows_left_ += rows;
    lines_ += rows * lookaheads_[count_++].lines_per_row();
  }
  /// How many calls of `step` are to come.
  void spread_over(int64_t steps) {
    if (lines_ == 0 || steps == 0) return;
    period_ = std::max<int64_t>(steps / lines_, 1);
    burst_ = ceil_div(lines_, steps);
  }
  /// `countdown` is the calling loop's, and starts at 1.
  HWY_INLINE void step(int64_t& countdown) {
    if (--countdown > 0) return;
    countdown = period_;
    for (int64_t i = 0; i < burst_ && rows_left_ > 0; ++i) {
      if (!lookaheads_[turn_].step_far()) continue;
      --rows_left_;
      turn_ = turn_ + 1 == count_ ? 0 : turn_ + 1;
    }
  }

 private:
  Lookahead lookaheads_[6];
  int count_ = 0;
  int turn_ = 0;
  int64_t rows_left_ = 0;
  int64_t lines_ = 0;
  int64_t period_ = INT64_MAX;
  int64_t burst_ = 0;
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
