// The other tests take whichever SIMD targets can run here. These show which ones those were.

#include <algorithm>

#include "lastbit/self_test.hpp"
#include "support/expect.hpp"

namespace lastbit::test {
namespace {

void check_target(Target target) {
  if (!is_available(target)) return skip("this build or this processor lacks it");
  CHECK(std::ranges::any_of(backend_settings(), [&](const Setting& setting) {
    return setting.context.backend == Backend::simd && setting.context.target == target;
  }));
  CHECK_OK(self_test({.backend = Backend::simd, .target = target}));
}

#ifdef __x86_64__
TEST_CASE("targets: avx2 is tested") { check_target(Target::avx2); }
TEST_CASE("targets: avx512 is tested") { check_target(Target::avx512); }

#ifdef __linux__
TEST_CASE("targets: those that the processor has are found") {
  const std::string_view built = LASTBIT_TARGET_NAMES;
  const auto is_built = [&](const char* name) { return built.find(name) != built.npos; };
  CHECK(is_available(Target::avx2) == (is_built("avx2") && __builtin_cpu_supports("avx2")));
  CHECK(is_available(Target::avx512) == (is_built("avx512") && __builtin_cpu_supports("avx512bw")));
}
#endif
#elif defined(__aarch64__)
TEST_CASE("targets: neon is tested") { check_target(Target::neon); }
TEST_CASE("targets: sve is tested") { check_target(Target::sve); }
#else
TEST_CASE("targets: rvv is tested") { check_target(Target::rvv); }
#endif

}  // namespace
}  // namespace lastbit::test
