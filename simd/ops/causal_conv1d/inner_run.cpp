// The backward pass of the usual 16-bit convolution, a pair's channels at a time. One pass down a
// run's tokens finds z. A second, for each vector, finds g and feeds it to dx and to the
// parameters' sums.

#include "simd/math/logistic/table.hpp"
#include "simd/ops/causal_conv1d/gradients.hpp"
#include "simd/ops/causal_conv1d/short_filter.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kRows = kConvRunTokens;

/// A pair of each row, side by side: in a tensor they may all fall in one set of the cache.
struct Column {
  HWY_ALIGN uint16_t x[(kRows + 6) * kMaxPairLanes];
  HWY_ALIGN uint16_t dy[kRows * kMaxPairLanes];
  HWY_ALIGN uint16_t z[kRows * kMaxPairLanes];
  HWY_ALIGN float first_dx[kRows * kMaxLanes];
};

HWY_INLINE void copy_pair(const uint16_t* from, uint16_t* to) {
  hn::Store(hn::LoadU(du16, from), du16, to);
}

template <DType kType, int kTaps>
HWY_NOINLINE void find_sums(const Filter filter, const Grid x, const Grid dy, Column& column) {
  VF start_a, start_b, end_a, end_b, w0_a, w0_b, w1_a, w1_b, w2_a, w2_b, w3_a, w3_b;
  load_pair<DType::f32>(filter.start, start_a, start_b);
  load_pair<DType::f32>(filter.end, end_a, end_b);
  load_pair<DType::f32>(weight_of_age<kTaps>(filter, 0), w0_a, w0_b);
  load_pair<DType::f32>(weight_of_age<kTaps>(filter, 1), w1_a, w1_b);
  load_pair<DType::f32>(weight_of_age<kTaps>(filter, 2), w2_a, w2_b);
  load_pair<DType::f32>(weight_of_age<kTaps>(filter, 3), w3_a, w3_b);
  // The sums are those of the tokens W - 1 after the run's own.
  const auto input = [&](int64_t row) { return x.element<uint16_t>(row + kTaps - 1); };
  for (int64_t row = 0; row < 2 * (kTaps - 1); ++row) {
    copy_pair(x.element<uint16_t>(row), column.x + row * pair_lanes());
  }
  VF a1, a2, a3, b1, b2, b3;
  load_pair<kType>(input(0), a3, b3);
  load_pair<kType>(input(kTaps > 3 ? 1 : 0), a2, b2);
  load_pair<kType>(input(kTaps - 2), a1, b1);
#pragma GCC unroll 4
  for (int64_t row = 0; row < kRows; ++row) {
    VF a0, b0;
    load_pair<kType>(input(row + kTaps - 1), a0, b0);
    copy_pair(input(row + kTaps - 1), column.x + (row + 2 * (kTaps - 1)) * pair_lanes());
    copy_pair(dy.element<uint16_t>(row), column.dy + row * pair_lanes());
    store_pair<kType>(chain<kTaps>(start_a, a3, w3_a, a2, w2_a, a1, w1_a, a0, w0_a, end_a),
                      chain<kTaps>(start_b, b3, w3_b, b2, w2_b, b1, w1_b, b0, w0_b, end_b),
                      column.z + row * pair_lanes());
    a3 = a2, a2 = a1, a1 = a0;
    b3 = b2, b2 = b1, b1 = b0;
  }
}

