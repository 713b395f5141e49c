#include "simd/ops/norms/short_rows.hpp"

#include <algorithm>
#include <array>

#include "ops/norms/common.hpp"
#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using norms::kGroup;
using norms::kRound;
using norms::kRun;
using norms::kRuns;

/// norms::Moments of `pair_lanes()` rows, as pairs. All rows have the same count.
struct PairMoments {
  HWY_ALIGN float mean[kMaxPairLanes];
  HWY_ALIGN float squares[kMaxPairLanes];
  float count;

  /// Of the lane that begins at the first of a tile's `size` columns. `reciprocals` has those of
  /// 1, 2 and so on.
  template <bool kCentred, DType kType>
  HWY_INLINE void set(const Raw<kType>* x, int64_t size, const float* reciprocals) {
    VF mean_a = hn::Zero(df), mean_b = mean_a, squares_a = mean_a, squares_b = mean_a;
    int taken = 0;
    const auto take_column = [&](int64_t i) HWY_ATTR {
      const auto take = [&](VF v, VF& m, VF& q) HWY_ATTR {
        const VF distance = kCentred ? hn::Sub(v, m) : v;
        if (kCentred) m = hn::MulAdd(distance, splat(reciprocals[taken]), m);
        q = hn::MulAdd(distance, kCentred ? hn::Sub(v, m) : v, q);
      };
      VF a, b;
      load_pair<kType>(x + i * kAcross, a, b);
      take(a, mean_a, squares_a);
      take(b, mean_b, squares_b);
      ++taken;
    };
    int64_t first = 0;
    for (; first + kGroup <= size; first += kRound) {
      for (int member = 0; member < kGroup; ++member) take_column(first + member);
    }
    for (; first < size; ++first) take_column(first);
    if (kCentred) store_pair<DType::f32, true>(mean_a, mean_b, mean);
    store_pair<DType::f32, true>(squares_a, squares_b, squares);
    count = static_cast<float>(taken);
  }

  /// With one that may be empty, which can still move the mean.
  template <bool kCentred>
  HWY_INLINE void join(const PairMoments& upper) {
    const float reciprocal = 1.0F / (upper.count + count);
    const VF share = splat(count * reciprocal);
    const VF upper_share = splat(upper.count * reciprocal);
    const VF upper_count = splat(upper.count);
    count += upper.count;
    for (int64_t i = 0; i < pair_lanes(); i += lanes()) {
      VF q = hn::Add(hn::Load(df, upper.squares + i), hn::Load(df, squares + i));
      if constexpr (kCentred) {
        const VF own = hn::Load(df, mean + i);
        const VF other = hn::Load(df, upper.mean + i);
        const VF distance = hn::Sub(own, other);
        hn::Store(hn::MulAdd(upper_share, other, hn::Mul(share, own)), df, mean + i);
        q = hn::MulAdd(hn::Mul(hn::Mul(distance, distance), upper_count), share, q);
      }
      hn::Store(q, df, squares + i);
    }
  }
};

constexpr PairMoments kEmpty{};
constexpr auto kReciprocals = [] {
  std::array<float, ceil_div(kLongestAcross, kRound) * kGroup> list{};
  for (size_t i = 0; i < list.size(); ++i) list[i] = 1.0F / static_cast<float>(i + 1);
  return list;
}();

template <bool kCentred>
HWY_INLINE void halve_moments(PairMoments* list, int64_t size, int64_t present) {
  halve_present(size, present, [&](int64_t lower, int64_t upper) HWY_ATTR {
    if (kCentred || upper < present)
      list[lower].join<kCentred>(upper < present ? list[upper] : kEmpty);
  });
}

template <bool kCentred, DType kType>
void normalise(const LayerNormArgs& args, const float* weight, const float* bias,
               const RowGroup& group) {
  const int64_t width = args.x.width();
  HWY_ALIGN float means[kAcross];
  HWY_ALIGN float scales[kAcross];
  // A run is reduced from its own place on, which leaves the results of all runs side by side.
  PairMoments moments[kRuns + kRun];
  for (int64_t row = 0; row < group.rows; row += pair_lanes()) {
    const auto* x = static_cast<const Raw<kType>*>(group.x.data) + row;
    auto* y = static_cast<Raw<kType>*>(group.y.data) + row;
    int64_t runs = 0;
    for (int64_t i = 0; i < std::min(width, kRound); ++runs) {
      int64_t present = 0;
      for (; present < kRun && i < width; ++present, i += kGroup) {
        moments[runs + present].set<kCentred, kType>(x + i * kAcross, width - i,
                                                     kReciprocals.data());
      }
      halve_moments<kCentred>(moments + runs, kRun, present);
    }
    halve_moments<kCentred>(moments, kRuns, runs);
    float* const roots = moments->squares;
    map(roots, roots, pair_lanes(), [&](VF squares) HWY_ATTR {
      return hn::Add(hn::Div(squares, splat(static_cast<float>(width))),
                     splat(static_cast<float>(args.eps)));
    });
    apply(Function::rsqrt_approx, roots, roots, pair_lanes());

    VF scale_a, scale_b, mean_a = hn::Zero(df), mean_b = mean_a;
    load_pair<DType::f32>(roots, scale_a, scale_b);
    if (kCentred) load_pair<DType::f32>(moments->mean, mean_a, mean_b);
    store_in_order<kType>(scale_a, scale_b, scales + row);
    store_in_order<kType>(mean_a, mean_b, means + row);
    for (int64_t i = 0; i < width; ++i) {
      const auto result = [&](VF v, VF mean, VF scale) HWY_ATTR {
        return kCentred
                   ? hn::MulAdd(splat(weight[i]), hn::Mul(scale, hn::Sub(v, mean)), splat(bias[i]))
                   : hn::Mul(splat(weight[i]), hn::Mul(scale, v));
      };
      VF a, b;
      load_pair<kType>(x + i * kAcross, a, b);
      store_pair<kType>(result(a, mean_a, scale_a), result(b, mean_b, scale_b), y + i * kAcross);
    }
  }
  if (kCentred && args.mean.present()) store_per_row(means, group, args.mean);
  if (args.rstd.present()) store_per_row(scales, group, args.rstd);
}

}  // namespace

void normalise_across(const LayerNormArgs& args, bool centred, const float* weight,
                      const float* bias, const RowGroup& group) {
  with_dtype(args.x.dtype, [&]<DType kType>() HWY_ATTR {
    (centred ? normalise<true, kType> : normalise<false, kType>)(args, weight, bias, group);
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
