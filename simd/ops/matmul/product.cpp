// Cuts a product into panels, shares them among threads, and begins and ends their sums.

#include <algorithm>
#include <utility>

#include "carver.hpp"
#include "ops/matmul/common.hpp"
#include "simd/memory/fp8.hpp"
#include "simd/ops/matmul/parts.hpp"
#include "simd/ops/matmul/scales.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// One product of a batch. `bias` has the shape of `y`; it and `start` may have null data.
struct Matrices {
  Grid a;
  Grid b;
  Grid bias;
  Grid start;
  Grid y;
};

Method method_of(const product::Summation& summation, DType operands) {
  const DType dtype = is_fp8(operands) ? DType::f16 : operands;
  return summation.on_tensor_core ? tensor_core_method(dtype, summation.core) : chain_method(dtype);
}

struct Plan {
  MatmulArgs args;
  product::Sizes sizes;
  product::Summation summation;
  Method method;
  /// Whether the transposed product is computed, because `y` has too few columns to fill lanes.
  bool transposed;
  /// Whether the dense axis of `b` is that of the terms, as in a linear layer's weights.
  bool dense_columns;
  int64_t row_blocks;
  int64_t panels;
  // The most that a worker takes at a time.
  int64_t rows;
  int64_t depth;
  int64_t group;  // Of panels, which share the prepared rows.

  explicit Plan(const MatmulArgs& given)
      : args(product::with_batches_as_rows(given)),
        sizes(product::sizes_of(args)),
        summation(product::summation_of(args)),
        method(method_of(summation, args.a.dtype)),
        transposed(sizes.columns < lanes() && sizes.rows > sizes.columns &&
                   args.scaling == Scaling::none) {
    if (transposed) {
      std::swap(sizes.rows, sizes.columns);
      std::swap(summation.core.least_exponent, summation.core.least_exponent_of_b);
    }
    dense_columns = (transposed ? args.a.step() : product::row_step(args.b)) == 1;
    row_blocks = ceil_div(sizes.rows, kProductRows);
    panels = ceil_div(sizes.columns, pair_lanes());
    rows = ceil_div(sizes.rows, row_blocks);
    // Memory is read in long runs: many terms at a time, or else many columns.
    const int64_t deepest = dense_columns ? product_operand_area() / rows : 0;
    depth = std::clamp(std::min(deepest & -kDepthGrain, round_up(sizes.depth, kDepthGrain)),
                       kDepthGrain, kProductDepth);
    const int64_t widest = std::min(product_sum_area() / rows, product_operand_area() / 32);
    group = std::clamp<int64_t>(widest / pair_lanes(), 1, panels);
  }

  Matrices matrices(int64_t batch) const {
    const auto grid = [&](const Tensor& t) {
      if (!t.present()) return Grid{nullptr, DType::f32, 0};
      if (t.rank < 2) return grid_at(t, 0, 0, t.step());
      return grid_at(t, t.size() == 0 ? 0 : product::matrix_offset(t, batch), product::row_step(t),
                     t.step());
    };
    const Matrices m{grid(args.a), grid(args.b), grid(args.bias), grid(args.accumulator),
                     grid(args.y)};
    if (!transposed) return m;
    return {m.b.transposed(), m.a.transposed(), m.bias.transposed(), m.start.transposed(),
            m.y.transposed()};
  }
};

struct Buffers {
  const Plan& plan;
  Carver<> carver;
  std::byte* prepared =
      carver.take<std::byte>(plan.rows * plan.depth / kDepthGrain, plan.method.grain_bytes);
  float* sums = carver.take(plan.group * plan.rows, pair_lanes());
  float* parts = carver.take(plan.summation.part > 0 ? plan.group * plan.rows : 0, pair_lanes());
  /// For 8-bit operands: the rows of `a` until they are prepared, and then a panel of `b`.
  uint16_t* widened = carver.take<uint16_t>(is_fp8(plan.args.a.dtype) ? plan.depth : 0,
                                            std::max(plan.rows, pair_lanes()));
};

/// Some rows of one product, and a group of panels.
class Tile {
 public:
  Tile(const Buffers& buffers, int64_t first_item, int64_t panels)
      : plan_(buffers.plan),
        buffers_(buffers),
        matrices_(plan_.matrices(first_item / plan_.panels / plan_.row_blocks)),
        row_(first_item / plan_.panels % plan_.row_blocks * plan_.rows),
        rows_(std::min(plan_.rows, plan_.sizes.rows - row_)),
        begin_(first_item % plan_.panels * pair_lanes()),
        end_(std::min(begin_ + panels * pair_lanes(), plan_.sizes.columns)) {}

  void compute() const {
    if (rows_ <= 0) return;
    for (int64_t column = begin_; column < end_; column += pair_lanes()) start(column);
    const int64_t part = plan_.summation.part;
    if (part == 0) add_run(0, plan_.sizes.depth, buffers_.sums);
    for (int64_t first = 0; part > 0 && first < plan_.sizes.depth; first += part) add_part(first);
    for (int64_t column = begin_; column < end_; column += pair_lanes()) finish(column);
  }

 private:
  float* sums(int64_t column) const { return buffers_.sums + (column - begin_) * rows_; }
  int64_t columns(int64_t column) const {
    return std::min(pair_lanes(), plan_.sizes.columns - column);
  }
  /// The terms that are taken together from `term` on. They lie within one part.
  int64_t depth(int64_t term) const {
    const int64_t part = plan_.summation.part;
    return std::min(
        {plan_.depth, plan_.sizes.depth - term, part > 0 ? part - term % part : INT64_MAX});
  }
  Scales scales(int64_t column, int64_t block) const {
    return {plan_.args, row_, rows_, column, columns(column), block};
  }

