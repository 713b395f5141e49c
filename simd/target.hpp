#pragma once

// Every SIMD source is compiled once for each target, into the namespace LASTBIT_TARGET. The
// instruction set is enabled only between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE, so inline
// functions from other headers stay safe to run anywhere.

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backends.hpp"

#if HWY_MAJOR == 1 && HWY_MINOR < 2
#error "lastbit needs Highway 1.2 or later"
#endif
static_assert(HWY_TARGET == (HWY_BASELINE_TARGETS), "this compiler cannot build the target");
static_assert(HWY_NATIVE_FMA && HWY_IS_LITTLE_ENDIAN);

/// Ends a kernel's file, in namespace simd: sends calls to the `run` of the launch's target. A
/// processor family has at most two. Other code that they share, such as `scratch`, goes under
/// `#if LASTBIT_FIRST_TARGET`.
#if LASTBIT_FIRST_TARGET
#define LASTBIT_SIMD_DISPATCH(Args)                                                        \
  namespace LASTBIT_LAST_TARGET {                                                          \
  void run(const Args& args, const Launch& launch);                                        \
  }                                                                                        \
  void run(const Args& args, const Launch& launch) {                                       \
    if (launch.target == Target::LASTBIT_TARGET) return LASTBIT_TARGET::run(args, launch); \
    LASTBIT_LAST_TARGET::run(args, launch);                                                \
  }                                                                                        \
  static_assert(true)
#else
#define LASTBIT_SIMD_DISPATCH(Args) static_assert(true)
#endif
