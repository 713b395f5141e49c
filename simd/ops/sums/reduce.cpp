#include "ops/sums/reduce.hpp"

#include <algorithm>
#include <cstdlib>

#include "simd/ops/sums/order.hpp"
#include "simd/ops/sums/totals.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Rows that lie side by side are read in runs of up to this many, while their slots fit this area.
constexpr int64_t kMostTileRows = 512;
constexpr int64_t kSlotArea = 8192;
/// Below this width, dense rows too are worth a transposition.
constexpr int64_t kShortWidth = 128;

/// An item of work is one block of the order, for a tile of neighbouring rows.
struct Plan {
  Statistic statistic;
  StockOrder order;
  sums::Ending ending;
  Tensor x;
  Tensor y;  // This and `mean` have a last axis of length 1.
  Tensor mean;
  int64_t neighbours = 0;
  int64_t tile = 1;

  explicit Plan(const ReduceArgs& args)
      : statistic(args.statistic),
        order(sums::order_of(args)),
        ending(args),
        x(args.x),
        y(args.y.unsqueeze(-1)),
        mean(args.mean.present() ? args.mean.unsqueeze(-1) : y) {
    if (x.rank == 1) x = x.unsqueeze(0), y = y.unsqueeze(0), mean = mean.unsqueeze(0);
    if (!args.mean.present()) mean = {};
    if (x.width() > 0) merge_rows({&x, &y, &mean});
    neighbours = x.shape[x.rank - 2];
    if (neighbours < kFewestAcross || !order.cuts_rows_alike()) return;
    const int64_t row_step = std::abs(x.strides[x.rank - 2]);
    if (x.width() < kShortWidth || row_step < std::abs(x.step())) tile = kAcross;
    if (row_step != 1) return;
    const int64_t fitting = kSlotArea / (int64_t{order.block_threads()} * order.accumulators);
    tile = round_up(std::clamp<int64_t>(fitting, 1, std::min(neighbours, kMostTileRows)), kAcross);
  }

  int64_t tiles_per_run() const { return ceil_div(neighbours, tile); }
  int64_t tiles() const { return x.rows() / neighbours * tiles_per_run(); }

  /// Whether `row_sum` has this order, and so its faster loop serves a row.
  bool is_row_sum(const RowCut& cut) const {
    return statistic <= Statistic::mean && x.step() == 1 && order.pack > 1 && cut.shift == 0 &&
           order.lanes == 32 && order.threads() == 32;
  }

  /// total(i) is that of the row `first + i`.
  template <class Total>
  void finish(int64_t first, int64_t rows, const Total& total) const {
    float values[kMostTileRows];
    for (int64_t i = 0; i < rows; ++i) values[i] = ending.result(total(i));
    store_floats(values, rows_at(y, first).transposed().row(0), rows);
    if (!mean.present()) return;
    for (int64_t i = 0; i < rows; ++i) values[i] = sums::Ending::mean(total(i));
    store_floats(values, rows_at(mean, first).transposed().row(0), rows);
  }
};

template <class Rule>
void reduce_rows(const Plan& plan, const Rule& rule, const Launch& launch) {
  const StockOrder& order = plan.order;
  const int64_t width = plan.x.width();
  auto* const by_block = reinterpret_cast<typename Rule::Value*>(launch.shared_scratch);
  const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
    Carver<> carver(launch.worker_scratch(worker));
    Totals totals(plan.statistic, order, plan.tile, carver);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t block = item / plan.tiles();
      const int64_t index = item % plan.tiles();
      const int64_t place = index % plan.tiles_per_run() * plan.tile;
      const int64_t first = index / plan.tiles_per_run() * plan.neighbours + place;
      const int64_t rows = std::min(plan.tile, plan.neighbours - place);
      const Grid x = rows_at(plan.x, first);
      const RowCut cut = order.cut(first, width);
      if (rows == 1 && plan.is_row_sum(cut)) {
        const float sum = with_dtype(x.dtype, [&]<DType kType>() HWY_ATTR {
          return sum_of_row<kType>(x.element<Raw<kType>>(0), width);
        });
        RowOf(plan.y, first).set(0, plan.ending.result(sum));
        continue;
      }
      totals.run(x, rows, cut, block);
      const auto total = [&](int64_t i) { return totals.of(rule, i); };
      if (order.blocks == 1) {
        plan.finish(first, rows, total);
      } else {
        for (int64_t i = 0; i < rows; ++i) by_block[(first + i) * order.blocks + block] = total(i);
      }
    }
  };
  for_each_range(launch, plan.tiles() * order.blocks,
                 saturating_product(2 * plan.tile, width / order.blocks + 1), work);
  if (order.blocks == 1) return;
  const int64_t cost = (order.blocks + order.block_threads()) * kScalarCost;
  for_each_index(launch, plan.x.rows(), cost, [&](int64_t row) HWY_ATTR {
    const auto total = join_blocks(
        order, rule, [&](int64_t block) { return by_block[row * order.blocks + block]; });
    plan.finish(row, 1, [&](int64_t /*i*/) { return total; });
  });
}

}  // namespace

Scratch scratch(const ReduceArgs& args) {
  const Plan plan(args);
  Carver<> shared(nullptr);
  if (plan.order.blocks > 1) shared.take<Welford>(plan.x.rows(), plan.order.blocks);
  Carver<> own(nullptr);
  const Totals counted(plan.statistic, plan.order, plan.tile, own);
  return {shared.bytes(), own.bytes()};
}

void run(const ReduceArgs& args, const Launch& launch) {
  const Plan plan(args);
  sums::with_rule(args.statistic,
                  [&](const auto& rule) HWY_ATTR { reduce_rows(plan, rule, launch); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