  void start(int64_t column) const {
    if (matrices_.start.data == nullptr) return fill_zeros(sums(column), rows_ * pair_lanes());
    load_rows(matrices_.start.at(row_, column), sums(column), pair_lanes(), rows_, columns(column));
  }

  void add_part(int64_t first) const {
    const int64_t part = plan_.summation.part;
    fill_zeros(buffers_.parts, round_up(end_ - begin_, pair_lanes()) * rows_);
    add_run(first, std::min(first + part, plan_.sizes.depth), buffers_.parts);
    for (int64_t column = begin_; column < end_; column += pair_lanes()) {
      scales(column, first / part)
          .add_part(buffers_.parts + (column - begin_) * rows_, sums(column));
    }
  }

  void add_run(int64_t first, int64_t end, float* to) const {
    for (int64_t term = first; term < end; term += plan_.depth) add_terms(term, to);
  }

  void add_terms(int64_t term, float* to) const {
    const TensorCore& core = plan_.summation.core;
    const int64_t terms = depth(term);
    const bool widens = is_fp8(matrices_.a.dtype);
    const auto operand = [&](const Grid& lines, int64_t count) HWY_ATTR {
      return widens ? widened_lines(lines, count, terms, core, buffers_.widened) : lines;
    };
    // Steps of zeros change no sum that a tensor core has given.
    const int64_t padded =
        widens && plan_.summation.on_tensor_core ? round_up(terms, kInterleavedTerms) : terms;
    plan_.method.prepare(core, operand(matrices_.a.at(row_, term), rows_), rows_, padded,
                         buffers_.prepared);
    const int64_t slices = ceil_div(terms, kSlice);
    const int64_t next_term = term + terms < plan_.sizes.depth ? term + terms : 0;
    const int64_t next_begin = next_term == 0 ? end_ : begin_;
    const auto spread = [](const Grid& grid, int64_t rows, int64_t columns, int64_t over) {
      const Lookahead lines = Lookahead::over_lines(grid, columns);
      return NextPart{lines, grid.step == 1 ? ceil_div(rows * lines.lines_per_row(), over) : 0};
    };
    NextPart next;
    if (!plan_.dense_columns && next_begin < plan_.sizes.columns) {
      next = spread(matrices_.b.at(next_term, next_begin), depth(next_term), end_ - begin_,
                    slices * ceil_div(end_ - begin_, pair_lanes()));
    }
    for (int64_t column = begin_; column < end_; column += pair_lanes()) {
      const bool is_last = column + pair_lanes() >= end_;
      const int64_t ahead = is_last ? next_begin : column + pair_lanes();
      if (plan_.dense_columns && ahead < plan_.sizes.columns) {
        const int64_t ahead_term = is_last ? next_term : term;
        next = spread(matrices_.b.at(ahead_term, ahead).transposed(), columns(ahead),
                      depth(ahead_term), slices);
      }
      const Grid b =
          operand(matrices_.b.at(term, column).transposed(), columns(column)).transposed();
      next = plan_.method.multiply({buffers_.prepared, b, rows_, padded, columns(column),
                                    to + (column - begin_) * rows_, core},
                                   next);
    }
  }

  void finish(int64_t column) const {
    HWY_ALIGN float bias[kMaxPairLanes];
    float* sum = sums(column);
    if (plan_.args.scaling != Scaling::none) scales(column, 0).scale_totals(sum);
    for (int64_t row = 0; matrices_.bias.data != nullptr && row < rows_; ++row) {
      if (row == 0 || plan_.transposed) {
        load_rows(matrices_.bias.at(row_ + row, column), bias, 0, 1, columns(column));
      }
      for (int64_t i = 0; i < pair_lanes(); i += lanes(), sum += lanes()) {
        hn::Store(hn::Add(hn::Load(df, sum), hn::Load(df, bias + i)), df, sum);
      }
    }
    const Grid y = matrices_.y.at(row_, column);
    if (!is_fp8(y.dtype)) return store_rows(sums(column), pair_lanes(), y, rows_, columns(column));
    for (int64_t row = 0; row < rows_; ++row) {
      narrow_to_fp8(sums(column) + row * pair_lanes(), y.row(row), columns(column),
                    /*saturate=*/true);
    }
  }

  const Plan& plan_;
  const Buffers& buffers_;
  Matrices matrices_;
  int64_t row_;
  int64_t rows_;
  int64_t begin_;
  int64_t end_;
};

}  // namespace

Scratch scratch(const MatmulArgs& args) {
  const Plan plan(args);
  return {.per_worker = Buffers{plan, nullptr}.carver.bytes()};
}

void run(const MatmulArgs& args, const Launch& launch) {
  const Plan plan(args);
  const int64_t cost = saturating_product((plan.rows + 1) * pair_lanes(), plan.sizes.depth + 1);
  const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
    const Buffers buffers{plan, launch.worker_scratch(worker)};
    for (int64_t panels = 0; begin < end; begin += panels) {
      panels = std::min({plan.group, end - begin, plan.panels - begin % plan.panels});
      Tile(buffers, begin, panels).compute();
    }
  };
  // Each tile prepares its rows again, and without dense columns its width is that of a read.
  const int64_t grain = plan.dense_columns ? std::min<int64_t>(plan.group, 16) : plan.group;
  for_each_range(launch, plan.sizes.batches * plan.row_blocks * plan.panels, cost, work, grain);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
