#pragma once

// The threads that stand for one block of a StockOrder, one for one. A CUDA block holds the crews
// of several rows.

#include "gpu/thread.cuh"
#include "math/stock_sum.hpp"

namespace lastbit::detail::gpu {

struct Crews {
  StockOrder order;
  int64_t rows;
  /// Whether neighbouring threads serve neighbouring rows, because those are neighbours in memory.
  bool across;
  int per_block =
      static_cast<int>(most(most(kBlock / order.block_threads(), 1),
                            across ? least(kMostBlockThreads / order.block_threads(), kWarp) : 1));

  Grid grid() const {
    return {ceil_div(rows, per_block) * order.blocks, per_block * order.block_threads()};
  }
};

/// Whether the rows of `x` lie closer together than their elements.
inline bool lies_across(const Tensor& x) {
  return x.rank > 1 && x.step() != 1 && x.strides[x.rank - 2] == 1;
}

/// A thread's place. One without a row gets the last, so that it can keep the others company.
class Crew {
 public:
  explicit LASTBIT_DEVICE Crew(const Crews& crews)
      : order_(crews.order), apart_(crews.across ? crews.per_block : 1) {
    const auto thread = static_cast<int>(threadIdx.x);
    const auto blocks = static_cast<unsigned>(order_.blocks);
    member = thread / apart_ % size();
    block = blockIdx.x % blocks;
    row = int64_t{blockIdx.x / blocks} * crews.per_block +
          (crews.across ? thread % apart_ : thread / size());
    has_row = row < crews.rows;
    row = least(row, crews.rows - 1);
  }

  LASTBIT_DEVICE int size() const { return order_.block_threads(); }
  LASTBIT_DEVICE bool leads() const { return has_row && member == 0; }

  /// The total of this block's elements. All threads call it, and all get their crew's.
  template <class Rule, class Row>
  LASTBIT_DEVICE typename Rule::Value total(const Rule& rule, int64_t width, const Row& x) const {
    const RowCut cut = has_row ? order_.cut(row, width) : RowCut{};
    return joined(rule, thread_total(order_, cut, block * size() + member, rule, x));
  }

  /// The same for one value of each member.
  template <class Rule>
  LASTBIT_DEVICE typename Rule::Value joined(const Rule& rule, typename Rule::Value own) const {
    __shared__ typename Rule::Value values[kMostBlockThreads];
    auto* const mine = values + threadIdx.x;
    const auto step = [&](bool joins, int distance) {
      __syncthreads();
      if (joins) *mine = rule.join(*mine, mine[distance * apart_]);
    };
    *mine = own;
    const int lane = member & (order_.lanes - 1);
    for (int half = order_.lanes / 2; half > 0; half /= 2) step(lane < half, half);
    for (int half = size() / 2; half >= order_.lanes; half /= 2) {
      step(lane == 0 && member < half, half);
    }
    __syncthreads();
    own = *(mine - member * apart_);
    __syncthreads();
    return own;
  }

  int member;
  int64_t block;
  int64_t row;
  bool has_row;

 private:
  const StockOrder& order_;
  int apart_;
};

}  // namespace lastbit::detail::gpu
