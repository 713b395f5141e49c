// The tensor core's steps (core/src/math/tensor_core.hpp) in float32 lanes.
//
// A product of two operands is exact in float32. Scaled by 2^(kept_bits - top) and converted, it
// is the step's integer term. The thread rounds toward zero, so converting the sum back truncates
// it. `top` comes from exponents that are packed in bytes, four to a lane.

#include <algorithm>
#include <cstring>

#include "float_mode.hpp"
#include "math/tensor_core.hpp"
#include "simd/math/functions.hpp"
#include "simd/ops/matmul/slice.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// What the code is compiled for. The floors under the exponents are read at run time.
struct Unit {
  DType dtype;  // Of the operands as they come here.
  int terms;
  int kept_bits;
  int digits;
  uint32_t read_bits;

  constexpr Unit(DType operands, const TensorCore& core)
      : dtype(operands),
        terms(core.terms),
        kept_bits(core.kept_bits),
        digits(core.digits),
        read_bits(core.read_bits) {}
  constexpr bool operator==(const Unit&) const = default;

  /// The terms of `b` that are widened at a time.
  constexpr int64_t span() const { return std::max<int64_t>(terms, kSlice); }

  /// No overflow. Scaled by 2^(kept_bits - top), the old sum is below 2 * 2^kept_bits, and a term
  /// below 2 * s * 2^kept_bits, where s < 2 is the significand from `a`. So a step's sum fits 31
  /// bits if the s add up to at most 2^(30 - kept_bits) - 1. This is what that leaves for their
  /// fractions:
  ///
  ///   Hopper and Blackwell in 16 bits   16 terms   25 bits   15
  ///   the same in tf32 or in half steps  8         25        23
  ///   Ampere and Ada                     8 or 4    24        55 or 59
  ///   Volta                              4         23        123
  ///   Hopper and Ada in fp8             32 or 16   13        over 131,000
  ///
  /// Only in the first row can the fractions exceed it, and `prepare_step` then looks.
  constexpr int room() const { return (1 << (30 - kept_bits)) - 1 - terms; }
};

constexpr hn::Repartition<uint8_t, DF> du8;

/// The usual step takes an `a` below 2^(kHeadroom + 1), and needs a biased `top` above kHeadroom.
/// Products that underflow then lie below its last bit.
constexpr int32_t kHeadroom = 30;
/// Nor may the biased `top` reach this, so that no sum overflows.
constexpr int32_t kTopLimit = 240;

constexpr int64_t kStepRows = 32;

enum class Kind : uint32_t { usual, zeros, unusual };

/// One step's operands from a row of `a`.
template <int kTerms>
struct RowStep {
  float values[kTerms];
  /// How far the exponent lies below kHeadroom, or 255 for a zero. Each four are in the order
  /// 0, 2, 1, 3, as the exponents of `b` are.
  uint8_t gaps[kTerms];
  Kind kind;
};

HWY_INLINE VI exponent_field(VF v) {
  return hn::And(hn::ShiftRight<23>(bits_of(v)), hn::Set(di, 255));
}

template <Unit kUnit>
HWY_INLINE void prepare_step(const float* widened, int least_exponent, RowStep<kUnit.terms>& step) {
  constexpr int kTerms = kUnit.terms;
  const hn::CappedTag<float, kTerms> dp;
  const hn::RebindToSigned<decltype(dp)> dpi;
  const hn::Rebind<uint8_t, decltype(dp)> dgap;
  auto mantissas = hn::Zero(dpi);
  auto largest = hn::Zero(dpi);
  for (size_t i = 0; i < kTerms; i += hn::Lanes(dp)) {
    auto bits = hn::BitCast(dpi, hn::Load(dp, widened + i));
    if (kUnit.read_bits != ~0U) bits = hn::And(bits, hn::Set(dpi, int32_t(kUnit.read_bits)));
    hn::StoreU(hn::BitCast(dp, bits), dp, step.values + i);
    const auto size = hn::And(bits, hn::Set(dpi, INT32_MAX));
    const auto field = hn::Max(hn::ShiftRight<23>(size), hn::Set(dpi, 127 + least_exponent));
    const auto gap = hn::IfThenElse(hn::Eq(size, hn::Zero(dpi)), hn::Set(dpi, 255),
                                    hn::Sub(hn::Set(dpi, 127 + kHeadroom), field));
    hn::StoreU(hn::DemoteTo(dgap, hn::Per4LaneBlockShuffle<3, 1, 2, 0>(gap)), dgap, step.gaps + i);
    mantissas = hn::Add(mantissas, hn::And(bits, hn::Set(dpi, kFractionMask)));
    largest = hn::Max(largest, size);
  }
  static_assert(kUnit.room() >= 0 && kUnit.kept_bits < kHeadroom);
  bool usual = hn::AllTrue(dpi, hn::Lt(largest, hn::Set(dpi, (128 + kHeadroom) << 23)));
  if constexpr (kUnit.room() < kTerms) {
    usual = usual && hn::ReduceSum(dpi, mantissas) <= kUnit.room() << 23;
  }
  const bool zeros = hn::AllTrue(dpi, hn::Eq(largest, hn::Zero(dpi)));
  step.kind = zeros ? Kind::zeros : (usual ? Kind::usual : Kind::unusual);
}

