#pragma once

// The orders that stock PyTorch takes on an H100, which depend on the shape and the layout.
// stock_sum.hpp follows them, and docs/reference/stock-orders.md states them as formulas.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "lastbit/choices.hpp"
#include "lastbit/dtypes.hpp"
#include "launch.hpp"

namespace lastbit::detail {

/// How a row falls into three parts. The `head` and the tail are dealt out an element at a time.
struct RowCut {
  int64_t shift;  // The thread that gets the head's first element.
  int64_t head;
  int64_t body;
  int64_t tail;
};

/// How the threads of one or more blocks share a row. All but `blocks` are powers of two.
struct StockOrder {
  int lanes = 1;  // The threads that are halved first.
  int warps = 1;  // The runs of lanes in a block, which are halved next.
  int64_t blocks = 1;
  int accumulators = 1;  // Of a thread. Its elements take turns on them.
  int pack = 1;          // The neighbours that a thread loads at once.
  // The rest matters only with packs.
  int head_end = 0;    // A row that starts inside a pack has a head, up to this thread.
  int body_unit = 1;   // The body's length is a multiple of this.
  int64_t offset = 0;  // From the start of a pack to the first row, in elements,
  int64_t pitch = 0;   // and from one row to the next.

  constexpr int block_threads() const { return lanes * warps; }
  constexpr int64_t threads() const { return block_threads() * blocks; }
  /// The elements that a thread takes in each round.
  constexpr int share() const { return pack > accumulators ? pack : accumulators; }
  constexpr bool cuts_rows_alike() const { return (pitch & (pack - 1)) == 0; }
  /// Whether it is the order that `softmax` has by default.
  constexpr bool is_one_plain_warp() const { return lanes == 32 && threads() * share() == 32; }

  constexpr RowCut cut(int64_t row, int64_t width) const {
    const int64_t mask = pack - 1;
    const int64_t shift = ((offset & mask) + (row & mask) * (pitch & mask)) & mask;
    const int64_t head = shift == 0 ? 0 : head_end - shift;
    const int64_t body = (width - head) & -int64_t{body_unit};
    return {shift, head, body, width - head - body};
  }
};
inline constexpr int kMostShare = 8;
inline constexpr int kMostBlockThreads = 1024;

/// The largest power of two that is at most `number` and `limit`, and at least 1.
constexpr int floor2(int64_t number, int64_t limit) {
  return static_cast<int>(
      std::bit_floor(static_cast<uint32_t>(std::clamp<int64_t>(number, 1, limit))));
}

constexpr bool is_variance(Statistic statistic) {
  return statistic == Statistic::var || statistic == Statistic::std;
}

/// What PyTorch knows of a reduction when it chooses.
struct Reduction {
  ReduceOrder order;
  Statistic statistic;
  int64_t element_bytes;
  int64_t rows;
  int64_t width;
  int64_t offset;
  int64_t pitch;
};

constexpr StockOrder stock_reduction_order(Reduction r) {
  constexpr int kThreads = 512;
  constexpr int64_t kMultiprocessors = 132;
  constexpr int kResidentThreads = 2048;
  constexpr int64_t kManyRows = int64_t{1} << 30;
  if (r.order == ReduceOrder::fixed) {
    r = {ReduceOrder::stock, r.statistic, r.element_bytes, kManyRows, r.width, 0, 0};
  }
  const bool along_rows = r.order <= ReduceOrder::stock_strided;
  const int together = r.order == ReduceOrder::stock_column_quads   ? 4
                       : r.order == ReduceOrder::stock_column_pairs ? 2
                                                                    : 1;
  StockOrder order{
      .accumulators = is_variance(r.statistic) ? 2 : 4, .offset = r.offset, .pitch = r.pitch};
  if (r.order == ReduceOrder::stock && r.width >= 128) {
    const bool is_sum = r.statistic == Statistic::sum || r.statistic == Statistic::mean;
    if (is_sum && r.element_bytes == 2) order.accumulators = 8;
    order.pack = order.head_end = order.body_unit = order.accumulators;
  }

  // A block is `across` by `down` threads, of which the first run along memory.
  const int64_t fast = along_rows ? r.width / order.pack : r.rows / together;
  const int64_t slow = along_rows ? r.rows : r.width;
  const int down = floor2(slow, kThreads / together / floor2(fast, 32));
  const int across = floor2(fast, kThreads / together / down);
  if (along_rows) order.lanes = across;
  if (ceil_div(r.width, order.lanes) < std::min(16 * down, 256)) return order;

  order.warps = down;
  const int64_t each = ceil_div(r.width, order.block_threads());
  const int64_t grid = std::max<int64_t>(along_rows ? r.rows : ceil_div(fast, across), 1);
  const int64_t resident = kMultiprocessors * (kResidentThreads / (across * down));
  if (each >= 256 && grid <= resident) {
    order.blocks =
        std::max(std::min(ceil_div(resident, grid), ceil_div(each, 16)), ceil_div(each, 256));
  }
  return order;
}

/// `inner` is the product of the lengths after the softmax's axis. PyTorch reads `from` as it is
/// only if it is f16 or the results' dtype, and otherwise casts it to a new tensor first.
constexpr StockOrder stock_softmax_order(DType from, DType to, int64_t width, int64_t inner,
                                         int64_t offset) {
  constexpr int kThreads = kMostBlockThreads;
  constexpr int64_t kSharedMemoryBytes = 49024;
  if (inner > 1) return {.lanes = inner <= 64 && width >= 64 ? floor2(width, kThreads / inner) : 1};
  const bool widens = from == DType::f16 && to == DType::f32;
  if (width <= (widens ? 1024 : 2048)) return {.lanes = 32};
  StockOrder order{.lanes = 32, .warps = kThreads / 32};
  if (width <= 9216 && !widens) return order;

  const bool is_cast = from != to && !widens;
  const int64_t element_bytes = size_of(is_cast ? to : from);
  order.pack = static_cast<int>(16 / element_bytes);
  order.offset = is_cast ? 0 : offset;
  order.pitch = width;
  order.head_end = kThreads;
  const bool is_staged = width * element_bytes < kSharedMemoryBytes &&
                         ((width | order.offset) & (order.pack - 1)) == 0;
  order.body_unit = is_staged ? order.pack : order.pack * kThreads;
  return order;
}

constexpr StockOrder stock_group_norm_order(int64_t group_size) {
  return {.lanes = 32, .warps = group_size < 512 ? 1 : 16};
}

}  // namespace lastbit::detail
