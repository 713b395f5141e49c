// The loops of `map_elements` whose runs span several rows.

#include <algorithm>
#include <cstring>

#include "simd/loops/map_plan.hpp"
#include "simd/memory/lookahead.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kBufferFloats = 2 * kJoinedElements;
constexpr int64_t kTileFloats = kTileArea;

/// Gives the elements that fill a run's last pair a value that is quick to compute with.
void clear_last_pair(float* buffer, DType dtype, int64_t count) {
  if (count % pair_lanes() == 0) return;
  std::memset((Run{buffer, dtype} + (count & -pair_lanes())).data, 0,
              static_cast<size_t>(pair_lanes() * size_of(dtype)));
}

class ShortRows {
 public:
  ShortRows(const MapPlan& plan, const Kernel& kernel, int64_t begin, int64_t end)
      : plan_(plan), kernel_(kernel), width_(plan.shape[0]), cursor_(plan, begin) {
    for (int i = 0; i < plan.operands; ++i) {
      kinds_[i] = kind_of(i);
      any_scattered_ = any_scattered_ || kinds_[i] == Kind::scattered;
      if (kinds_[i] != Kind::repeated) continue;
      // So often that a run can start anywhere in the row.
      copy(plan.grid(i, 0).row(0), buffer(i), width_);
      repeat(buffer(i), width_,
             round_up(std::min(end - begin, kJoinedElements), pair_lanes()) + width_);
    }
  }

  void run(int64_t position, int64_t end) {
    while (position < end) {
      int64_t count = std::min(kJoinedElements, end - position);
      if (count > pair_lanes()) count &= -pair_lanes();
      run_tile(position, count);
      position += count;
    }
    if (plan_.stream) hwy::FlushStream();
  }

 private:
  enum class Kind : uint8_t {
    flat,      // Its rows abut.
    repeated,  // It is one row.
    scattered
  };

  Kind kind_of(int i) const {
    bool flat = plan_.dense[i];
    bool repeated = true;
    for (int axis = 1; axis < plan_.rank; ++axis) {
      flat = flat && plan_.strides[axis][i] == plan_.strides[axis - 1][i] * plan_.shape[axis - 1];
      repeated = repeated && plan_.strides[axis][i] == 0;
    }
    return flat ? Kind::flat : (repeated ? Kind::repeated : Kind::scattered);
  }

  Run buffer(int i) { return {buffers_[i], plan_.wanted[i]}; }

  /// Calls body(an operand's grid, its buffer's, rows, columns) for the rectangles that make up
  /// the next `count` elements of the scattered operands in [first, end).
  template <class Body>
  HWY_INLINE void for_each_rectangle(MapCursor& at, int64_t count, int first, int end,
                                     const Body& body) {
    for (int64_t done = 0; done < count;) {
      const int64_t columns = std::min(width_ - at.index[0], count - done);
      const int64_t rows =
          columns < width_ ? 1 : std::min((count - done) / width_, plan_.shape[1] - at.index[1]);
      for (int i = first; i < end; ++i) {
        if (kinds_[i] != Kind::scattered) continue;
        body(plan_.grid(i, at.offsets[i]), Grid{(buffer(i) + done).data, plan_.wanted[i], columns},
             rows, columns);
      }
      columns < width_ ? at.advance(columns) : at.advance(rows, 1);
      done += rows * columns;
    }
  }

  void run_tile(int64_t position, int64_t count) {
    const bool whole = count % pair_lanes() == 0;
    const auto flat = [&](int i) { return run_at(*plan_.tensors[i], position, 1); };
    Span span{{},
              kinds_[0] == Kind::flat && whole ? flat(0).data : buffers_[0],
              round_up(count, pair_lanes()),
              false};
    span.stream = plan_.stream && span.output != buffers_[0] &&
                  reinterpret_cast<uintptr_t>(span.output) % kCacheLine == 0;
    for (int i = 1; i < plan_.operands; ++i) {
      const void*& input = span.inputs[i - 1];
      if (kinds_[i] == Kind::repeated) {
        input = (buffer(i) + position % width_).data;
      } else if (kinds_[i] == Kind::flat && whole) {
        input = flat(i).data;
      } else {
        input = buffers_[i];
        clear_last_pair(buffers_[i], plan_.wanted[i], count);
        if (kinds_[i] == Kind::flat) copy(flat(i), buffer(i), count);
      }
    }
    MapCursor start = cursor_;
    if (any_scattered_) {
      for_each_rectangle(cursor_, count, 1, plan_.operands,
                         [](const Grid& own, const Grid& staged, int64_t rows, int64_t columns)
                             HWY_ATTR { copy_grid(own, staged, rows, columns); });
    }
    kernel_.run(span, kernel_.state);
    if (kinds_[0] == Kind::scattered) {
      for_each_rectangle(start, count, 0, 1,
                         [](const Grid& own, const Grid& staged, int64_t rows, int64_t columns)
                             HWY_ATTR { copy_grid(staged, own, rows, columns); });
    } else if (!whole) {
      copy(buffer(0), flat(0), count);
    }
  }

