#include "ops/gdn_gating/common.hpp"

#include <algorithm>
#include <cstring>

#include "carver.hpp"
#include "simd/copy.hpp"
#include "simd/logistic/runs.hpp"
#include "simd/map.hpp"
#include "simd/math.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kTile = 256;

/// The heads' parameters, repeated so that a tile can start at any head.
struct Parameters {
  int64_t heads;
  Carver<> carver;
  int64_t length = round_up(heads, kMaxBlock) + kTile;
  float* dt_bias = carver.take(length);
  float* rates = carver.take(length);
};

struct Gating {
  Math math;
  Softplus softplus;
  int64_t heads;
  const float* dt_bias;
  const float* rates;  // exp(A_log)
  LogisticRun sigmoid;
};

template <DType kType>
void decay_span(const Span& span, const void* state) {
  const Gating gating = *static_cast<const Gating*>(state);
  const VF beta = splat(gating.softplus.beta);
  const bool stream = span.stream;
  HWY_ALIGN float sums[kTile];
  HWY_ALIGN float exponentials[kTile];
  for (int64_t first = 0; first < span.count; first += kTile) {
    const int64_t size = std::min(kTile, span.count - first);
    const int64_t head = (span.first + first) % gating.heads;
    const auto* a = span.input<kType>(0) + first;
    float* g = static_cast<float*>(span.output) + first;
    for (int64_t i = 0; i < size; i += lanes()) {
      const VF x = hn::Add(load<kType>(a + i), hn::LoadU(df, gating.dt_bias + head + i));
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
      return hn::Mul(hn::Sub(hn::Zero(df), hn::LoadU(df, gating.rates + head + i)), soft);
    };
    for (int64_t i = 0; i < size; i += block()) {
      store_pair<DType::f32>(decay(i), decay(i + lanes()), g + i, stream);
    }
  }
}

void sigmoid_span(const Span& span, const void* state) {
  const auto& gating = *static_cast<const Gating*>(state);
  gating.sigmoid(gating.math, span.inputs[0], span.output, span.count, span.stream);
}

void repeat(float* values, int64_t period, int64_t length) {
  for (; period < length; period *= 2) {
    std::memcpy(values + period, values,
                static_cast<size_t>(std::min(period, length - period)) * sizeof(float));
  }
}

}  // namespace

void run(const GdnGatingArgs& args, const Launch& launch) {
  const Math math = math_of(args);
  const auto [heads, carver, length, dt_bias, rates] =
      Parameters{args.a.width(), launch.shared_scratch};
  load_floats(run_at(args.dt_bias, 0, args.dt_bias.step()), dt_bias, heads);
  load_floats(run_at(args.A_log, 0, args.A_log.step()), rates, heads);
  exp(math, rates, rates, round_up(heads, block()));
  const int64_t needed = std::min(args.a.size(), length);
  repeat(dt_bias, heads, needed);
  repeat(rates, heads, needed);

  const Gating gating{math, Softplus(args), heads, dt_bias, rates, sigmoid_run(args.b.dtype)};
  const auto decay = with_dtype(
      args.a.dtype, [](auto type) HWY_ATTR { return decay_span<decltype(type)::value>; });
  map_elements(launch, {{args.a}}, {args.g}, {decay, &gating, 12});
  map_elements(launch, {{args.b}}, {args.beta_out},
               {sigmoid_span, &gating, logistic_cost(args.b.dtype, math)});
}

Scratch scratch(const GdnGatingArgs& args) {
  return {.shared = Parameters{args.a.width(), nullptr}.carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