/// Step by step, and within a step row by row.
template <Unit kUnit>
void prepare(const TensorCore& core, const Grid& a, int64_t rows, int64_t depth,
             std::byte* prepared) {
  constexpr int kTerms = kUnit.terms;
  auto* steps = reinterpret_cast<RowStep<kTerms>*>(prepared);
  HWY_ALIGN float widened[kDepthGrain];
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < depth; first += kDepthGrain) {
      const int64_t count = std::min(kDepthGrain, depth - first);
      load_floats(a.at(row, first).row(0), widened, count);
      for (int64_t k = 0; k < count; k += kTerms) {
        prepare_step<kUnit>(widened + k, core.least_exponent,
                            steps[(first + k) / kTerms * rows + row]);
      }
    }
  }
}

/// A slice of `b`, and for each four terms and each column a word of their biased exponents.
template <int64_t kSpan>
struct Slice {
  HWY_ALIGN float values[kSpan * kMaxPairLanes];
  HWY_ALIGN uint8_t exponents[kSpan * kMaxPairLanes];

  HWY_INLINE bool is_finite() const {
    auto largest = hn::Load(du8, exponents);
    for (int64_t i = 4 * lanes(); i < kSpan * pair_lanes(); i += 4 * lanes()) {
      largest = hn::Max(largest, hn::Load(du8, exponents + i));
    }
    return hn::AllFalse(du8, hn::Eq(largest, hn::Set(du8, 255)));
  }
};

template <Unit kUnit>
struct SliceSink {
  float* values;
  uint8_t* exponents;
  uint8_t least_field;

  template <class D>
  HWY_INLINE void put(D d, int64_t term, int64_t column, hn::Vec<D> v0, hn::Vec<D> v1,
                      hn::Vec<D> v2, hn::Vec<D> v3) const {
    const hn::RebindToUnsigned<D> dword;
    const hn::Repartition<uint16_t, D> dh;
    const auto cut = [&](hn::Vec<D> v) HWY_ATTR {
      constexpr uint32_t kRead = kUnit.read_bits;
      return kRead == ~0U ? v : hn::And(v, hn::BitCast(d, hn::Set(dword, kRead)));
    };
    const auto tops = [&](hn::Vec<D> first, hn::Vec<D> second) HWY_ATTR {
      return hn::OddEven(hn::BitCast(dh, second),
                         hn::BitCast(dh, hn::ShiftRight<16>(hn::BitCast(dword, first))));
    };
    FloatSink{values}.put(d, term, column, cut(v0), cut(v1), cut(v2), cut(v3));
    put_exponents(dh, term, column, tops(v0, v1), tops(v2, v3));
  }

  template <class D, class Words>
  HWY_INLINE void put(D d, int64_t term, int64_t column, Words low, Words high) const {
    const hn::Repartition<uint16_t, D> dh;
    FloatSink{values}.put(d, term, column, low, high);
    put_exponents(dh, term, column, hn::BitCast(dh, low), hn::BitCast(dh, high));
  }

  /// From the upper halves of the floats.
  template <class D>
  HWY_INLINE void put_exponents(D d, int64_t term, int64_t column, hn::Vec<D> low,
                                hn::Vec<D> high) const {
    const hn::Repartition<uint8_t, D> db;
    auto fields = hn::BitCast(db, hn::BitwiseIfThenElse(hn::Set(d, 0xFF00), hn::ShiftLeft<1>(high),
                                                        hn::ShiftRight<7>(low)));
    if constexpr (kUnit.dtype == DType::f16) {
      fields = hn::IfThenZeroElse(hn::Eq(fields, hn::Zero(db)),
                                  hn::Max(fields, hn::Set(db, least_field)));
    }
    hn::Store(fields, db, exponents + term * pair_lanes() + 4 * column);
  }
};

