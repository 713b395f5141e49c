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
std::span<const char* const> names(Extension) {
  // Arrays and not literals, so that firmware which never asks is linked without them.
  static constexpr char kText[][12] = {"best",        "none",    "avx_vnni",
                                       "avx512_vnni", "dotprod", "i8mm"};
  static constexpr const char* kNames[] = {kText[0], kText[1], kText[2],
                                           kText[3], kText[4], kText[5]};
  return kNames;
}

}  // namespace lastbit
