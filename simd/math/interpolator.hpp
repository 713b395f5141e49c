#pragma once

// The interpolator of the GPU's special function unit, in 32-bit lanes.
//
// The scalar model adds c0 + c1*n + 4*c2*sq(n) in 42 bits. Here a row is two words: the top 27 bits
// of c0, whose low bits can be one constant for the whole table, and c1 and c2 as 16-bit factors.
// The sum is shifted down in two steps, so that no part overflows. The checksums prove it equal.

#include <array>
#include <cstdint>

#include "math/sfu_tables.hpp"
#include "simd/memory/vectors.hpp"

namespace lastbit::detail::simd {

enum class Sfu : uint8_t { ex2, rcp, rsqrt };

template <Sfu kSfu>
struct PackedSfu {
  static constexpr size_t kRows = kSfu == Sfu::ex2 ? 64 : 128;
  /// The low bits of a key that hold n (n / 2 for rcp); the row is just above them.
  static constexpr int kPositionBits = kSfu == Sfu::rcp ? 16 : 17;
  /// The power of two that all terms share, and which is divided out.
  static constexpr int kCommonBits = kSfu == Sfu::rsqrt ? 1 : 2;
  static constexpr int kSplit = 14 - kCommonBits;
  static constexpr int32_t kBias = kSfu == Sfu::ex2 ? 8072 : (kSfu == Sfu::rcp ? 8092 : -2);

  alignas(64) std::array<int32_t, kRows> base{};
  alignas(64) std::array<int32_t, kRows> factors{};
  /// Both words, indexed by a key's third byte.
  alignas(64) std::array<uint64_t, 256> by_byte{};

  constexpr PackedSfu() {
    for (size_t index = 0; index < kRows; ++index) {
      // The lowest bit of a biased exponent is the opposite of the unbiased one's.
      const SfuRow& row = kSfu == Sfu::ex2   ? kEx2Table[index]
                          : kSfu == Sfu::rcp ? kRcpTable[index]
                                             : kRsqrtTable[index ^ 64];
      // The slope is kept as its distance from +-2^15, in order to fit.
      const int32_t slope = kSfu == Sfu::ex2 ? row.c1 / 4 - 32768 : row.c1 / 2 + 32768;
      base[index] = static_cast<int32_t>((row.c0 - kBias + 8192) >> 14);
      factors[index] = (row.c2 << (18 - kCommonBits)) | (slope & 0xFFFF);
    }
    for (size_t byte = 0; byte < 256; ++byte) {
      const size_t index = (byte >> (kPositionBits - 16)) % kRows;
      by_byte[byte] =
          static_cast<uint64_t>(factors[index]) << 32 | static_cast<uint64_t>(base[index]);
    }
  }
};

template <Sfu kSfu>
inline constexpr PackedSfu<kSfu> kPackedSfu;

/// The tables of sqrt and lg2, whose low bits all count, take three words a row.
template <size_t kRows>
struct WideSfu {
  static constexpr int kLowBits = 12;

  alignas(64) std::array<int32_t, kRows> high{};
  alignas(64) std::array<int32_t, kRows> slope{};
  alignas(64) std::array<int32_t, kRows> curvature_and_low{};

