#pragma once

// The totals of rows in a StockOrder. Each accumulator of the GPU's block is a *slot* in memory, so
// every step of the order is an operation on a run of slots. Where rows are short or lie side by
// side, a slot is as wide as a tile of rows, and the same steps serve them all at once.

#include <cstddef>
#include <cstdint>

#include "carver.hpp"
#include "math/stock_sum.hpp"
#include "simd/memory/grid.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

class Totals {
 public:
  /// For up to `most_rows` at a time: 1, or a multiple of kMaxPairLanes.
  Totals(Statistic statistic, const StockOrder& order, int64_t most_rows, Carver<>& carver);

  /// Totals one block's elements of each row of `x`. The rows must all have this cut.
  void run(const Grid& x, int64_t rows, const RowCut& cut, int64_t block = 0);

  /// What `run` found.
  float of(const SumRule& /*rule*/, int64_t row) const { return slots_[row]; }
  Welford of(const WelfordRule& /*rule*/, int64_t row) const {
    return {slots_[row], slots_[plane_ + row], slots_[2 * plane_ + row]};
  }

 private:
  void take_single(int64_t first, int64_t count, int64_t thread, int64_t apart);
  void take_body(const RowCut& cut, int64_t block);
  /// Elements that follow each other go to slots that do.
  void take(int64_t first, int64_t count, int64_t slot);
  /// The elements, dense, and each as wide as a slot.
  Run fetch(int64_t first, int64_t count);
  void add(const Run& elements, int64_t count, int64_t slot);
  void join(int64_t lower, int64_t upper, int64_t count);
  /// From each thread's pack in turn to each member of the packs in turn, in `sorted_`.
  void sort_by_member(const Run& from, int64_t threads) const;

  Statistic statistic_;
  StockOrder order_;
  int planes_;
  int64_t plane_;  // The floats from one member of Welford's statistics to the next.
  float* slots_;
  float* fetched_;
  float* sorted_;
  // Of the current run.
  Grid x_{};
  int64_t rows_ = 0;
  int64_t width_ = 0;  // Of a slot.
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
