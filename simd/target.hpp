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
