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

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
