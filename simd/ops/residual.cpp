#include "simd/loops/map.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType, DType kScaleType>
void residual_span(const Span& span, const void* /*state*/) {
  const auto* branch = span.input<kType>(0);
  const auto* scale = span.input<kScaleType>(1);
  const auto* residual = span.input<kType>(2);
  auto* y = static_cast<Raw<kType>*>(span.output);
  const int64_t count = span.count;
  const bool stream = span.stream;
  for (int64_t i = 0; i < count; i += pair_lanes()) {
    prefetch_pair(branch + i);
    prefetch_pair(residual + i);
    VF a;
    VF b;
    VF other_a;
    VF other_b;
    load_pair<kType>(branch + i, a, b);
    load_pair<kScaleType, kType>(scale + i, other_a, other_b);
    a = round_to<kType, kType == kScaleType>(hn::Mul(a, other_a));
    b = round_to<kType, kType == kScaleType>(hn::Mul(b, other_b));
    load_pair<kType>(residual + i, other_a, other_b);
    store_pair<kType>(hn::Add(a, other_a), hn::Add(b, other_b), y + i, stream);
  }
}

/// A 16-bit branch joins a float32 stream.
template <DType kType, DType kScaleType>
void stream_span(const Span& span, const void* /*state*/) {
  const auto* branch = span.input<kType>(0);
  const auto* scale = span.input<kScaleType>(1);
  const float* residual = span.input<DType::f32>(2);
  auto* y = static_cast<float*>(span.output);
  const int64_t count = span.count;
  const bool stream = span.stream;
  const auto sum = [&](int64_t i) HWY_ATTR {
    return hn::Add(hn::Mul(load<kType>(branch + i), load<kScaleType>(scale + i)),
                   hn::LoadU(df, residual + i));
  };
  for (int64_t i = 0; i < count; i += pair_lanes()) {
    prefetch_pair(branch + i);
    prefetch_pair(residual + i);
    store_pair<DType::f32>(sum(i), sum(i + lanes()), y + i, stream);
  }
}

}  // namespace

void run(const ResidualArgs& args, const Launch& launch) {
  const Tensor scale = repeated_row(run_at(args.scale, 0, args.scale.step()), args.y);
  const DType scale_type = scale.dtype == args.branch.dtype ? scale.dtype : DType::f32;
  const auto span = with_dtype(args.branch.dtype, [&]<DType kType>() HWY_ATTR {
    if (args.y.dtype != kType) {
      return scale_type == kType ? stream_span<kType, kType> : stream_span<kType, DType::f32>;
    }
    return scale_type == kType ? residual_span<kType, kType> : residual_span<kType, DType::f32>;
  });
  map_elements(launch, {{args.branch}, {scale, scale_type}, {args.residual}}, {args.y},
               {span, nullptr, 2});
}

Scratch scratch(const ResidualArgs& /*args*/) { return {}; }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
