#include <algorithm>

#include "ops/norms/common.hpp"
#include "simd/math/functions.hpp"
#include "simd/ops/norms/short_rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using norms::kGroup;
using norms::kLanes;
using norms::kRound;
using norms::kRun;

static_assert(kGroup == 4 && kLanes == 4 * kRun && kRun >= kMaxPairLanes,
              "groups are loaded as quads, and `halve_lanes` interleaves four runs");

int64_t padding() { return kGroup * lanes(); }

/// Halves the 128 lanes. join(lower, upper, to) reads an array's two operands through `lower` and
/// `upper`, and stores the results at the index `to`.
template <class Join>
HWY_INLINE void halve_lanes(const Join& join) {
  const auto at = [](int64_t i) HWY_ATTR {
    return [i](const float* values) HWY_ATTR { return hn::Load(df, values + i); };
  };
  for (int64_t half = kRun / 2; half >= lanes(); half /= 2) {
    for (int64_t run = 0; run < kLanes; run += kRun) {
      for (int64_t i = run; i < run + half; i += lanes()) join(at(i), at(i + half), i);
    }
  }
  // Halving two runs at once and interleaving them leaves the run's number in the lowest bits of
  // the lane, where the last two halvings want it.
  const auto join_runs = [&](int64_t first, int64_t second) HWY_ATTR {
    join([&](const float* v)
             HWY_ATTR { return hn::InterleaveWholeLower(df, at(first)(v), at(second)(v)); },
         [&](const float* v)
             HWY_ATTR { return hn::InterleaveWholeUpper(df, at(first)(v), at(second)(v)); },
         first);
  };
  join_runs(0, 2 * kRun);
  join_runs(kRun, 3 * kRun);
  join_runs(0, kRun);
  for_each_half([&](size_t half) HWY_ATTR {
    join(
        at(0), [&](const float* v) HWY_ATTR { return hn::SlideDownLanes(df, at(0)(v), half); }, 0);
  });
}

template <DType kType>
HWY_INLINE float squares_of(const Raw<kType>* x, int64_t width) {
  HWY_ALIGN float squares[kLanes];
  fill_zeros(squares, kLanes);
  for (int64_t i = 0; i < width; i += padding()) {
    float* lane = squares + (i & (kRound - 1)) / kGroup;
    VF x0, x1, x2, x3;
    load_quads<kType>(x + i, x0, x1, x2, x3);
    const VF sum = hn::MulAdd(x1, x1, hn::MulAdd(x0, x0, hn::Load(df, lane)));
    hn::Store(hn::MulAdd(x3, x3, hn::MulAdd(x2, x2, sum)), df, lane);
  }
  halve_lanes([&](const auto& lower, const auto& upper, int64_t to) HWY_ATTR {
    hn::Store(hn::Add(lower(squares), upper(squares)), df, squares + to);
  });
  return squares[0];
}

/// norms::Moments for every lane.
struct LaneMoments {
  HWY_ALIGN float count[kLanes];
  HWY_ALIGN float mean[kLanes];
  HWY_ALIGN float squares[kLanes];

  /// Adds the first `left` elements of `x`, which are all that a vector of lanes takes unless
  /// `kRagged`. `counts` has what the four elements bring a lane's count to.
  template <DType kType, bool kRagged>
  HWY_INLINE void add(const Raw<kType>* x, int64_t left, int64_t lane, const float* counts,
                      const float* reciprocals) {
    VF n = hn::Load(df, count + lane);
    VF m = hn::Load(df, mean + lane);
    VF q = hn::Load(df, squares + lane);
    const auto take = [&](VF v, int member) HWY_ATTR {
      const VF distance = hn::Sub(v, m);
      const VF moved = hn::MulAdd(distance, splat(reciprocals[member]), m);
      const VF grown = hn::MulAdd(distance, hn::Sub(v, moved), q);
      const auto real = hn::FirstN(df, static_cast<size_t>(ceil_div(left - member, kGroup)));
      n = kRagged ? hn::IfThenElse(real, splat(counts[member]), n) : splat(counts[member]);
      m = kRagged ? hn::IfThenElse(real, moved, m) : moved;
      q = kRagged ? hn::IfThenElse(real, grown, q) : grown;
    };
    VF x0, x1, x2, x3;
    load_quads<kType>(x, x0, x1, x2, x3);
    take(x0, 0);
    take(x1, 1);
    take(x2, 2);
    take(x3, 3);
    hn::Store(n, df, count + lane);
    hn::Store(m, df, mean + lane);
    hn::Store(q, df, squares + lane);
  }

