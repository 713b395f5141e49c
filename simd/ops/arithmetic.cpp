#include <algorithm>

#include "math/pow.hpp"
#include "simd/loops/map.hpp"
#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType>
void fma_span(const Span& span, const void* /*state*/) {
  const auto* a = span.input<kType>(0);
  const auto* b = span.input<kType>(1);
  const auto* c = span.input<kType>(2);
  auto* y = static_cast<Raw<kType>*>(span.output);
  const int64_t count = span.count;
  const bool stream = span.stream;
  for (int64_t i = 0; i < count; i += pair_lanes()) {
    prefetch_pair(a + i);
    prefetch_pair(b + i);
    prefetch_pair(c + i);
    VF a0, a1, b0, b1, c0, c1;
    load_pair<kType>(a + i, a0, a1);
    load_pair<kType>(b + i, b0, b1);
    load_pair<kType>(c + i, c0, c1);
    store_pair<kType>(hn::MulAdd(a0, b0, c0), hn::MulAdd(a1, b1, c1), y + i, stream);
  }
}

/// As the scalar one.
HWY_INLINE VF minimum(VF a, VF b) {
  return hn::IfThenElse(hn::Eq(a, b), hn::Or(a, b),
                        keep_nan(a, hn::IfThenElse(hn::Lt(a, b), a, b)));
}

/// Each function gets a loop of its own.
template <DType kType>
void binary_span(const Span& span, const void* state) {
  const auto* a = span.input<kType>(0);
  const auto* b = span.input<kType>(1);
  auto* y = static_cast<Raw<kType>*>(span.output);
  const int64_t count = span.count;
  const bool stream = span.stream;
  const auto loop = [&](const auto& function) HWY_ATTR {
    for (int64_t i = 0; i < count; i += pair_lanes()) {
      prefetch_pair(a + i);
      prefetch_pair(b + i);
      VF a0, a1, b0, b1;
      load_pair<kType>(a + i, a0, a1);
      load_pair<kType>(b + i, b0, b1);
      store_pair<kType>(function(a0, b0), function(a1, b1), y + i, stream);
    }
  };
  switch (*static_cast<const BinaryFunction*>(state)) {
    case BinaryFunction::add:
      return loop([](VF u, VF v) HWY_ATTR { return hn::Add(u, v); });
    case BinaryFunction::subtract:
      return loop([](VF u, VF v) HWY_ATTR { return hn::Sub(u, v); });
    case BinaryFunction::multiply:
      return loop([](VF u, VF v) HWY_ATTR { return hn::Mul(u, v); });
    case BinaryFunction::divide:
      return loop([](VF u, VF v) HWY_ATTR { return hn::Div(u, v); });
    case BinaryFunction::minimum:
      return loop([](VF u, VF v) HWY_ATTR { return minimum(u, v); });
    case BinaryFunction::maximum:
      return loop([](VF u, VF v) HWY_ATTR { return hn::Neg(minimum(hn::Neg(u), hn::Neg(v))); });
    case BinaryFunction::greater:
      return loop([](VF u, VF v)
                      HWY_ATTR { return hn::IfThenElseZero(hn::Gt(u, v), splat(1.0F)); });
  }
}

/// As the scalar one. `reciprocal` is rcp_ftz of the mantissa plus 1.
HWY_INLINE VF pow_of_positive(VF x, VF y, VF reciprocal) {
  VF octave;
  const VF below = hn::Sub(octave_of(x, octave), splat(1.0F));
  const VF log2e = splat_bits(kLog2eBits);
  const VF u = hn::Mul(hn::Add(below, below), reciprocal);
  const VF gap = hn::Sub(below, u);
  const VF u_rest = hn::Mul(reciprocal, hn::NegMulAdd(u, below, hn::Add(gap, gap)));
  const VF square = hn::Mul(u, u);
  const VF series = hn::Mul(horner(square, AtanhSeries()), square);
  const VF head = hn::MulAdd(u, log2e, octave);
  VF tail = hn::MulAdd(u_rest, log2e, hn::MulAdd(u, log2e, hn::Sub(octave, head)));
  tail = hn::MulAdd(u, splat_bits(kLog2eRestBits), tail);
  tail = hn::MulAdd(series, u, hn::MulAdd(hn::Mul(series, splat(3.0F)), u_rest, tail));
  const VF logarithm = hn::Add(head, tail);
  const VF logarithm_rest = hn::Sub(tail, hn::Sub(logarithm, head));

  const VF product = hn::Mul(logarithm, y);
  const VF whole = hn::Round(clamp(product, -kMostOctaves, kMostOctaves));
  const VF fraction = hn::Add(hn::MulAdd(logarithm_rest, y, hn::MulSub(logarithm, y, product)),
                              hn::Sub(product, whole));
  return hn::IfThenElse(hn::Le(hn::Abs(product), splat(kMostOctaves)),
                        times_power_of_two(horner(fraction, Exp2Series()), truncated(whole)),
                        hn::IfThenZeroElse(hn::Lt(product, hn::Zero(df)), splat(infinity())));
}

