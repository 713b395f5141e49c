#include <algorithm>

#include "simd/loops/map.hpp"
#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

void apply_span(const Span& span, const void* state) {
  const Function function = *static_cast<const Function*>(state);
  HWY_ALIGN float results[kMathTile];
  for (int64_t first = 0; first < span.count; first += kMathTile) {
    const int64_t size = std::min(kMathTile, span.count - first);
    const float* x = span.input<DType::f32>(0) + first;
    const float* computed = results;
    if (function == Function::identity) {
      computed = x;
    } else if (function == Function::div_full) {
      div_full(x, span.input<DType::f32>(1) + first, results, size);
    } else {
      apply(function, x, results, size);
    }
    for (int64_t i = 0; i < size; i += lanes()) {
      prefetch(x + i);
      write(canonical(hn::LoadU(df, computed + i)), df,
            static_cast<float*>(span.output) + first + i, span.stream);
    }
  }
}

/// `identity` within a 16-bit dtype changes nothing but the NaNs.
template <DType kType>
void keep_span(const Span& span, const void* /*state*/) {
  const uint16_t* x = span.input<kType>(0);
  auto* y = static_cast<uint16_t*>(span.output);
  const int64_t count = span.count;
  const bool stream = span.stream;
  for (int64_t i = 0; i < count; i += pair_lanes()) {
    prefetch(x + i);
    write(canonical<kType>(hn::LoadU(du16, x + i)), du16, y + i, stream);
  }
}

}  // namespace

void run(const ElementwiseArgs& args, const Launch& launch) {
  if (args.function == Function::identity && args.x.dtype == args.y.dtype &&
      k16BitFloats.has(args.y.dtype)) {
    const auto keep =
        with_16_bit_dtype(args.y.dtype, []<DType kType>() HWY_ATTR { return keep_span<kType>; });
    return map_elements(launch, {{args.x}}, {args.y}, {keep, nullptr, 1});
  }
  const Kernel kernel{apply_span, &args.function, args.function == Function::identity ? 2 : 8};
  const Operand x{args.x, DType::f32};
  const Operand y{args.y, DType::f32};
  if (args.divisor.present()) {
    map_elements(launch, {x, {args.divisor, DType::f32}}, y, kernel);
  } else {
    map_elements(launch, {x}, y, kernel);
  }
}

Scratch scratch(const ElementwiseArgs& /*args*/) { return {}; }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