/// The vector `kHalf` of the pair at `channel`. Here tokens are counted from the oldest, 0.
template <DType kType, int kTaps, int kHalf>
HWY_NOINLINE void find_gradients(const Filter filter, const uint32_t* table, const InnerRun& given,
                                 int64_t channel, Column& column, Lookahead& lookahead) {
  const InnerRun run = given;
  Lookahead ahead = lookahead;
  const int64_t at = channel + kHalf * lanes();
  const auto half = [](const uint16_t* rows, int64_t row)
                        HWY_ATTR { return load_half<kType, kHalf>(rows + row * pair_lanes()); };
  const auto weight = [&](int age) HWY_ATTR {
    return hn::LoadU(df, weight_of_age<kTaps>(filter, age) + at);
  };
  const auto kept = [&](int token) {
    return run.g + std::min(token, kTaps - 2) * run.sums.pitch + at;
  };
  const auto open = [&](int tap) HWY_ATTR { return open_sum(run.sums, std::min(tap, kTaps), at); };
  const auto gradient = [&](int64_t row) HWY_ATTR {
    constexpr int kStep = kType == DType::bf16 ? 2 : 1;
    const uint16_t* keys = column.z + row * pair_lanes() + kHalf * (kStep == 2 ? 1 : lanes());
    const VF s = hn::BitCast(df, look_up<kStep>(du, table, keys));
    return silu_gradient(half(column.z, row), s, half(column.dy, row));
  };
  const VF w0 = weight(0), w1 = weight(1), w2 = weight(2), w3 = weight(3);
  VF sum0 = open(0), sum1 = open(1), sum2 = open(2), sum3 = open(3), bias = open(kTaps);
  VF g0 = hn::LoadU(df, kept(0)), g1 = hn::LoadU(df, kept(1)), g2 = hn::LoadU(df, kept(2)), g3 = g2;
  VF u0 = half(column.x, 0), u1 = half(column.x, 1), u2 = half(column.x, 2), u3 = u2;
#pragma GCC unroll 4
  for (int64_t row = 0; row < kRows; ++row) {
    ahead.step<sizeof(uint16_t)>();
    (kTaps == 4 ? g3 : (kTaps == 3 ? g2 : g1)) = gradient(row);
    (kTaps == 4 ? u3 : (kTaps == 3 ? u2 : u1)) = half(column.x, row + kTaps - 1);
    VF dx = hn::MulAdd(g1, w1, hn::MulAdd(g0, w0, hn::Zero(df)));
    sum0 = hn::MulAdd(g0, u0, sum0);
    sum1 = hn::MulAdd(g0, u1, sum1);
    if constexpr (kTaps > 2) dx = hn::MulAdd(g2, w2, dx), sum2 = hn::MulAdd(g0, u2, sum2);
    if constexpr (kTaps > 3) dx = hn::MulAdd(g3, w3, dx), sum3 = hn::MulAdd(g0, u3, sum3);
    bias = hn::Add(bias, g0);
    if constexpr (kHalf == 0) {
      hn::Store(dx, df, column.first_dx + row * lanes());
    } else {
      store_pair<kType>(hn::Load(df, column.first_dx + row * lanes()), dx,
                        run.dx.element<uint16_t>(row, channel));
    }
    g0 = g1, g1 = g2, g2 = g3;
    u0 = u1, u1 = u2, u2 = u3;
  }
  hn::StoreU(g0, df, kept(0));
  close_sum(run.sums, 0, at, sum0);
  close_sum(run.sums, 1, at, sum1);
  if constexpr (kTaps > 2) hn::StoreU(g1, df, kept(1)), close_sum(run.sums, 2, at, sum2);
  if constexpr (kTaps > 3) hn::StoreU(g2, df, kept(2)), close_sum(run.sums, 3, at, sum3);
  close_sum(run.sums, kTaps, at, bias);
  lookahead = ahead;
}

}  // namespace

void differentiate_run(const ConvProblem& p, const Filter& filter, const uint32_t* table,
                       const InnerRun& run, Lookahead& next_x, Lookahead& next_dy) {
  with_dtype_and_taps(p.x.dtype, p.taps(), [&]<DType kType, int kTaps>() HWY_ATTR {
    if constexpr (k16BitFloats.has(kType)) {
      Column column;
      for (int64_t i = 0; i < run.sums.pitch; i += pair_lanes()) {
        find_sums<kType, kTaps>(filter + i, run.x.at(0, i), run.dy.at(0, i), column);
        find_gradients<kType, kTaps, 0>(filter, table, run, i, column, next_x);
        find_gradients<kType, kTaps, 1>(filter, table, run, i, column, next_dy);
      }
    }
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
