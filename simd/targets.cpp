#include "backends.hpp"
bool lastbit::detail::simd::is_supported(Target target) { return target == Target::avx2; }
