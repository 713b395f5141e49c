#pragma once

// A row's total in a StockOrder, for the host and for CUDA. A *rule* says what is totalled: its
// `Value{}` holds nothing, take(value, x) adds an element, and join(lower, upper) a later value.

#include <bit>
#include <cstdint>

#include "math/ieee.hpp"
#include "math/stock_orders.hpp"

#ifdef __CUDA_ARCH__
#define LASTBIT_UNROLL_ON_DEVICE _Pragma("unroll")
#else
#define LASTBIT_UNROLL_ON_DEVICE
#endif

namespace lastbit::detail {

/// The rule of a sum: of the elements, their magnitudes or their squares.
struct SumRule {
  using Value = float;
  Statistic statistic = Statistic::sum;

  LASTBIT_HOST_DEVICE float take(float sum, float x) const {
    if (statistic == Statistic::norm2) return fma(x, x, sum);
    return sum + (statistic == Statistic::norm1 ? magnitude(x) : x);
  }
  static LASTBIT_HOST_DEVICE float join(float lower, float upper) { return lower + upper; }
};

/// Welford's running statistics. `layer_norm` has the same ones with other roundings.
struct Welford {
  float squares;  // Of the distances from the mean.
  float mean;
  float count;
};

struct WelfordRule {
  using Value = Welford;

  static LASTBIT_HOST_DEVICE Welford take(const Welford& old, float x) {
    const float count = old.count + 1.0F;
    const float distance = x - old.mean;
    const float mean = old.mean + distance / count;
    return {fma(distance, x - mean, old.squares), mean, count};
  }

  static LASTBIT_HOST_DEVICE Welford join(const Welford& lower, const Welford& upper) {
    if (lower.count == 0) return upper;
    if (upper.count == 0) return lower;
    const float count = lower.count + upper.count;
    const float distance = upper.mean - lower.mean;
    const float share = upper.count / count;
    return {fma((distance * distance) * lower.count, share, lower.squares + upper.squares),
            fma(distance, share, lower.mean), count};
  }
};

/// What one thread makes of its elements. x(i) is the row's element i.
template <class Rule, class Row>
LASTBIT_HOST_DEVICE typename Rule::Value thread_total(const StockOrder& order, const RowCut& cut,
                                                      int64_t thread, const Rule& rule,
                                                      const Row& x) {
  typename Rule::Value totals[kMostShare] = {};
  const int64_t threads = order.threads();
  if (thread >= cut.shift && thread - cut.shift < cut.head) {
    totals[0] = rule.take(totals[0], x(thread - cut.shift));
  }
  const int share = order.share();
  const int64_t apart = order.pack > 1 ? 1 : threads;
  const int64_t end = cut.head + cut.body;
  for (int64_t first = cut.head + thread * order.pack; first < end; first += threads * share) {
    // A GPU then has all of a round's loads under way at once.
    decltype(x(0)) elements[kMostShare] = {};
    const auto has = [&](int i) { return i < share && first + i * apart < end; };
    LASTBIT_UNROLL_ON_DEVICE
    for (int i = 0; i < kMostShare; ++i) {
      if (has(i)) elements[i] = x(first + i * apart);
    }
    LASTBIT_UNROLL_ON_DEVICE
    for (int i = 0; i < kMostShare; ++i) {
      if (!has(i)) break;
      if (order.accumulators == 1) {
        totals[0] = rule.take(totals[0], elements[i]);
      } else {
        totals[i] = rule.take(totals[i], elements[i]);
      }
    }
  }
  for (int64_t i = thread; i < cut.tail; i += threads) totals[0] = rule.take(totals[0], x(end + i));
  LASTBIT_UNROLL_ON_DEVICE
  for (int i = 1; i < kMostShare; ++i) {
    if (i < order.accumulators) totals[0] = rule.join(totals[0], totals[i]);
  }
  return totals[0];
}

/// `halve` of the list item(0) to item(count - 1), without room for the list. Halving is a tree of
/// neighbours over the items in bit-reversed order.
template <class Rule, class Item>
typename Rule::Value halve_items(int count, const Rule& rule, const Item& item) {
  typename Rule::Value waiting[std::bit_width(unsigned{kMostBlockThreads})] = {};
  int level = 0;
  for (int visited = 0, index = 0; visited < count; ++visited) {
    typename Rule::Value value = item(index);
    int bit = count / 2;
    for (level = 0; (index & bit) != 0; ++level, index -= bit, bit /= 2) {
      value = rule.join(waiting[level], value);
    }
    index += bit;
    waiting[level] = value;
  }
  return waiting[level];
}

/// The blocks' totals are dealt out to as many slots as a block has threads. This is one slot.
template <class Rule, class Block>
LASTBIT_HOST_DEVICE typename Rule::Value slot_total(const StockOrder& order, int slot,
                                                    const Rule& rule, const Block& block) {
  typename Rule::Value total = {};
  for (int64_t i = slot; i < order.blocks; i += order.block_threads()) {
    total = rule.join(total, block(i));
  }
  return total;
}

/// The total of a row whose blocks have the totals block(i).
template <class Rule, class Block>
typename Rule::Value join_blocks(const StockOrder& order, const Rule& rule, const Block& block) {
  return halve_items(order.blocks == 1 ? 1 : order.block_threads(), rule,
                     [&](int slot) { return slot_total(order, slot, rule, block); });
}

template <class Rule, class Row>
typename Rule::Value total_in(const StockOrder& order, const RowCut& cut, const Rule& rule,
                              const Row& x) {
  return join_blocks(order, rule, [&](int64_t block) {
    return halve_items(order.warps, rule, [&](int warp) {
      return halve_items(order.lanes, rule, [&](int lane) {
        return thread_total(order, cut, (block * order.warps + warp) * order.lanes + lane, rule, x);
      });
    });
  });
}

}  // namespace lastbit::detail
