#pragma once

// Decodes packed blocks of any quantised format by the tables of formats.hpp, a lane for each row.

#include <algorithm>

#include "simd/ops/quantized_matmul/parts.hpp"

namespace lastbit::detail::simd::stored {

/// What the inner loop needs to know of a format. Formats that agree in it share that loop.
struct Shape {
  int terms;
  int group;
  bool has_minimum;
  bool is_biased;  // Whether the codes are unsigned, and not the levels themselves.
  int code_bits;   // 0 where their width makes no difference.

  constexpr int groups() const { return terms / group; }
  constexpr Record record() const { return {terms, groups(), has_minimum}; }
};

/// What makes every level of a format at least 0.
constexpr int unsigned_bias(WeightFormat format) {
  if (format == WeightFormat::mxfp4) return 12;
  const bool is_wide = format == WeightFormat::q8_0 || weights::has_table(format);
  return is_wide ? 128 : weights::format_of(format).zero_code;
}

/// The width of those sums.
constexpr int code_bits(WeightFormat format) {
  if (weights::has_table(format)) return format == WeightFormat::mxfp4 ? 5 : 8;
  const weights::Field field = weights::code_field(format, 0, true);
  return field.low.count + field.high.count;
}

}  // namespace lastbit::detail::simd::stored

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Looks up codes of four bits in the format's table, and adds `bias`.
template <class D>
HWY_INLINE hn::Vec<D> look_up(D d, WeightFormat format, hn::Vec<D> codes, int bias) {
  const weights::Table table = weights::table_of(format);
  const auto levels =
      hn::Dup128VecFromValues(hn::Repartition<uint64_t, D>(), table.low, table.high);
  const auto biased = hn::Add(hn::BitCast(d, levels), hn::Set(d, static_cast<uint8_t>(bias)));
  return hn::TableLookupBytes(biased, codes);
}

/// One vector's rows of a packed block. Its codes are the levels plus `kBias`.
template <WeightFormat kFormat, int kBias>
struct PackedRows {
  static constexpr stored::Format kLayout = weights::format_of(kFormat);

  const uint8_t* block;
  int64_t row;  // The first, within the panel.

  /// Those of the terms from `kTerm` to `kTerm + 3`.
  template <int kTerm>
  HWY_INLINE VBytes codes() const {
    constexpr weights::Field kField = weights::code_field(kFormat, kTerm, true);
    const VBytes stored = hn::BitCast(du8, read<kField, 0x01010101>());
    if constexpr (weights::has_table(kFormat)) return look_up(du8, kFormat, stored, kBias);
    constexpr auto kChange = static_cast<uint8_t>(kBias - kLayout.zero_code);
    return kChange == 0 ? stored : hn::Add(stored, hn::Set(du8, kChange));
  }

  template <int kGroup>
  HWY_INLINE VF scale() const {
    if constexpr (kFormat == WeightFormat::mxfp4) {
      const VI exponent = hn::BitCast(di, cell<kLayout.scale_at>());
      const VI one = hn::Set(di, 1);
      return as_float(hn::IfThenElse(hn::Gt(exponent, one),
                                     hn::ShiftLeft<23>(hn::Sub(exponent, one)),
                                     hn::ShiftLeft<21>(hn::Add(exponent, one))));
    } else if constexpr (kLayout.groups() == 1) {
      return half(kLayout.scale_at);
    } else {
      return hn::Mul(half(kLayout.scale_at), number<weights::scale_field(kFormat, kGroup)>());
    }
  }

  template <int kGroup>
  HWY_INLINE VF minimum() const {
    if constexpr (kLayout.groups() == 1) {
      return half(kLayout.minimum_at);
    } else {
      return hn::Mul(hn::Neg(half(kLayout.minimum_at)),
                     number<weights::minimum_field(kFormat, kGroup)>());
    }
  }

 private:
  HWY_INLINE VHalf half_bits(int byte) const {
    const hn::Repartition<uint8_t, decltype(dhalf)> d;
    return hn::BitCast(dhalf, hn::LoadU(d, block + stored::kPanelRows * byte + 2 * row));
  }
  HWY_INLINE VF half(int byte) const { return widen_f16(half_bits(byte)); }

  /// The cell that holds a byte.
  template <int kByte>
  HWY_INLINE VU cell() const {
    constexpr weights::Cell kCell = weights::cell_of(kLayout, kByte);
    const uint8_t* const from = block + stored::kPanelRows * kCell.first + kCell.bytes * row;
    if constexpr (kCell.bytes == 4) return hn::BitCast(du, hn::LoadU(du8, from));
    if constexpr (kCell.bytes == 2) return hn::PromoteTo(du, half_bits(kCell.first));
    return hn::PromoteTo(du, hn::LoadU(hn::Rebind<uint8_t, DF>(), from));
  }

  /// Moves some bits to bit `kTo`, in each byte that `kBytes` marks with a 1.
  template <weights::Bits kBits, int kTo, uint32_t kBytes>
  HWY_INLINE VU moved() const {
    constexpr int kFrom =
        8 * (kBits.byte - weights::cell_of(kLayout, kBits.byte).first) + kBits.shift;
    constexpr uint32_t kMask = (((1U << kBits.count) - 1) << kTo) * kBytes;
    VU bits = cell<kBits.byte>();
    if constexpr (HWY_ARCH_ARM && kBytes != 1 && kTo == 0 && kFrom + kBits.count == 8 && kFrom > 0)
      return hn::BitCast(du, hn::ShiftRight<kFrom>(hn::BitCast(du8, bits)));  // Needs no mask.
    if constexpr (kFrom > kTo) bits = hn::ShiftRight<kFrom - kTo>(bits);
    if constexpr (kFrom < kTo) bits = hn::ShiftLeft<kTo - kFrom>(bits);
    return kMask == UINT32_MAX ? bits : hn::And(bits, hn::Set(du, kMask));
  }

  template <weights::Field kField, uint32_t kBytes>
  HWY_INLINE VU read() const {
    const VU low = moved<kField.low, 0, kBytes>();
    if constexpr (kField.high.count == 0) {
      return low;
    } else {
      return hn::Or(low, moved<kField.high, kField.low.count, kBytes>());
    }
  }

  template <weights::Field kField>
  HWY_INLINE VF number() const {
    if constexpr (kField.is_signed) {
      constexpr int kByte = kField.low.byte - weights::cell_of(kLayout, kField.low.byte).first;
      const VU top = hn::ShiftLeft<24 - 8 * kByte>(cell<kField.low.byte>());
      return hn::ConvertTo(df, hn::ShiftRight<24>(hn::BitCast(di, top)));
    } else {
      return hn::ConvertTo(df,
                           hn::Sub(hn::BitCast(di, read<kField, 1>()), hn::Set(di, kField.zero)));
    }
  }
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