/// Stores 2^(kKeptBits - top) for each column. False if `top` is extreme in one of them.
template <int kKeptBits, int kTerms>
HWY_INLINE bool find_scales(const RowStep<kTerms>& a, const uint8_t* exponents, const float* sums,
                            float* scales) {
  const auto largest_of = [&](int64_t column) HWY_ATTR {
    auto largest = hn::Zero(du8);
    HWY_UNROLL(4)
    for (int k = 0; k < kTerms; k += 4) {
      uint32_t gaps;
      std::memcpy(&gaps, a.gaps + k, sizeof gaps);
      const auto four = hn::SaturatedSub(hn::Load(du8, exponents + k * pair_lanes() + 4 * column),
                                         hn::BitCast(du8, hn::Set(du, gaps)));
      largest = k == 0 ? four : hn::Max(largest, four);
    }
    return hn::BitCast(du, largest);
  };
  const auto larger = [](auto first, auto second) HWY_ATTR {
    return hn::BitCast(du16, hn::Max(hn::BitCast(du8, first), hn::BitCast(du8, second)));
  };
  // The left vector's bytes fold into each word's lowest, and the right one's into its third.
  const VU left = largest_of(0);
  const VU right = largest_of(lanes());
  const VU16 twos = larger(hn::OddEven(hn::BitCast(du16, right), hn::BitCast(du16, left)),
                           hn::Or(hn::ShiftRight<16>(left), hn::ShiftLeft<16>(right)));
  const VI both =
      hn::BitCast(di, hn::SaturatedAdd(hn::BitCast(du8, larger(twos, hn::ShiftRight<8>(twos))),
                                       hn::Set(du8, kHeadroom)));
  const auto top_of = [&](VI products, int64_t column) HWY_ATTR {
    const VI field = hn::Set(di, kInfinityBits);
    const VI top =
        hn::Max(hn::And(products, field), hn::And(bits_of(hn::Load(df, sums + column)), field));
    const VU scale = hn::Sub(hn::Set(du, (254U + kKeptBits) << 23), hn::BitCast(du, top));
    hn::Store(hn::BitCast(df, scale), df, scales + column);
    return hn::BitCast(du, hn::Sub(top, hn::Set(di, (kHeadroom + 1) << 23)));
  };
  const VU excess =
      hn::Max(top_of(hn::ShiftLeft<23>(both), 0), top_of(hn::ShiftLeft<7>(both), lanes()));
  return hn::AllTrue(du, hn::Lt(excess, hn::Set(du, uint32_t{kTopLimit - kHeadroom - 1} << 23)));
}

template <Unit kUnit>
HWY_INLINE VF cut_to_digits(VF sum) {
  if constexpr (kUnit.digits == 24) return sum;
  return hn::And(sum, splat_bits(tensor_core::kept_digits(kUnit.digits)));
}

template <Unit kUnit>
HWY_INLINE void usual_step(const float* a, const float* b, const float* scales, float* sums) {
  const VF scale_left = hn::Load(df, scales);
  const VF scale_right = hn::Load(df, scales + lanes());
  VI left = truncated(hn::Mul(hn::Load(df, sums), scale_left));
  VI right = truncated(hn::Mul(hn::Load(df, sums + lanes()), scale_right));
  HWY_UNROLL(4)  // Unrolled in full, GCC reorders the additions and runs out of registers.
  for (int k = 0; k < kUnit.terms; ++k, b += pair_lanes()) {
    const VF factor = splat(a[k]);
    left = hn::Add(left, truncated(hn::Mul(hn::Mul(factor, hn::Load(df, b)), scale_left)));
    right =
        hn::Add(right, truncated(hn::Mul(hn::Mul(factor, hn::Load(df, b + lanes())), scale_right)));
  }
  const auto unscaled = [](VI sum, VF scale) HWY_ATTR {
    return hn::Mul(cut_to_digits<kUnit>(hn::ConvertTo(df, sum)),
                   as_float(hn::Sub(hn::Set(di, 254 << 23), bits_of(scale))));
  };
  hn::Store(unscaled(left, scale_left), df, sums);
  hn::Store(unscaled(right, scale_right), df, sums + lanes());
}

/// Numbers as significand * 2^exponent. A zero's exponent is below every other, and what is not
/// finite stays as it is in the significand.
template <int64_t kCount>
struct Split {
  HWY_ALIGN float significands[kCount];
  HWY_ALIGN int32_t exponents[kCount];