  template <class Lower, class Upper>
  HWY_INLINE void join(const Lower& lower, const Upper& upper, int64_t to) {
    const VF total = hn::Add(upper(count), lower(count));
    const VF reciprocal =
        hn::IfThenElseZero(hn::Gt(total, hn::Zero(df)), hn::Div(splat(1.0F), total));
    const VF distance = hn::Sub(lower(mean), upper(mean));
    const VF share = hn::Mul(lower(count), reciprocal);
    const VF m =
        hn::MulAdd(hn::Mul(upper(count), reciprocal), upper(mean), hn::Mul(share, lower(mean)));
    const VF q = hn::MulAdd(hn::Mul(hn::Mul(distance, distance), upper(count)), share,
                            hn::Add(upper(squares), lower(squares)));
    hn::Store(total, df, count + to);
    hn::Store(m, df, mean + to);
    hn::Store(q, df, squares + to);
  }
};

template <DType kType>
HWY_INLINE float moments_of(const Raw<kType>* x, int64_t width, float& mean) {
  LaneMoments moments{};
  float count = 0;
  for (int64_t first = 0; first < width; first += kRound) {
    float counts[kGroup];
    float reciprocals[kGroup];
    for (int member = 0; member < kGroup; ++member) {
      counts[member] = count += 1.0F;
      reciprocals[member] = 1.0F / count;
    }
    const int64_t size = std::min(kRound, width - first);
    int64_t i = 0;
    for (; i + padding() <= size; i += padding()) {
      moments.add<kType, false>(x + first + i, padding(), i / kGroup, counts, reciprocals);
    }
    if (i < size)
      moments.add<kType, true>(x + first + i, size - i, i / kGroup, counts, reciprocals);
  }
  halve_lanes([&](const auto& lower, const auto& upper, int64_t to)
                  HWY_ATTR { moments.join(lower, upper, to); });
  mean = moments.mean[0];
  return moments.squares[0];
}

/// The weight and the bias, dense and padded: in `x`'s dtype where the tensors are so already, and
/// else as floats in the shared scratch space.
struct Parameters {
  bool widened;
  const void* weight;
  const void* bias;
};

RowGroups groups_of(const LayerNormArgs& args) { return {args.x, args.y, padding(), kRound}; }

bool needs_widening(const LayerNormArgs& args, bool centred) {
  if ((args.x.width() < kRound || args.x.step() != 1) && groups_of(args).across()) return true;
  const auto is_ready = [&](const Tensor& t) {
    return t.present() && t.dtype == args.x.dtype && t.step() == 1 && t.width() % padding() == 0;
  };
  return !is_ready(args.weight) || (centred && !is_ready(args.bias));
}

struct Widened {
  int64_t padded;
  Carver<> carver;
  float* weight = carver.take(padded);
  float* bias = carver.take(padded);
};

int64_t padded_width(const LayerNormArgs& args) {
  return round_up(args.x.width(), 2 * kMaxPairLanes);
}

Parameters parameters_of(const LayerNormArgs& args, bool centred, std::byte* memory) {
  if (!needs_widening(args, centred)) return {false, args.weight.data, args.bias.data};
  const Widened widened{padded_width(args), memory};
  const auto widen = [&](const Tensor& t, float absent, float* to) {
    const int64_t given = t.present() ? t.width() : 0;
    if (given > 0) copy(run_at(t, 0, t.step()), {to, DType::f32}, given);
    std::fill(to + given, to + widened.padded, absent);
  };
  widen(args.weight, 1.0F, widened.weight);
  if (centred) widen(args.bias, -0.0F, widened.bias);
  return {true, widened.weight, widened.bias};
}