  constexpr explicit WideSfu(const SfuRow (&rows)[kRows]) {
    for (size_t i = 0; i < kRows; ++i) {
      high[i] = static_cast<int32_t>(rows[i].c0 >> kLowBits);
      slope[i] = rows[i].c1;
      curvature_and_low[i] =
          (4 * rows[i].c2 << kLowBits) + static_cast<int32_t>(rows[i].c0 % (1 << kLowBits));
    }
  }
};

template <const auto& kTable>
inline constexpr WideSfu kWideSfu(kTable);

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// sfu_square of the top 16 bits of n. With those in nibbles A, B, C, E, the products that the
/// squarer keeps add up to AB^2 / 2 + A*C + tri(A, E) + tri(B, C). On the top three bits p and q of
/// its nibbles, tri = p2*q + p1*(q >> 1) + p0*(q >> 2); a lane's two bytes take one each.
HWY_INLINE VU16 sfu_square(VU16 w) {
  const hn::Repartition<uint8_t, DF> du8;
  const hn::Repartition<int8_t, DF> di8;
  const auto masked = [](VU16 v, uint16_t mask)
                          HWY_ATTR { return hn::And(v, hn::Set(du16, mask)); };
  const VU16 high = hn::ShiftRight<8>(w);
  const VU16 whole = hn::Add(hn::ShiftRight<1>(hn::Mul(high, high)),
                             hn::MulHigh(masked(w, 0xF000), masked(w, 0x00F0)));
  const VU16 swapped = hn::ReverseLaneBytes(w);
  const auto q = hn::BitCast(di8, masked(hn::ShiftRight<1>(swapped), 0x0707));
  const auto first = hn::IfThenElseZero(hn::Lt(hn::BitCast(di8, w), hn::Zero(di8)), q);
  const VU16 index =
      hn::Or(masked(hn::ShiftRight<3>(w), 0x0C0C), masked(hn::ShiftRight<2>(swapped), 0x0303));
  const auto rest = hn::TableLookupBytes(
      hn::Dup128VecFromValues(du8, 0, 0, 0, 0, 0, 0, 1, 1, 0, 1, 2, 3, 0, 1, 3, 4),
      hn::BitCast(du8, index));
  return hn::Add(whole, hn::SumsOf2(hn::Add(hn::BitCast(du8, first), rest)));
}

/// Looks up a table of 64 or 128 words that is held in 16-lane registers.
template <size_t kRows>
HWY_INLINE VI lookup_in_registers(const int32_t* table, VI row) {
  if constexpr (kRows == 32) {
    return hn::TwoTablesLookupLanes(di, hn::LoadU(di, table), hn::LoadU(di, table + 16),
                                    hn::IndicesFromVec(di, hn::And(row, hn::Set(di, 31))));
#if HWY_TARGET == HWY_AVX3
  } else if constexpr (kRows == 64) {
    // Each half replaces its own lanes' indices, which saves a blend. Highway lacks this form.
    const auto half = [&](VI indices, int64_t first, auto mine) HWY_ATTR {
      return VI{_mm512_mask2_permutex2var_epi32(hn::LoadU(di, table + first).raw, indices.raw,
                                                mine.raw, hn::LoadU(di, table + first + 16).raw)};
    };
    const auto upper = hn::TestBit(row, hn::Set(di, 32));
    return half(half(row, 0, hn::Not(upper)), 32, upper);
#endif
  } else {
    return hn::IfThenElse(hn::TestBit(row, hn::Set(di, kRows / 2)),
                          lookup_in_registers<kRows / 2>(table + kRows / 2, row),
                          lookup_in_registers<kRows / 2>(table, row));
  }
}

/// The rows of every other key, as 64-bit lanes. Plain loads beat the gather instruction.
HWY_INLINE VI alternate_rows(const uint64_t* table, const uint8_t* third_bytes) {
  const hn::Repartition<uint64_t, DF> d64;
  const auto row = [&](int lane) HWY_ATTR { return hn::Set(d64, table[third_bytes[4 * lane]]); };
  const auto low = hn::OddEven(row(2), row(0));
  return hn::BitCast(
      di, lanes() == 4 ? low : hn::ConcatUpperLower(d64, hn::OddEven(row(6), row(4)), low));
}

/// `square` has sfu_square in the top half of each lane.
template <Sfu kSfu>
HWY_INLINE VI interpolate_vector(const int32_t* keys, VI key, VU16 square) {
  using Packed = PackedSfu<kSfu>;
  const Packed& table = kPackedSfu<kSfu>;
  VI base;
  VI factors;
  if (lanes() == 16) {
    const VI row = hn::ShiftRight<Packed::kPositionBits>(key);
    base = lookup_in_registers<Packed::kRows>(table.base.data(), row);
    factors = lookup_in_registers<Packed::kRows>(table.factors.data(), row);
  } else {
    const auto* bytes = reinterpret_cast<const uint8_t*>(keys) + 2;
    const VI even = alternate_rows(table.by_byte.data(), bytes);
    const VI odd = alternate_rows(table.by_byte.data(), bytes + 4);
    base = hn::OddEven(hn::DupEven(odd), even);
    factors = hn::OddEven(odd, hn::DupOdd(even));
  }
  const auto times = [&](auto pairs) HWY_ATTR {
    return hn::WidenMulPairwiseAdd(di, hn::BitCast(di16, factors), hn::BitCast(di16, pairs));
  };
  const VI n = hn::And(key, hn::Set(di, (1 << Packed::kPositionBits) - 1));
  const VI n_low = hn::And(key, hn::Set(di, (1 << Packed::kSplit) - 1));
  const VI fine = hn::Add(times(hn::OddEven(square, hn::BitCast(du16, n_low))),
                          hn::Set(di, Packed::kBias >> Packed::kCommonBits));
  const VI sum = hn::Add(hn::Add(base, times(hn::ShiftRight<Packed::kSplit>(n))),
                         hn::ShiftRight<Packed::kSplit>(fine));
  if constexpr (kSfu == Sfu::rsqrt) return hn::ShiftRight<3>(hn::Sub(sum, hn::ShiftLeft<2>(n)));
  return kSfu == Sfu::ex2 ? hn::Add(hn::ShiftRight<3>(sum), n) : hn::Sub(hn::ShiftRight<3>(sum), n);
}

/// The table's 24-bit mantissa for each key: a float's bits, or for ex2 a number with 23 fraction
/// bits. `count` is a multiple of pair_lanes().
template <Sfu kSfu>
HWY_NOINLINE void interpolate(const int32_t* HWY_RESTRICT keys, int32_t* HWY_RESTRICT mantissas,
                              int64_t count) {
  constexpr int kExtraBits = PackedSfu<kSfu>::kPositionBits - 16;
  for (int64_t i = 0; i < count; i += pair_lanes()) {
    const VI a = hn::LoadU(di, keys + i);
    const VI b = hn::LoadU(di, keys + i + lanes());
    const VU16 squares =
        sfu_square(hn::OddEven(hn::BitCast(du16, hn::ShiftLeft<16 - kExtraBits>(b)),
                               hn::BitCast(du16, hn::ShiftRight<kExtraBits>(a))));
    const VU16 squares_of_a = hn::BitCast(du16, hn::ShiftLeft<16>(hn::BitCast(du, squares)));
    hn::StoreU(interpolate_vector<kSfu>(keys + i, a, squares_of_a), di, mantissas + i);
    hn::StoreU(interpolate_vector<kSfu>(keys + i + lanes(), b, squares), di,
               mantissas + i + lanes());
  }
}

/// sfu_quadratic<-1> at the low 17 bits of `key`, in the row that the bits above them give. Returns
/// all but its last 12 bits, which go to `low`.
template <const auto& kTable>
HWY_INLINE VI concave_quadratic(VI key, VI& low) {
  constexpr const auto& kWide = kWideSfu<kTable>;
  constexpr size_t kRows = std::size(kTable);
  const VI row = hn::And(hn::ShiftRight<17>(key), hn::Set(di, kRows - 1));
  const auto word = [&](const auto& words) HWY_ATTR {
    return lanes() == 16 ? lookup_in_registers<kRows>(words.data(), row)
                         : hn::GatherIndex(di, words.data(), row);
  };
  const VI mask = hn::Set(di, (1 << kWide.kLowBits) - 1);
  const VI n = hn::And(key, hn::Set(di, 0x1FFFF));
  const VI square = hn::BitCast(di, sfu_square(hn::BitCast(du16, hn::ShiftRight<1>(n))));
  const VI slope = word(kWide.slope);
  const VI both = word(kWide.curvature_and_low);
  const VI fine = hn::Sub(hn::Add(hn::And(both, mask), hn::Mul(slope, hn::And(n, mask))),
                          hn::Mul(hn::ShiftRight<kWide.kLowBits>(both), square));
  low = hn::And(fine, mask);
  return hn::Add(hn::Add(word(kWide.high), hn::Mul(slope, hn::ShiftRight<kWide.kLowBits>(n))),
                 hn::ShiftRight<kWide.kLowBits>(fine));
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
