#pragma once

// Exact sums of products of bytes, with the best instructions that there are for them.

#include <cstring>

#include "simd/extensions.hpp"
#include "simd/memory/registers.hpp"
#include "simd/ops/quantized_matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Only these take codes of eight unsigned bits. The others take them in two's complement.
constexpr bool is_vnni(Extension extension) {
  return extension == Extension::avx512_vnni || extension == Extension::avx_vnni;
}

/// Plain x86 has only sums of two products, in 16 bits.
constexpr bool adds_narrowly(Extension extension) { return HWY_ARCH_X86 && !is_vnni(extension); }

template <class T>
HWY_INLINE T unaligned(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// Assemblers agree on no way to enable an Arm extension for one line, so this encodes it.
#define LASTBIT_ARM_INSTRUCTION(opcode, sums, first, second)                                       \
  asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30," \
      "31\n.set .Lv\\n, \\n\n.endr\n.inst %c3 | .L%0 | (.L%1 << 5) | (.L%2 << 16)"                 \
      : "+w"((sums).raw)                                                                           \
      : "w"((first).raw), "w"((second).raw), "i"(opcode))

/// Keeps the compiler from regrouping a chain of integer additions, and so running out of
/// registers.
HWY_INLINE void keep_order([[maybe_unused]] VI& sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
}

/// A step adds to each lane the products of its four codes, of `kBits` each, with four levels.
template <Extension kExtension, int kBits>
struct ByteProducts {
  /// How many steps fit in 16 bits, where that matters.
  static constexpr int kNarrowSteps = adds_narrowly(kExtension) ? std::max(1, 128 >> kBits) : 0;

  /// Step `kStep` of the four that take the sixteen `levels`. `is_first` drops a narrow sum so far.
  template <int kStep>
  static HWY_INLINE VI add(VI sums, VBytes codes, const std::byte* levels, bool is_first = false) {
    const hn::RebindToSigned<DBytes> d;
    const auto four = hn::BitCast(d, hn::Set(di, unaligned<int32_t>(levels + 4 * kStep)));
    const auto signed_codes = hn::BitCast(d, codes);
    if constexpr (kNarrowSteps > 0) {
      const auto pairs = kBits < 8 ? hn::SatWidenMulPairwiseAdd(di16, codes, four)
                                   : hn::SatWidenMulPairwiseAdd(
                                         di16, hn::BitCast(du8, hn::Abs(signed_codes)),
                                         hn::IfNegativeThenNegOrUndefIfZero(signed_codes, four));
      return hn::BitCast(di, is_first ? pairs : hn::Add(hn::BitCast(di16, sums), pairs));
    } else if constexpr (kExtension == Extension::none) {
      return hn::SumOfMulQuadAccumulate(di, signed_codes, four, sums);
    } else {
#if HWY_TARGET == HWY_AVX3
      asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "v"(four.raw));
#elif HWY_TARGET == HWY_AVX2
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(codes.raw), "x"(four.raw));
#elif HWY_TARGET == HWY_NEON_WITHOUT_AES
      constexpr int kSdotByLane = 0x4F80E000 | kStep % 2 << 21 | kStep / 2 << 11;
      LASTBIT_ARM_INSTRUCTION(kSdotByLane, sums, codes, sixteen(levels));
#endif
      return sums;
    }
  }

  static HWY_INLINE VI widened(VI narrow) {
    return hn::WidenMulPairwiseAdd(di, hn::BitCast(di16, narrow), hn::Set(di16, 1));
  }

  /// With i8mm: adds the four dot products of two rows of eight levels with two of eight codes.
  static HWY_INLINE VI add_square(VI sums, [[maybe_unused]] VBytes codes,
                                  [[maybe_unused]] const std::byte* levels) {
#if HWY_TARGET == HWY_NEON_WITHOUT_AES
    constexpr int kSmmla = 0x4E80A400;
    LASTBIT_ARM_INSTRUCTION(kSmmla, sums, sixteen(levels), codes);
#endif
    return sums;
  }

 private:
  static HWY_INLINE VBytes sixteen(const std::byte* levels) {
    return hn::LoadDup128(du8, reinterpret_cast<const uint8_t*>(levels));
  }
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