HWY_INLINE VF pow_precise(VF x, VF y, VF reciprocal) {
  const VF zero = hn::Zero(df);
  const VF one = splat(1.0F);
  const VF size = hn::Abs(x);
  const VF half = hn::Mul(y, splat(0.5F));
  const auto integer = hn::Eq(hn::Trunc(y), y);
  const auto odd = hn::And(integer, hn::Ne(hn::Trunc(half), half));
  const auto at_zero = hn::Eq(size, zero);
  VF result = hn::IfThenElse(hn::Eq(size, one), one, pow_of_positive(size, y, reciprocal));
  result = hn::IfThenElse(hn::AndNot(integer, hn::Lt(x, zero)), splat_bits(kNan32), result);
  result = hn::IfThenElse(hn::Or(at_zero, hn::IsInf(x)),
                          hn::IfThenZeroElse(hn::Xor(at_zero, hn::Lt(y, zero)), splat(infinity())),
                          result);
  result = keep_nan(x, keep_nan(y, hn::IfThenElse(odd, hn::CopySign(result, x), result)));
  return hn::IfThenElse(hn::Or(hn::Eq(x, one), hn::Eq(y, zero)), one, result);
}

void power_span(const Span& span, const void* /*state*/) {
  HWY_ALIGN float reciprocals[kMathTile];
  for (int64_t first = 0; first < span.count; first += kMathTile) {
    const int64_t size = std::min(kMathTile, span.count - first);
    const float* base = span.input<DType::f32>(0) + first;
    const float* exponent = span.input<DType::f32>(1) + first;
    map(base, reciprocals, size, [](VF x) HWY_ATTR {
      VF unused;
      return hn::Add(octave_of(hn::Abs(x), unused), splat(1.0F));
    });
    apply(Function::rcp_ftz, reciprocals, reciprocals, size);
    for (int64_t i = 0; i < size; i += lanes()) {
      const VF result = pow_precise(hn::LoadU(df, base + i), hn::LoadU(df, exponent + i),
                                    hn::Load(df, reciprocals + i));
      write(canonical(result), df, static_cast<float*>(span.output) + first + i, span.stream);
    }
  }
}

}  // namespace

Scratch scratch(const FmaArgs& /*args*/) { return {}; }

void run(const FmaArgs& args, const Launch& launch) {
  const DType own = args.y.dtype;
  const bool alike = args.a.dtype == own && args.b.dtype == own && args.c.dtype == own;
  const DType dtype = alike ? own : DType::f32;
  const auto span = with_dtype(dtype, []<DType kType>() HWY_ATTR { return fma_span<kType>; });
  map_elements(launch, {{args.a, dtype}, {args.b, dtype}, {args.c, dtype}}, {args.y, dtype},
               {span, nullptr, 2});
}

Scratch scratch(const BinaryArgs& /*args*/) { return {}; }

void run(const BinaryArgs& args, const Launch& launch) {
  const DType own = args.y.dtype;
  const DType dtype = args.a.dtype == own && args.b.dtype == own ? own : DType::f32;
  const auto span = with_dtype(dtype, []<DType kType>() HWY_ATTR { return binary_span<kType>; });
  map_elements(launch, {{args.a, dtype}, {args.b, dtype}}, {args.y, dtype},
               {span, &args.binary_function, 2});
}

Scratch scratch(const PowerArgs& /*args*/) { return {}; }

void run(const PowerArgs& args, const Launch& launch) {
  map_elements(launch, {{args.base, DType::f32}, {args.exponent, DType::f32}}, {args.y, DType::f32},
               {power_span, nullptr, 16});
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
