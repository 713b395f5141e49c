#include "simd/memory/fp8.hpp"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Bytes that are not dense pass through a buffer of this size.
constexpr int64_t kPiece = 256;

template <DType kType>
HWY_INLINE VU16 as_f16(VU16 codes) {
  if constexpr (kType == DType::e5m2) return hn::ShiftLeft<8>(codes);
  const auto number = [](int value) HWY_ATTR { return hn::Set(di16, static_cast<int16_t>(value)); };
  const auto size = hn::And(hn::BitCast(di16, codes), number(0x7F));
  // The f16's bits are a linear function of the code: one for normal numbers, and another for each
  // octave of subnormals.
  auto bits = hn::Add(hn::ShiftLeft<7>(size), number(8 << 10));
  const auto below = [&](int end, auto line)
                         HWY_ATTR { bits = hn::IfThenElse(hn::Lt(size, number(end)), line, bits); };
  below(8, hn::Add(hn::ShiftLeft<8>(size), number(7 << 10)));
  below(4, hn::Add(hn::ShiftLeft<9>(size), number(6 << 10)));
  below(2, hn::Mul(size, number(6 << 10)));
  bits = hn::IfThenElse(hn::Eq(size, number(kFp8Nan)), number(kNan16), bits);
  return hn::OrAnd(hn::BitCast(du16, bits), hn::ShiftLeft<8>(codes), hn::Set(du16, 0x8000));
}

template <DType kType>
void widen_dense(const uint8_t* from, uint16_t* to, int64_t count) {
  const hn::Rebind<uint8_t, decltype(du16)> dbyte;
  int64_t i = 0;
  for (; i + pair_lanes() <= count; i += pair_lanes()) {
    hn::StoreU(as_f16<kType>(hn::PromoteTo(du16, hn::LoadU(dbyte, from + i))), du16, to + i);
  }
  if (i == count) return;
  const auto rest = static_cast<size_t>(count - i);
  hn::StoreN(as_f16<kType>(hn::PromoteTo(du16, hn::LoadN(dbyte, from + i, rest))), du16, to + i,
             rest);
}

template <DType kType>
void narrow_dense(const float* from, uint8_t* to, int64_t count, bool saturate) {
  constexpr Fp8 kFormat = fp8_of(kType);
  const hn::Rebind<uint8_t, DF> dbyte;
  const VI least = hn::Set(di, (127 + kFormat.least_exponent) << 23);
  const VI limit = hn::Set(di, static_cast<int32_t>(kFormat.largest) + (saturate ? 0 : 1));
  const auto codes_of = [&](VF v) HWY_ATTR {
    const VI size = hn::Min(bits_of(hn::Abs(v)), bits_of(splat(kFp8Limit)));
    const VI octave = hn::Max(hn::And(size, hn::Set(di, kInfinityBits)), least);
    const VI shift = hn::Add(octave, hn::Set(di, (23 - kFormat.fraction_bits) << 23));
    const VI code = hn::Add(hn::Sub(bits_of(hn::Add(as_float(size), as_float(shift))), shift),
                            hn::ShiftRight<23 - kFormat.fraction_bits>(hn::Sub(octave, least)));
    const VI with_sign =
        hn::OrAnd(hn::Min(code, limit), hn::ShiftRight<24>(bits_of(v)), hn::Set(di, 0x80));
    const VI all =
        hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(v)), hn::Set(di, kFp8Nan), with_sign);
    return hn::TruncateTo(dbyte, hn::BitCast(du, all));
  };
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) {
    hn::StoreU(codes_of(hn::LoadU(df, from + i)), dbyte, to + i);
  }
  if (i == count) return;
  hn::StoreN(codes_of(load_n<DType::f32>(from + i, count - i)), dbyte, to + i,
             static_cast<size_t>(count - i));
}

}  // namespace

void widen_fp8(const Run& from, uint16_t* to, int64_t count) {
  const auto widen =
      from.dtype == DType::e4m3 ? widen_dense<DType::e4m3> : widen_dense<DType::e5m2>;
  if (from.step == 1) return widen(static_cast<const uint8_t*>(from.data), to, count);
  uint8_t codes[kPiece];
  for (int64_t first = 0; first < count; first += kPiece) {
    const int64_t size = std::min(kPiece, count - first);
    copy(from + first, {codes, from.dtype}, size);
    widen(codes, to + first, size);
  }
}

void narrow_to_fp8(const float* from, const Run& to, int64_t count, bool saturate) {
  const auto narrow =
      to.dtype == DType::e4m3 ? narrow_dense<DType::e4m3> : narrow_dense<DType::e5m2>;
  if (to.step == 1) return narrow(from, static_cast<uint8_t*>(to.data), count, saturate);
  uint8_t codes[kPiece];
  for (int64_t first = 0; first < count; first += kPiece) {
    const int64_t size = std::min(kPiece, count - first);
    narrow(from + first, codes, size, saturate);
    copy({codes, to.dtype}, to + first, size);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