  HWY_INLINE void set(int64_t at, VF v, int32_t least) {
    const VI exponent = hn::Max(hn::Sub(exponent_field(v), hn::Set(di, 127)), hn::Set(di, least));
    const auto zero = hn::RebindMask(di, hn::Eq(v, hn::Zero(df)));
    hn::Store(times_power_of_two(v, hn::Neg(exponent)), df, significands + at);
    hn::Store(hn::IfThenElse(zero, hn::Set(di, -1000), exponent), di, exponents + at);
  }
};
template <Unit kUnit>
using SplitColumns = Split<kUnit.terms * kMaxPairLanes>;

/// significand * 2^(exponent - unit), truncated.
HWY_INLINE VI term(VF significand, VI exponent, VI unit) {
  const VI shift = hn::Max(hn::Sub(exponent, unit), hn::Set(di, -2));
  return truncated(hn::Mul(significand, power_of_two(shift)));
}

/// (first + second) * 2^scale, truncated, although the sum may need 33 bits.
HWY_INLINE VF scaled_sum(VI first, VI second, VI scale) {
  const VI wrapped = hn::Add(first, second);
  const auto overflows =
      hn::Lt(hn::And(hn::Xor(first, wrapped), hn::Xor(second, wrapped)), hn::Zero(di));
  const VI odd = hn::And(wrapped, hn::Set(di, 1));
  const VI floor_half = hn::Add(hn::And(first, second), hn::ShiftRight<1>(hn::Xor(first, second)));
  const VI half = hn::Add(floor_half, hn::And(odd, hn::BroadcastSignBit(floor_half)));
  const VF sum = hn::ConvertTo(df, hn::IfThenElse(overflows, half, wrapped));
  scale = hn::Sub(scale, hn::VecFromMask(di, overflows));
  const auto infinite = hn::Ge(hn::Add(exponent_field(sum), scale), hn::Set(di, 255));
  const VF finite = hn::Add(times_power_of_two(sum, scale), hn::Zero(df));  // Never -0.
  return hn::IfThenElse(hn::RebindMask(df, infinite),
                        hn::CopySignToAbs(splat_bits(kInfinityBits), sum), finite);
}

/// For any values, in about twice the time.
template <Unit kUnit>
HWY_NOINLINE void general_step(const TensorCore& core, const float* values,
                               const SplitColumns<kUnit>& b, float* sums) {
  constexpr int kTerms = kUnit.terms;
  Split<kUnit.span()> a;
  for (int64_t k = 0; k < kTerms; k += lanes()) {
    a.set(k, load_n<DType::f32>(values + k, kTerms - k), core.least_exponent);
  }
  for (int64_t side = 0; side < pair_lanes(); side += lanes()) {
    Split<kMaxLanes> old;
    old.set(0, hn::Load(df, sums + side), info_of(DType::f32).least_exponent());
    const auto exponent = [&](int k) HWY_ATTR {
      return hn::Add(hn::Set(di, a.exponents[k]),
                     hn::Load(di, b.exponents + k * pair_lanes() + side));
    };
    VI top = hn::Max(hn::Load(di, old.exponents), hn::Set(di, core.least_top));
    for (int k = 0; k < kTerms; ++k) top = hn::Max(top, exponent(k));
    const VI unit = hn::Sub(top, hn::Set(di, kUnit.kept_bits));
    // Significands are small, so this sum is finite unless one of them is not.
    VF probe = hn::Load(df, old.significands);
    VI terms = hn::Zero(di);
    static_assert(kTerms << kUnit.kept_bits <= 1 << 29, "products below 4 must fit 31 bits");
    for (int k = 0; k < kTerms; ++k) {
      const VF product =
          hn::Mul(splat(a.significands[k]), hn::Load(df, b.significands + k * pair_lanes() + side));
      probe = hn::Add(probe, product);
      terms = hn::Add(terms, term(product, exponent(k), unit));
    }
    const VI carried = term(hn::Load(df, old.significands), hn::Load(di, old.exponents), unit);
    const VF sum = cut_to_digits<kUnit>(scaled_sum(terms, carried, unit));
    hn::Store(hn::IfThenElse(hn::IsFinite(probe), sum, probe), df, sums + side);
  }
}

/// The step of the rows that `usual_step` has left out.
template <Unit kUnit>
HWY_NOINLINE void other_steps(const TensorCore& core, const RowStep<kUnit.terms>* a,
                              const bool* is_usual, int64_t rows, const float* b, bool finite,
                              float* sums) {
  SplitColumns<kUnit> split;
  bool is_split = false;
  for (int64_t row = 0; row < rows; ++row, ++a, sums += pair_lanes()) {
    if (is_usual[row]) continue;
    if (finite && a->kind == Kind::zeros) {
      map(sums, sums, pair_lanes(),
          [](VF sum) HWY_ATTR { return cut_to_digits<kUnit>(hn::Add(sum, hn::Zero(df))); });
      continue;
    }
    for (int64_t i = 0; !is_split && i < kUnit.terms * pair_lanes(); i += lanes()) {
      split.set(i, hn::Load(df, b + i), core.least_exponent_of_b);
    }
    is_split = true;
    general_step<kUnit>(core, a->values, split, sums);
  }
}

