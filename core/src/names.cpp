// The names that error messages quote. Those of options are apart, in choices.cpp, because a linker
// keeps or drops a file's strings together.

#include "lastbit/names.hpp"

namespace lastbit {
namespace {

constexpr const char* kDevices[] = {"cpu", "cuda"};
constexpr const char* kBackends[] = {"automatic", "scalar", "simd", "cuda"};
constexpr const char* kTargets[] = {"best", "avx2", "avx512", "neon", "sve", "rvv"};

}  // namespace

std::span<const char* const> names(DType) { return detail::kDTypeNames; }
std::span<const char* const> names(Device) { return kDevices; }
std::span<const char* const> names(Backend) { return kBackends; }
std::span<const char* const> names(Target) { return kTargets; }

}  // namespace lastbit
