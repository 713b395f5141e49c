// A team of threads takes a row through shared memory, where its first warp finds the exponentials
// in the order of their sum. A longer row than fits goes in pieces, and is read three times.

#include "gpu/crew.cuh"
#include "gpu/logistic.cuh"
#include "gpu/rows.cuh"
#include "gpu/team.cuh"
#include "math/orders.hpp"
#include "math/precise.hpp"
#include "ops/softmax/order.hpp"

namespace lastbit::detail::gpu {
namespace {

/// Up to this width a team is one warp, and above it a block.
constexpr int kWarpWidth = 1024;
constexpr int kLongestPiece = 8192;
constexpr int kThreads = 128;
constexpr int kMostThreads = 512;

/// terms / total, for terms up to 1 and a total from 1 up. Unless a term is tiny, IEEE division is
/// one step of Newton's method from the reciprocal.
template <int N>
LASTBIT_DEVICE Pack<N> quotients(const Pack<N>& terms, float total, float reciprocal) {
  constexpr float kTiny = 0x1p-60F;
  uint32_t smallest = ~0U;  // Less 1, so that zeros do not count.
#pragma unroll
  for (const float term : terms.values) smallest = min(smallest, to_bits(term) - 1);
  if (smallest < to_bits(kTiny)) return make_pack<N>([&](int i) { return terms[i] / total; });
  return make_pack<N>([&](int i) {
    const float quotient = terms[i] * reciprocal;
    return fma(fma(-total, quotient, terms[i]), reciprocal, quotient);
  });
}

template <class Format, bool kIsBlock>
__global__ void __launch_bounds__(kIsBlock ? kMostThreads : kThreads)
    softmax_kernel(LASTBIT_IN_PLACE SoftmaxArgs args, int64_t rows, int piece) {
  constexpr int kLanes = Format::kLanes;
  using Values = Pack<kLanes>;
  extern __shared__ uint4 shared[];
  const Team<kIsBlock> team;
  const int64_t row = team.index();
  if (row >= rows) return;
  float* const kept = reinterpret_cast<float*>(shared) + team.place() * piece;
  const RowPacks<Format> x(args.x, row);
  const RowPacks<Format> y(args.y, row);
  const int64_t width = args.x.width();
  const bool fits = !kIsBlock || width <= piece;
  const auto keep = [&](int at, const Values& v) {
    write_words<4 * kLanes>(kept + at, reinterpret_cast<const uint32_t*>(v.values));
  };
  const auto recall = [&](int at) {
    return widen(DType::f32, fetch<kLanes>(DType::f32, kept, at));
  };
  const int own = team.member * kLanes;
  const int stride = team.size * kLanes;

  float largest = -infinity();
#pragma unroll 4
  for (int64_t i = own; i < width; i += stride) {
    const Values v = x.load(i);
#pragma unroll
    for (const float value : v.values) largest = fmaxf(largest, value);
    if (fits) keep(static_cast<int>(i), v);
  }
  largest = team.largest_of(largest);
  const auto exponentials = [&](const Values& v) {
    return make_pack<kLanes>([&](int i) { return exp_precise(v[i] - largest); });
  };

  static_assert(softmax_order().lanes == kWarp && softmax_order().group == 1);
  float sum = 0;
  for (int64_t first = 0; first < width; first += piece) {
    const auto count = static_cast<int>(least(piece, width - first));
    for (int i = own; i < count; i += stride) {
      keep(i, exponentials(fits ? recall(i) : x.load(first + i)));
    }
    team.meet();
#pragma unroll 8
    for (int i = team.member < kWarp ? team.member : count; i < count; i += kWarp) sum += kept[i];
    if (!fits) team.meet();
  }
  const float total = team.shared_by_first(fold_lanes(sum));

  if (args.log) {
    const float logarithm = log_precise(total);
    for (int64_t i = own; i < width; i += stride) {
      const Values v = x.load(i);
      y.store(i, make_pack<kLanes>([&](int j) { return (v[j] - largest) - logarithm; }));
    }
    return;
  }
  const float reciprocal = refined_reciprocal(total);
  for (int64_t i = own; i < width; i += stride) {
    const Values v = fits ? recall(static_cast<int>(i)) : exponentials(x.load(i));
    y.store(i, quotients(v, total, reciprocal));
  }
}

struct LargestRule {
  using Value = float;
  static LASTBIT_DEVICE float join(float lower, float upper) { return fmaxf(lower, upper); }
};

/// For the other stock orders. A crew reads its row three times.
template <DType kType>
__global__ void __launch_bounds__(kMostBlockThreads)
    stock_softmax_kernel(LASTBIT_IN_PLACE SoftmaxArgs args, LASTBIT_IN_PLACE Crews crews) {
  const Crew crew(crews);
  const RowPacks<Packed<kType, 1>> x(args.x, crew.row);
  const RowPacks<Mixed<1>> y(args.y, crew.row);
  const int64_t width = crew.has_row ? args.x.width() : 0;
  float largest = -infinity();
#pragma unroll 4
  for (int64_t i = crew.member; i < width; i += crew.size()) largest = fmaxf(largest, x.load(i)[0]);
  largest = crew.joined(LargestRule{}, largest);
  const auto shifted = [&](int64_t i) { return x.load(i)[0] - largest; };
  const float total =
      crew.total(SumRule{}, width, [&](int64_t i) { return exp_precise(shifted(i)); });
  const float logarithm = log_precise(total);
  for (int64_t i = crew.member; i < width; i += crew.size()) {
    y.store(i, {args.log ? shifted(i) - logarithm : exp_precise(shifted(i)) / total});
  }
}

template <bool kIsBlock>
auto kernel_for(const SoftmaxArgs& args) {
  const DType dtype = args.x.dtype;
  if (args.y.dtype == dtype && are_whole_packs(lanes_of(dtype), args.x, args.y)) {
    return with_constant(dtype, [](auto type) { return softmax_kernel<Packed<type>, kIsBlock>; });
  }
  return are_whole_packs(4, args.x, args.y) ? softmax_kernel<Mixed<4>, kIsBlock>
                                            : softmax_kernel<Mixed<1>, kIsBlock>;
}

}  // namespace

void run(const SoftmaxArgs& given, Queue& queue) {
  SoftmaxArgs args = given;
  merge_rows({&args.x, &args.y});
  const int64_t rows = args.y.size() == 0 ? 0 : args.y.rows();
  if (const StockOrder order = order_of(args); !order.is_one_plain_warp()) {
    const Crews crews{order, rows, lies_across(args.x)};
    const auto kernel =
        with_constant(args.x.dtype, [](auto type) { return stock_softmax_kernel<type>; });
    return queue.launch(kernel, crews.grid(), args, crews);
  }
  const auto piece = static_cast<int>(least(round_up(args.x.width(), kWarp), kLongestPiece));
  const size_t bytes = static_cast<size_t>(piece) * sizeof(float);
  if (piece <= kWarpWidth) {
    constexpr int kTeams = kThreads / kWarp;
    queue.launch(kernel_for<false>(args), {ceil_div(rows, kTeams), kThreads, kTeams * bytes}, args,
                 rows, piece);
  } else {
    const auto threads = static_cast<int>(round_up(piece / (kLongestPiece / kMostThreads), kWarp));
    queue.launch(kernel_for<true>(args), {rows, threads, bytes}, args, rows, piece);
  }
}

}  // namespace lastbit::detail::gpu
