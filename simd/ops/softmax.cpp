#include <algorithm>
#include <numeric>
#include <optional>

#include "ops/softmax/order.hpp"
#include "simd/math/functions.hpp"
#include "simd/memory/lookahead.hpp"
#include "simd/ops/sums/order.hpp"
#include "simd/ops/sums/totals.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr SumOrder kOrder = softmax_order();

/// A group's rows as floats, each padded to whole rounds of the order's lanes.
struct Buffers {
  int64_t rows;
  int64_t pitch;
  bool log;
  StockOrder order;
  Carver<> carver;
  float* shifted = carver.take(rows, pitch);
  float* exponentials = log ? carver.take(rows, pitch) : shifted;
  std::optional<Totals> totals{};  // For any other order than kOrder.
};

Buffers buffers_of(const SoftmaxArgs& args, const RowGroups& groups, std::byte* memory) {
  Buffers buffers{groups.rows(), round_up(args.x.width(), kOrder.lanes), args.log, order_of(args),
                  memory};
  if (!buffers.order.is_one_plain_warp()) {
    const bool together = groups.across() && buffers.order.pack == 1;
    buffers.totals.emplace(Statistic::sum, buffers.order, together ? kAcross : 1, buffers.carver);
  }
  return buffers;
}

/// The sum of the call's row `index`, in another order than kOrder.
float stock_total(Buffers& buffers, Totals& totals, const Grid& terms, int64_t index,
                  int64_t width) {
  if (buffers.order.threads() == 1 && terms.step == 1) {
    return std::accumulate(terms.element<float>(0), terms.element<float>(0, width), 0.0F);
  }
  totals.run(terms, 1, buffers.order.cut(index, width));
  return totals.of(SumRule{}, 0);
}

/// The same for a tile of transposed rows.
void stock_totals_across(Buffers& buffers, Totals& totals, const RowGroup& group, int64_t width,
                         float* sums) {
  const Grid terms = across_grid(buffers.exponentials, DType::f32);
  const bool together = buffers.order.pack == 1;
  if (together) totals.run(terms, kAcross, buffers.order.cut(0, width));
  for (int64_t row = 0; row < kAcross; ++row) {
    sums[row] = together ? totals.of(SumRule{}, row)
                         : stock_total(buffers, totals, terms.at(row), group.first + row, width);
  }
}

/// Subtracts the row's maximum, and pads it with minus infinity.
template <DType kType>
void shift(const void* data, int64_t width, int64_t pitch, float* to) {
  const auto* x = static_cast<const Raw<kType>*>(data);
  const VF nothing = splat(-infinity());
  VF largest = nothing;
  VF other = nothing;
  const auto keep = [&](VF v, int64_t i, VF most) HWY_ATTR {
    hn::Store(v, df, to + i);
    return hn::Max(most, v);  // Whatever a NaN does here, it makes the whole row NaN later.
  };
  int64_t i = 0;
  for (; i + pair_lanes() <= width; i += pair_lanes()) {
    largest = keep(load<kType>(x + i), i, largest);
    other = keep(load<kType>(x + i + lanes()), i + lanes(), other);
  }
  for (; i < pitch; i += lanes()) {
    const int64_t count = std::max<int64_t>(width - i, 0);
    const VF v = load_n<kType>(x + width - count, count);
    largest =
        keep(hn::IfThenElse(hn::FirstN(df, static_cast<size_t>(count)), v, nothing), i, largest);
  }
  largest = hn::MaxOfLanes(df, hn::Max(largest, other));
  map(to, to, pitch, [&](VF v) HWY_ATTR { return hn::Sub(v, largest); });
}

float total_of(const float* terms, int64_t pitch) {
  static_assert(kOrder.group == 1 && kOrder.lanes % kMaxPairLanes == 0);
  HWY_ALIGN float sums[kOrder.lanes];
  for (int64_t lane = 0; lane < kOrder.lanes; lane += pair_lanes()) {
    VF low = hn::Zero(df);
    VF high = low;
    for (int64_t i = lane; i < pitch; i += kOrder.lanes) {
      low = hn::Add(low, hn::Load(df, terms + i));
      high = hn::Add(high, hn::Load(df, terms + i + lanes()));
    }
    hn::Store(low, df, sums + lane);
    hn::Store(high, df, sums + lane + lanes());
  }
  return halve_floats(sums);
}

