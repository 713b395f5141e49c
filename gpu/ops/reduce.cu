// A crew takes one block of a row. Where a row has several, a second kernel joins their totals.

#include "ops/sums/reduce.hpp"

#include "gpu/crew.cuh"
#include "gpu/rows.cuh"

namespace lastbit::detail::gpu {
namespace {

/// `y` and `mean` have a last axis of length 1.
struct Results {
  Tensor y;
  Tensor mean;
  sums::Ending ending;

  template <class Value>
  LASTBIT_DEVICE void store(int64_t row, const Value& total) const {
    RowPacks<Mixed<1>>(y, row).store(0, {ending.result(total)});
    if (mean.present()) RowPacks<Mixed<1>>(mean, row).store(0, {sums::Ending::mean(total)});
  }
};

template <class Rule, DType kType>
__global__ void __launch_bounds__(kMostBlockThreads)
    reduce_kernel(LASTBIT_IN_PLACE Tensor x, LASTBIT_IN_PLACE Crews crews, Rule rule,
                  LASTBIT_IN_PLACE Results results, typename Rule::Value* by_block) {
  const Crew crew(crews);
  const RowPacks<Packed<kType, 1>> row(x, crew.row);
  const auto total = crew.total(rule, x.width(), [&](int64_t i) { return row.load(i)[0]; });
  if (!crew.leads()) return;
  if (crews.order.blocks == 1) {
    results.store(crew.row, total);
  } else {
    by_block[crew.row * crews.order.blocks + crew.block] = total;
  }
}

template <class Rule>
__global__ void __launch_bounds__(kMostBlockThreads)
    join_kernel(StockOrder order, LASTBIT_IN_PLACE Crews slots, Rule rule,
                LASTBIT_IN_PLACE Results results, const typename Rule::Value* by_block) {
  const Crew crew(slots);
  const auto block = [&](int64_t i) { return by_block[crew.row * order.blocks + i]; };
  const auto total = crew.joined(rule, slot_total(order, crew.member, rule, block));
  if (crew.leads()) results.store(crew.row, total);
}

template <class Rule>
void launch(const ReduceArgs& args, const Rule& rule, Queue& queue) {
  Tensor x = args.x;
  Results results{args.y.unsqueeze(-1), {}, sums::Ending(args)};
  if (args.mean.present()) results.mean = args.mean.unsqueeze(-1);
  merge_rows({&x, &results.y, &results.mean});
  const Crews crews{sums::order_of(args), x.rows(), lies_across(x)};
  auto* const by_block = reinterpret_cast<typename Rule::Value*>(queue.scratch());
  const auto kernel = with_constant(x.dtype, [](auto type) { return reduce_kernel<Rule, type>; });
  queue.launch(kernel, crews.grid(), x, crews, rule, results, by_block);
  if (crews.order.blocks == 1) return;
  const Crews slots{{.lanes = crews.order.block_threads()}, crews.rows, false};
  queue.launch(join_kernel<Rule>, slots.grid(), crews.order, slots, rule, results, by_block);
}

}  // namespace

size_t scratch(const ReduceArgs& args) {
  const int64_t blocks = sums::order_of(args).blocks;
  if (blocks == 1) return 0;
  return static_cast<size_t>(saturating_product(args.x.rows(), blocks)) * sizeof(Welford);
}

void run(const ReduceArgs& args, Queue& queue) {
  sums::with_rule(args.statistic, [&](const auto& rule) { launch(args, rule, queue); });
}

}  // namespace lastbit::detail::gpu