template <bool kCentred, DType kType, DType kParameterType>
void normalise(const LayerNormArgs& args, const Parameters& parameters, const RowGroup& group) {
  const int64_t width = args.x.width();
  HWY_ALIGN float means[kMaxGroupRows];
  HWY_ALIGN float scales[kMaxGroupRows];
  for (int64_t row = 0; row < group.rows; ++row) {
    const auto* x = group.x.element<Raw<kType>>(row);
    const float squares =
        kCentred ? moments_of<kType>(x, width, means[row]) : squares_of<kType>(x, width);
    scales[row] = norms::scale_of(squares, width, args.eps);
  }
  if (kCentred && args.mean.present()) store_per_row(means, group, args.mean);
  if (args.rstd.present()) store_per_row(scales, group, args.rstd);

  const auto* weight = static_cast<const Raw<kParameterType>*>(parameters.weight);
  const auto* bias = static_cast<const Raw<kParameterType>*>(parameters.bias);
  const auto next_group = static_cast<int64_t>(group.x.row_step_bytes() * group.rows);
  const bool stream = group.stream;
  for (int64_t row = 0; row < group.rows; ++row) {
    const auto* x = group.x.element<Raw<kType>>(row);
    auto* y = group.y.element<Raw<kType>>(row);
    const VF scale = splat(scales[row]);
    const VF mean = splat(kCentred ? means[row] : 0.0F);
    for (int64_t i = 0; i < width; i += pair_lanes()) {
      prefetch_pair(x + i, next_group);
      VF a, b, weight_a, weight_b;
      load_pair<kType>(x + i, a, b);
      load_pair<kParameterType, kType>(weight + i, weight_a, weight_b);
      if constexpr (kCentred) {
        VF bias_a, bias_b;
        load_pair<kParameterType, kType>(bias + i, bias_a, bias_b);
        a = hn::MulAdd(weight_a, hn::Mul(scale, hn::Sub(a, mean)), bias_a);
        b = hn::MulAdd(weight_b, hn::Mul(scale, hn::Sub(b, mean)), bias_b);
      } else {
        a = hn::Mul(weight_a, hn::Mul(scale, a));
        b = hn::Mul(weight_b, hn::Mul(scale, b));
      }
      store_pair<kType>(a, b, y + i, stream);
    }
  }
}

Scratch scratch_of(const LayerNormArgs& args, bool centred) {
  Scratch need = groups_of(args).scratch();
  if (needs_widening(args, centred))
    need.shared = Widened{padded_width(args), nullptr}.carver.bytes();
  return need;
}

template <bool kCentred>
void run_norm(const LayerNormArgs& args, const Launch& launch) {
  const Parameters parameters = parameters_of(args, kCentred, launch.shared_scratch);
  const auto kernel = with_dtype(args.x.dtype, [&]<DType kType>() HWY_ATTR {
    return parameters.widened ? normalise<kCentred, kType, DType::f32>
                              : normalise<kCentred, kType, kType>;
  });
  const RowGroups groups = groups_of(args);
  groups.for_each(launch, 3, [&](const RowGroup& group) {
    if (!groups.across()) return kernel(args, parameters, group);
    normalise_across(args, kCentred, static_cast<const float*>(parameters.weight),
                     static_cast<const float*>(parameters.bias), group);
  });
}

}  // namespace

Scratch scratch(const RmsNormArgs& args) { return scratch_of(norms::as_layer_norm(args), false); }
Scratch scratch(const LayerNormArgs& args) { return scratch_of(args, true); }

void run(const RmsNormArgs& args, const Launch& launch) {
  run_norm<false>(norms::as_layer_norm(args), launch);
}
void run(const LayerNormArgs& args, const Launch& launch) { run_norm<true>(args, launch); }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
