#include "ops/swiglu/common.hpp"

#include <algorithm>

#include "simd/loops/map.hpp"
#include "simd/math/logistic/formulas.hpp"
#include "simd/math/logistic/runs.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Two short passes over a tile keep more pairs in flight than one long chain of operations.
template <DType kType>
void swiglu_16_bits(const Span& span, const void* state) {
  constexpr int64_t kTile = 512;
  Logistic16<kType> silu(*static_cast<const Math*>(state));
  auto* y = static_cast<uint16_t*>(span.output);
  const int64_t count = span.count;
  const bool stream = span.stream;
  const uint16_t* gate = span.input<kType>(0);
  const uint16_t* value = span.input<kType>(1);
  HWY_ALIGN uint16_t activated[kTile];
  for (int64_t first = 0; first < count; first += kTile) {
    const int64_t end = std::min(first + kTile, count);
    const int64_t gate_ahead = span.ahead<kType>(0, first);
    const int64_t value_ahead = span.ahead<kType>(1, first);
    silu.for_each_pair(gate, first, end, [&](int64_t i, VU16 result) HWY_ATTR {
      prefetch(gate + i, gate_ahead);
      prefetch(value + i, value_ahead);
      hn::Store(result, du16, activated + (i - first));
    });
    for (int64_t i = first; i < end; i += pair_lanes()) {
      VF silu_a;
      VF silu_b;
      VF a;
      VF b;
      load_pair<kType>(activated + (i - first), silu_a, silu_b);
      load_pair<kType>(value + i, a, b);
      store_pair<kType>(hn::Mul(silu_a, a), hn::Mul(silu_b, b), y + i, stream);
    }
  }
}

void swiglu_f32(const Span& span, const void* state) {
  const Math math = *static_cast<const Math*>(state);
  const float* gate = span.input<DType::f32>(0);
  const float* value = span.input<DType::f32>(1);
  auto* y = static_cast<float*>(span.output);
  const bool stream = span.stream;
  HWY_ALIGN float activated[kMathPiece];
  for (int64_t first = 0; first < span.count; first += kMathPiece) {
    const int64_t end = std::min(first + kMathPiece, span.count);
    const int64_t gate_ahead = span.ahead<DType::f32>(0, first);
    const int64_t value_ahead = span.ahead<DType::f32>(1, first);
    if (math != Math::portable) silu(math, gate + first, activated, end - first);
    for (int64_t i = first; i < end; i += pair_lanes()) {
      prefetch_pair(gate + i, gate_ahead);
      prefetch_pair(value + i, value_ahead);
      VF a;
      VF b;
      if (math == Math::portable) {
        a = silu_portable(hn::LoadU(df, gate + i));
        b = silu_portable(hn::LoadU(df, gate + i + lanes()));
      } else {
        load_pair<DType::f32>(activated + (i - first), a, b);
      }
      store_pair<DType::f32>(hn::Mul(a, hn::LoadU(df, value + i)),
                             hn::Mul(b, hn::LoadU(df, value + i + lanes())), y + i, stream);
    }
  }
}

/// With a limit, another gate function or a single rounding.
template <DType kType>
void swiglu_with_options(const Span& span, const void* state) {
  const auto& args = *static_cast<const SwigluArgs*>(state);
  const VF highest = splat(limit_of(args, kType));
  const bool rounds = kType != DType::f32 && !args.single_rounding;
  const bool stays_narrow = rounds && args.gate_function == GateFunction::silu;
  const auto* gate = span.input<kType>(0);
  const auto* value = span.input<kType>(1);
  auto* y = static_cast<Raw<kType>*>(span.output);
  const bool stream = span.stream;
  HWY_ALIGN float wide[kMathTile];
  HWY_ALIGN Raw<kType> narrow[kMathTile];
  for (int64_t first = 0; first < span.count; first += kMathTile) {
    const int64_t count = std::min(kMathTile, span.count - first);
    VF a, b, value_a, value_b;
    for (int64_t i = 0; i < count; i += pair_lanes()) {
      prefetch_pair(gate + first + i, span.ahead<kType>(0, first));
      load_pair<kType>(gate + first + i, a, b);
      a = hn::IfThenElse(hn::Gt(a, highest), highest, a);
      b = hn::IfThenElse(hn::Gt(b, highest), highest, b);
      stays_narrow ? store_pair<kType>(a, b, narrow + i)
                   : store_pair<DType::f32, true>(a, b, wide + i);
    }
    stays_narrow ? silu_run(kType)(math_of(args), narrow, narrow, count, false)
                 : activate(args.gate_function, math_of(args), wide, wide, count);
    for (int64_t i = 0; i < count; i += pair_lanes()) {
      prefetch_pair(value + first + i, span.ahead<kType>(1, first));
      stays_narrow ? load_pair<kType>(narrow + i, a, b) : load_pair<DType::f32>(wide + i, a, b);
      if (rounds && !stays_narrow) a = round_to<kType>(a), b = round_to<kType>(b);
      load_pair<kType>(value + first + i, value_a, value_b);
      store_pair<kType>(hn::Mul(a, limited(value_a, hn::Neg(highest), highest)),
                        hn::Mul(b, limited(value_b, hn::Neg(highest), highest)), y + first + i,
                        stream);
    }
  }
}

}  // namespace

void run(const SwigluArgs& args, const Launch& launch) {
  const Math math = math_of(args);
  const Kernel kernel = with_dtype(args.y.dtype, [&]<DType kType>() HWY_ATTR {
    if (!is_plain(args)) return Kernel{swiglu_with_options<kType>, &args, 16};
    if constexpr (kType == DType::f32) {
      return Kernel{swiglu_f32, &math, math == Math::portable ? 4 : 16};
    } else {
      return Kernel{swiglu_16_bits<kType>, &math, 4};
    }
  });
  map_elements(launch, {{gate_of(args)}, {value_of(args)}}, {args.y}, kernel);
}

Scratch scratch(const SwigluArgs& /*args*/) { return {}; }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