  const MapPlan& plan_;
  const Kernel& kernel_;
  const int64_t width_;
  MapCursor cursor_;  // Kept only if an operand is scattered.
  Kind kinds_[kMaxOperands] = {};
  bool any_scattered_ = false;
  alignas(kCacheLine) float buffers_[kMaxOperands][kBufferFloats];
};

/// Rectangles that take whole cache lines along both axes. Where rows are long enough to be run
/// one by one, their last part pair has tiles of its own.
struct Tiling {
  bool by_row;
  int64_t whole;  // The columns before those tiles.
  int64_t columns;
  int64_t rows;
  int64_t across;
  int64_t down;

  explicit Tiling(const MapPlan& plan)
      : by_row(plan.shape[0] >= 2 * kMaxPairLanes),
        whole(by_row ? plan.shape[0] & -pair_lanes() : plan.shape[0]) {
    const bool wide = std::count(plan.wanted, plan.wanted + plan.operands, DType::f32) > 0;
    const int64_t area = (wide ? 1 : 2) * kTileFloats;
    columns = std::min(
        whole, area / std::min(plan.shape[1], (wide ? 1 : 2) * kMaxPairLanes) & -kMaxPairLanes);
    rows =
        std::min(plan.shape[1],
                 area / columns < kMaxPairLanes ? area / columns : area / columns & -kMaxPairLanes);
    across = ceil_div(whole, columns) + (whole < plan.shape[0] ? 1 : 0);
    down = ceil_div(plan.shape[1], rows);
  }
};

void map_tiles(const MapPlan& plan, const Tiling& tiling, const Kernel& kernel, int64_t begin,
               int64_t end) {
  alignas(kCacheLine) float buffers[kMaxOperands][kTileFloats];
  const bool prefetches = plan.tensors[0]->size() * size_of(plan.wanted[0]) >= least_burst_bytes();
  for (int64_t tile = begin; tile < end; ++tile) {
    const int64_t column = std::min(tile % tiling.across * tiling.columns, tiling.whole);
    const int64_t row = tile / tiling.across % tiling.down * tiling.rows;
    const MapCursor plane(plan, tile / tiling.across / tiling.down * plan.shape[0] * plan.shape[1]);
    const int64_t columns =
        std::min(tiling.columns, (column < tiling.whole ? tiling.whole : plan.shape[0]) - column);
    const int64_t rows = std::min(tiling.rows, plan.shape[1] - row);
    const int64_t next_columns =
        prefetches ? std::min(columns, plan.shape[0] - column - columns) : 0;
    const bool by_row = tiling.by_row && column < tiling.whole;
    const auto own = [&](int i) { return plan.grid(i, plane.offsets[i]).at(row, column); };
    Grid grids[kMaxOperands];
    for (int i = 0; i < plan.operands; ++i) {
      const bool staged = !by_row || !plan.dense[i];
      grids[i] = staged ? Grid{buffers[i], plan.wanted[i], columns} : own(i);
      if (staged && i > 0) {
        clear_last_pair(buffers[i], plan.wanted[i], rows * columns);
        copy_grid(own(i), grids[i], rows, columns);
      }
      if (next_columns > 0 && (i > 0 || !plan.stream))
        prefetch_rows(own(i).at(0, columns), rows, next_columns);
    }
    Span span{{}, nullptr, by_row ? columns : round_up(rows * columns, pair_lanes()), false};
    uintptr_t steps[kMaxOperands];
    for (int i = 0; i < plan.operands; ++i) steps[i] = grids[i].row_step_bytes();
    for (uintptr_t line = 0; line < static_cast<uintptr_t>(by_row ? rows : 1); ++line) {
      const auto at = [&](int i) {
        return static_cast<std::byte*>(grids[i].data) + static_cast<intptr_t>(line * steps[i]);
      };
      span.output = at(0);
      for (int i = 1; i < plan.operands; ++i) span.inputs[i - 1] = at(i);
      kernel.run(span, kernel.state);
    }
    if (grids[0].data == buffers[0]) copy_grid(grids[0], own(0), rows, columns, plan.stream);
  }
  if (plan.stream) hwy::FlushStream();
}

}  // namespace

void map_short_rows(const MapPlan& plan, const Kernel& kernel, int64_t begin, int64_t end) {
  ShortRows(plan, kernel, begin, end).run(begin, end);
}

void map_crossed(const Launch& launch, const MapPlan& plan, const Kernel& kernel) {
  const Tiling tiling(plan);
  const int64_t planes = plan.tensors[0]->size() / plan.shape[0] / plan.shape[1];
  for_each_range(launch, planes * tiling.down * tiling.across,
                 tiling.rows * tiling.columns * (kernel.cost + 2),
                 [&](int64_t begin, int64_t end, int /*worker*/)
                     HWY_ATTR { map_tiles(plan, tiling, kernel, begin, end); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
