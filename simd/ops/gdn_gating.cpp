#include "ops/gdn_gating/common.hpp"

#include <algorithm>

#include "carver.hpp"
#include "simd/loops/map.hpp"
#include "simd/math/ex2.hpp"
#include "simd/math/logistic/runs.hpp"
#include "simd/memory/copy.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

struct Parameters {
  int64_t heads;
  Carver<> carver;
  float* dt_bias = carver.take(round_up(heads, kMaxPairLanes));
  float* rates = carver.take(round_up(heads, kMaxPairLanes));  // exp(A_log)
};

struct Gating {
  Math math;
  Softplus softplus;
  LogisticRun sigmoid;
};

// The inputs of these two are `a`, `dt_bias` and exp(A_log).

/// In the usual call nothing is scaled, and no exponential that is used overflows.
template <DType kType>
void usual_decay_span(const Span& span, const void* state) {
  constexpr int64_t kTile = 2 * kMathTile;
  const VF threshold = splat(static_cast<const Gating*>(state)->softplus.threshold);
  const bool stream = span.stream;
  HWY_ALIGN float sums[kTile];
  HWY_ALIGN int32_t keys[kTile];
  HWY_ALIGN int32_t mantissas[kTile];
  for (int64_t first = 0; first < span.count; first += kTile) {
    const int64_t size = std::min(kTile, span.count - first);
    const auto* a = span.input<kType>(0) + first;
    const float* dt_bias = span.input<DType::f32>(1) + first;
    const float* rates = span.input<DType::f32>(2) + first;
    float* g = static_cast<float*>(span.output) + first;
    for_each_vector(size, [&](int64_t i) HWY_ATTR {
      const VF x = hn::Add(load<kType>(a + i), hn::LoadU(df, dt_bias + i));
      hn::Store(x, df, sums + i);
      hn::Store(logistic_key(x, 1.0F), di, keys + i);
    });
    interpolate<Sfu::ex2>(keys, mantissas, size);
    // The logarithm's chain is long, so what precedes it has a pass of its own.
    for_each_vector(size, [&](int64_t i) HWY_ATTR {
      hn::Store(bits_of(one_plus_ex2(hn::Load(di, keys + i), hn::Load(di, mantissas + i))), di,
                keys + i);
    });
    const auto decay = [&](int64_t i) HWY_ATTR {
      const VF x = hn::Load(df, sums + i);
      const VF sum = as_float(hn::Load(di, keys + i));
      return hn::Mul(hn::Sub(hn::Zero(df), hn::LoadU(df, rates + i)),
                     hn::IfThenElse(hn::Le(x, threshold), log_of_normal(sum, hn::Zero(di)), x));
    };
    for (int64_t i = 0; i < size; i += pair_lanes()) {
      prefetch_pair(a + i);
      store_pair<DType::f32>(decay(i), decay(i + lanes()), g + i, stream);
    }
  }
}

template <DType kType>
void decay_span(const Span& span, const void* state) {
  constexpr int64_t kTile = kMathTile;
  const Gating gating = *static_cast<const Gating*>(state);
  const VF beta = splat(gating.softplus.beta);
  const bool stream = span.stream;
  HWY_ALIGN float sums[kTile];
  HWY_ALIGN float exponentials[kTile];
  for (int64_t first = 0; first < span.count; first += kTile) {
    const int64_t size = std::min(kTile, span.count - first);
    const auto* a = span.input<kType>(0) + first;
    const float* dt_bias = span.input<DType::f32>(1) + first;
    const float* rates = span.input<DType::f32>(2) + first;
    float* g = static_cast<float*>(span.output) + first;
    for (int64_t i = 0; i < size; i += lanes()) {
      const VF x = hn::Add(load<kType>(a + i), hn::LoadU(df, dt_bias + i));
      prefetch(a + i);
      hn::Store(x, df, sums + i);
      hn::Store(hn::Mul(beta, x), df, exponentials + i);
    }
    one_plus_exp(gating.math, exponentials, exponentials, size);
    const auto decay = [&](int64_t i) HWY_ATTR {
      const VF x = hn::Load(df, sums + i);
      const VF sum = hn::Load(df, exponentials + i);
      const VF log = hn::IfThenElse(hn::Eq(sum, splat_bits(kInfinityBits)), sum,
                                    log_of_normal(sum, hn::Zero(di)));
      const VF soft = hn::IfThenElse(hn::Le(hn::Mul(beta, x), splat(gating.softplus.threshold)),
                                     hn::Mul(splat(gating.softplus.inverse_beta), log), x);
      return hn::Mul(hn::Sub(hn::Zero(df), hn::LoadU(df, rates + i)), soft);
    };
    for (int64_t i = 0; i < size; i += pair_lanes()) {
      store_pair<DType::f32>(decay(i), decay(i + lanes()), g + i, stream);
    }
  }
}

void sigmoid_span(const Span& span, const void* state) {
  const auto& gating = *static_cast<const Gating*>(state);
  gating.sigmoid(gating.math, span.inputs[0], span.output, span.count, span.stream);
}

}  // namespace

void run(const GdnGatingArgs& args, const Launch& launch) {
  const Math math = math_of(args);
  const auto [heads, carver, dt_bias, rates] = Parameters{args.a.width(), launch.shared_scratch};
  load_floats(run_at(args.dt_bias, 0, args.dt_bias.step()), dt_bias, heads);
  load_floats(run_at(args.A_log, 0, args.A_log.step()), rates, heads);
  exp(math, rates, rates, round_up(heads, pair_lanes()));

  const Gating gating{math, Softplus(args), sigmoid_run(args.b.dtype)};
  const bool is_usual =
      math == Math::cuda_fast && gating.softplus.beta == 1.0F && gating.softplus.threshold <= 88.0F;
  const auto decay = with_dtype(args.a.dtype, [&]<DType kType>() HWY_ATTR {
    return is_usual ? usual_decay_span<kType> : decay_span<kType>;
  });
  if (args.a.size() == heads && heads % pair_lanes() == 0 && args.a.step() == 1 &&
      args.g.step() == 1) {
    decay({{args.a.data, dt_bias, rates}, args.g.data, heads, false}, &gating);  // A decoding step.
  } else {
    map_elements(launch,
                 {{args.a},
                  {repeated_row({dt_bias, DType::f32}, args.a)},
                  {repeated_row({rates, DType::f32}, args.a)}},
                 {args.g}, {decay, &gating, 12});
  }
  map_elements(launch, {{args.b}}, {args.beta_out},
               {sigmoid_span, &gating, logistic_cost(args.b.dtype, math)});
}

Scratch scratch(const GdnGatingArgs& args) {
  return {.shared = Parameters{args.a.width(), nullptr}.carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