/// The step that begins at `term` of a slice, for some rows. All their scales are found first, so
/// that no multiplication waits for one.
template <Unit kUnit>
HWY_INLINE void step_rows(const TensorCore& core, const RowStep<kUnit.terms>* a, int64_t rows,
                          const Slice<kUnit.span()>& slice, int64_t term, bool finite,
                          float* sums) {
  HWY_ALIGN float scales[kStepRows * kMaxPairLanes];
  bool is_usual[kStepRows];
  bool all_usual = true;
  const float* b = slice.values + term * pair_lanes();
  for (int64_t row = 0; row < rows; ++row) {
    is_usual[row] =
        finite && a[row].kind == Kind::usual &&
        find_scales<kUnit.kept_bits>(a[row], slice.exponents + term * pair_lanes(),
                                     sums + row * pair_lanes(), scales + row * pair_lanes());
    all_usual &= is_usual[row];
  }
  for (int64_t row = 0; row < rows; ++row) {
    if (HWY_UNLIKELY(!is_usual[row])) continue;
    usual_step<kUnit>(a[row].values, b, scales + row * pair_lanes(), sums + row * pair_lanes());
  }
  if (HWY_UNLIKELY(!all_usual)) other_steps<kUnit>(core, a, is_usual, rows, b, finite, sums);
}

template <Unit kUnit>
NextPart multiply(const Panel& given, NextPart next) {
  constexpr int kTerms = kUnit.terms;
  const TruncatingMode mode;
  const Panel panel = given;
  Slice<kUnit.span()> slice;
  const auto least_field = static_cast<uint8_t>(127 + panel.core.least_exponent_of_b);
  const auto* a = reinterpret_cast<const RowStep<kTerms>*>(panel.prepared);
  for (int64_t first = 0; first < panel.depth; first += kUnit.span()) {
    for (int64_t k = 0; k < kUnit.span(); k += kSlice) {
      next.fetch();
      const int64_t at = k * pair_lanes();
      load_slice<kUnit.dtype>(
          panel, first + k, SliceSink<kUnit>{slice.values + at, slice.exponents + at, least_field});
    }
    const bool finite = slice.is_finite();
    for (int64_t k = 0; k < kUnit.span() && first + k < panel.depth; k += kTerms, a += panel.rows) {
      for (int64_t row = 0; row < panel.rows; row += kStepRows) {
        step_rows<kUnit>(panel.core, a + row, std::min(kStepRows, panel.rows - row), slice, k,
                         finite, panel.sums + row * pair_lanes());
      }
    }
  }
  return next;
}

/// As attention's order `efficient` takes them.
constexpr TensorCore with_half_steps(TensorCore core) {
  core.terms /= 2;
  return core;
}

/// One of each kind. The other cards, and fp8 that is widened, share them.
constexpr Unit kUnits[] = {
    {DType::bf16, tensor_core_of(DType::bf16)},
    {DType::f16, tensor_core_of(DType::f16)},
    {DType::f32, tensor_core_of(DType::f32)},
    {DType::f16, tensor_core_of(DType::e4m3)},
    {DType::bf16, tensor_core_of(DType::bf16, Card::a100)},
    {DType::f16, tensor_core_of(DType::f16, Card::a100)},
    {DType::f32, tensor_core_of(DType::f32, Card::a100)},
    {DType::f16, tensor_core_of(DType::e4m3, Card::l40s)},
    {DType::f16, tensor_core_of(DType::f16, Card::v100)},
    {DType::bf16, with_half_steps(tensor_core_of(DType::bf16))},
    {DType::f16, with_half_steps(tensor_core_of(DType::f16))},
};

template <size_t kIndex = 0>
Method method_of(const Unit& unit) {
  if constexpr (kIndex == std::size(kUnits)) {
    refused_dtype();
  } else {
    constexpr Unit kUnit = kUnits[kIndex];
    if (unit != kUnit) return method_of<kIndex + 1>(unit);
    return {kDepthGrain / kUnit.terms * sizeof(RowStep<kUnit.terms>), prepare<kUnit>,
            multiply<kUnit>};
  }
}

}  // namespace

Method tensor_core_method(DType dtype, const TensorCore& core) { return method_of({dtype, core}); }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
