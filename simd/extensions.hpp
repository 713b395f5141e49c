#pragma once

// Instructions that only some processors of a target have. Each is written in assembly, so no
// compiler flag enables it, and it cannot leak into code that every processor runs.

#include "simd/memory/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Calls a lambda of the form []<Extension kExtension>() with the first of the given extensions
/// that the call may use, or else with `none`. It is compiled for each that belongs to this target.
template <Extension kFirst = Extension::none, Extension... kOthers, class Body>
HWY_INLINE decltype(auto) with_extension(const Launch& launch, const Body& body) {
  if constexpr (kFirst == Extension::none) {
    return body.template operator()<kFirst>();
  } else {
    if constexpr (target_of(kFirst) == Target::LASTBIT_TARGET) {
      const Extension wanted = launch.context.extension;
      if (wanted == Extension::best ? is_supported(kFirst) : wanted == kFirst)
        return body.template operator()<kFirst>();
    }
    return with_extension<kOthers...>(launch, body);
  }
}

using DWeights = hn::Repartition<uint8_t, DF>;
using DFactors = hn::Repartition<int8_t, DF>;

/// What `add_byte_products` takes from every weight, because sdot has only signed operands.
template <Extension kExtension>
inline constexpr int kWeightBias = kExtension == Extension::dotprod ? 128 : 0;

/// Assemblers agree on no way to enable an Arm extension for one line, so this encodes it.
#define LASTBIT_ARM_INSTRUCTION(opcode, sums, first, second)                                       \
  asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30," \
      "31\n.set .Lv\\n, \\n\n.endr\n.inst " #opcode " | .L%0 | (.L%1 << 5) | (.L%2 << 16)"         \
      : "+w"((sums).raw)                                                                           \
      : "w"((first).raw), "w"((second).raw))

/// Adds to each lane its four products (weight - kWeightBias) * factor. Nothing saturates.
template <Extension kExtension>
HWY_INLINE VI add_byte_products(VI sums, hn::Vec<DWeights> weights, hn::Vec<DFactors> factors) {
  if constexpr (kExtension == Extension::none) {
    return hn::SumOfMulQuadAccumulate(di, weights, factors, sums);
  }
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(factors.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(weights.raw), "x"(factors.raw));
#elif HWY_TARGET == HWY_NEON_WITHOUT_AES
  if constexpr (kExtension == Extension::dotprod) {
    weights = hn::Xor(weights, hn::Set(DWeights(), 128));
    LASTBIT_ARM_INSTRUCTION(0x4E809400, sums, weights, factors);  // sdot
  } else {
    LASTBIT_ARM_INSTRUCTION(0x4E809C00, sums, weights, factors);  // usdot
  }
#endif
  return sums;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