void softmax_rows(const RowGroup& group, int64_t width, Buffers& buffers) {
  const int64_t pitch = buffers.pitch;
  const auto shift_row =
      with_dtype(group.x.dtype, []<DType kType>() HWY_ATTR { return shift<kType>; });
  for (int64_t row = 0; row < group.rows; ++row) {
    shift_row(group.x.at(row).data, width, pitch, buffers.shifted + row * pitch);
  }
  // The exponentials take long enough for the next group to arrive.
  Pacer pacer;
  pacer.add(group.x.at(group.rows), group.rows, width);
  pacer.spread_over(ceil_div(group.rows * pitch, kMathPiece));
  int64_t countdown = 1;
  for (int64_t i = 0; i < group.rows * pitch; i += kMathPiece) {
    pacer.step(countdown);
    exp(Math::cuda_precise, buffers.shifted + i, buffers.exponentials + i,
        std::min(kMathPiece, group.rows * pitch - i));
  }
  for (int64_t row = 0; row < group.rows; ++row) {
    float* values = buffers.shifted + row * pitch;
    float* terms = buffers.exponentials + row * pitch;
    const VF total =
        splat(buffers.totals ? stock_total(buffers, *buffers.totals, {terms, DType::f32, 0},
                                           group.first + row, width)
                             : total_of(terms, pitch));
    if (buffers.log) {
      const VF logarithm = log_precise(total);
      map(values, values, pitch, [&](VF v) HWY_ATTR { return hn::Sub(v, logarithm); });
    } else {
      map(values, values, pitch, [&](VF v) HWY_ATTR { return hn::Div(v, total); });
    }
  }
  store_rows(buffers.shifted, pitch, group.y, group.rows, width);
}

/// For rows that come transposed.
void softmax_across(const RowGroup& group, int64_t width, Buffers& buffers) {
  float* const shifted = buffers.shifted;
  const int64_t count = width * kAcross;
  const auto map_rows = [&](int64_t row, const auto& function) HWY_ATTR {
    for (float* at = shifted + row; at < shifted + count; at += kAcross) {
      store_pair<DType::f32, true>(function(hn::Load(df, at), 0),
                                   function(hn::Load(df, at + lanes()), 1), at);
    }
  };
  copy({group.x.data, group.x.dtype}, {shifted, DType::f32}, count);
  for (int64_t row = 0; row < kAcross; row += pair_lanes()) {
    VF a = splat(-infinity());
    VF b = a;
    for (int64_t i = row; i < count; i += kAcross) {
      a = hn::Max(a, hn::Load(df, shifted + i));
      b = hn::Max(b, hn::Load(df, shifted + i + lanes()));
    }
    map_rows(row, [&](VF v, int side) HWY_ATTR { return hn::Sub(v, side == 0 ? a : b); });
  }
  exp(Math::cuda_precise, shifted, buffers.exponentials, count);
  HWY_ALIGN float sums[kAcross];
  if (buffers.totals) stock_totals_across(buffers, *buffers.totals, group, width, sums);
  for (int64_t row = 0; row < kAcross; row += pair_lanes()) {
    VF a, b;
    if (buffers.totals) {
      load_pair<DType::f32>(sums + row, a, b);
    } else {
      sum_across<DType::f32, false, kOrder>(buffers.exponentials + row, kAcross, width, a, b);
    }
    if (buffers.log) {
      a = log_precise(a), b = log_precise(b);
      map_rows(row, [&](VF v, int side) HWY_ATTR { return hn::Sub(v, side == 0 ? a : b); });
    } else {
      map_rows(row, [&](VF v, int side) HWY_ATTR { return hn::Div(v, side == 0 ? a : b); });
    }
  }
  store_rows(shifted, 0, {group.y.data, group.y.dtype, 0}, 1, count);
}

RowGroups groups_of(const SoftmaxArgs& args) { return {args.x, args.y, 1, 96}; }

}  // namespace

Scratch scratch(const SoftmaxArgs& args) {
  const RowGroups groups = groups_of(args);
  return groups.scratch(buffers_of(args, groups, nullptr).carver.bytes());
}

void run(const SoftmaxArgs& args, const Launch& launch) {
  const RowGroups groups = groups_of(args);
  groups.for_each(launch, 8, [&](const RowGroup& group) {
    Buffers buffers = buffers_of(args, groups, group.extra);
    (groups.across() ? softmax_across : softmax_rows)(group, args.x.width(), buffers);
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
