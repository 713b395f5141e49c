// What this build and machine offer, and how a call's context is turned into a launch.

#include "backends.hpp"
#include "lastbit/names.hpp"
#include "operation.hpp"
#include "threads/threads.hpp"

namespace lastbit {

bool is_available(Target target) {
  if constexpr (detail::kWithSimd) {
    return target == Target::best ? best_target() != target : detail::simd::is_supported(target);
  }
  return false;
}

Target best_target() {
  if constexpr (detail::kWithSimd) {
    for (const Target target : detail::simd::kTargets) {
      if (detail::simd::is_supported(target)) return target;
    }
  }
  return Target::best;
}

bool is_available(Backend backend) {
  if constexpr (detail::kWithCuda) {
    if (backend == Backend::cuda) return detail::gpu::is_available();
  }
  return backend == Backend::simd ? is_available(Target::best) : backend <= Backend::scalar;
}

int default_threads() {
  if constexpr (detail::kWithThreads) return detail::threads::default_count();
  return 1;
}

const char* version() { return LASTBIT_VERSION; }

namespace detail {
namespace {

bool unavailable(Checker& checker, const char* argument, const char* got) {
  checker.expected(argument, Code::unavailable) << "one that this build can run here, got " << got;
  return false;
}

}  // namespace

bool choose_backend(Checker& checker, Launch& launch, Backend& backend) {
  const Context& context = launch.context;
  if (context.threads < 0 || context.threads > threads::kMaxCount) {
    return checker.fail("threads", "0 to ", threads::kMaxCount, context.threads);
  }
  if (context.min_work_per_thread < 1) {
    return checker.fail("min_work_per_thread", "at least 1", context.min_work_per_thread);
  }
  backend = context.backend;
  if (checker.device() == Device::cuda) {
    if (backend == Backend::automatic) backend = Backend::cuda;
    if (backend != Backend::cuda)
      return checker.fail("backend", "cuda for device tensors", name_of(backend));
  }
  if (backend >= Backend::cuda) {
    return is_available(backend) || unavailable(checker, "backend", name_of(backend));
  }
  if (context.target != Target::best && !is_available(context.target)) {
    return unavailable(checker, "target", name_of(context.target));
  }
  launch.target = context.target == Target::best ? best_target() : context.target;
  if (launch.target == Target::best) {
    if (backend == Backend::simd) return unavailable(checker, "backend", "simd");
    backend = Backend::scalar;
  } else if (backend == Backend::automatic) {
    backend = Backend::simd;
  }
  launch.threads = context.threads;
  if (launch.threads == 0) launch.threads = context.parallel_for != nullptr ? 1 : default_threads();
  return true;
}

}  // namespace detail
}  // namespace lastbit
