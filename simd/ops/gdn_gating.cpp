#include "ops/gdn_gating/common.hpp"

#include <algorithm>

#include "carver.hpp"
#include "simd/copy.hpp"
#include "simd/logistic/runs.hpp"
#include "simd/map.hpp"
#include "simd/math.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kTile = 256;

struct Parameters {
  int64_t heads;
  Carver<> carver;
  float* dt_bias = carver.take(round_up(heads, kMaxBlock));
  float* rates = carver.take(round_up(heads, kMaxBlock));  // -exp(A_log)
};

struct Gating {
  Math math;
  Softplus softplus;
  LogisticRun sigmoid;
};

/// The inputs are `a`, `dt_bias` and the rates.
template <DType kType>
void decay_span(const Span& span, const void* state) {
  const Gating gating = *static_cast<const Gating*>(state);
  const VF beta = splat(gating.softplus.beta);
  const VF threshold = splat(gating.softplus.threshold);
  const bool is_plain = gating.softplus.beta == 1.0F && gating.softplus.threshold <= 88.0F;
  const bool stream = span.stream;
  HWY_ALIGN float sums[kTile];
  HWY_ALIGN float exponentials[kTile];
  for (int64_t first = 0; first < span.count; first += kTile) {
    const int64_t size = std::min(kTile, span.count - first);
    const auto* a = span.input<kType>(0) + first;
    const float* dt_bias = span.input<DType::f32>(1) + first;
    const float* rates = span.input<DType::f32>(2) + first;
    float* g = static_cast<float*>(span.output) + first;
    for_each_vector(size, [&](int64_t i) HWY_ATTR {
      prefetch(a + i);
      hn::Store(hn::Add(load<kType>(a + i), hn::LoadU(df, dt_bias + i)), df, sums + i);
    });
    if (!is_plain) map(sums, exponentials, size, [&](VF x) HWY_ATTR { return hn::Mul(beta, x); });
    one_plus_exp(gating.math, is_plain ? sums : exponentials, exponentials, size);
    const auto write_all = [&](const auto& softplus) HWY_ATTR {
      const auto decay = [&](int64_t i) HWY_ATTR {
        const VF sum = hn::Load(df, exponentials + i);
        return hn::Mul(hn::LoadU(df, rates + i),
                       softplus(hn::Load(df, sums + i), sum, log_of_normal(sum, hn::Zero(di))));
      };
      for (int64_t i = 0; i < size; i += block()) {
        store_pair<DType::f32>(decay(i), decay(i + lanes()), g + i, stream);
      }
    };
    if (is_plain) {
      // Nothing is scaled, and no exponential that is used overflows.
      write_all([&](VF x, VF /*sum*/, VF log)
                    HWY_ATTR { return hn::IfThenElse(hn::Le(x, threshold), log, x); });
      continue;
    }
    write_all([&](VF x, VF sum, VF log) HWY_ATTR {
      log = hn::IfThenElse(hn::Eq(sum, splat_bits(kInfinityBits)), sum, log);
      return hn::IfThenElse(hn::Le(hn::Mul(beta, x), threshold),
                            hn::Mul(splat(gating.softplus.inverse_beta), log), x);
    });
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
  exp(math, rates, rates, round_up(heads, block()));
  map(rates, rates, round_up(heads, block()),
      [](VF rate) HWY_ATTR { return hn::Sub(hn::Zero(df), rate); });

  const Gating gating{math, Softplus(args), sigmoid_run(args.b.dtype)};
  const auto decay = with_dtype(
      args.a.dtype, [](auto type) HWY_ATTR { return decay_span<decltype(type)::value>; });
  map_elements(launch,
               {{args.a},
                {repeated_row({dt_bias, DType::f32}, args.a)},
                {repeated_row({rates, DType::f32}, args.a)}},
               {args.g}, {decay, &gating, 12});
  map_elements(launch, {{args.b}}, {args.beta_out},
               {sigmoid_span, &gating, logistic_cost(args.b.dtype, math)});
}

Scratch scratch(const GdnGatingArgs& args) {
  return {.shared = Parameters{args.a.width(), nullptr}.carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
