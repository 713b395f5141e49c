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

bool is_available(Extension extension) {
  if constexpr (detail::kWithSimd) {
    if (extension > Extension::none) return detail::simd::is_supported(extension);
  }
  return extension <= Extension::none;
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

bool check_threads(Checker& checker, const Context& context) {
  if (context.threads < 0 || context.threads > threads::kMaxCount) {
    return checker.fail("threads", "0 to ", threads::kMaxCount, context.threads);
  }
  return context.min_work_per_thread >= 1 ||
         checker.fail("min_work_per_thread", "at least 1", context.min_work_per_thread);
}

int threads_of(const Context& context) {
  if (context.threads > 0) return context.threads;
  return context.parallel_for != nullptr ? 1 : default_threads();
}

/// Sets the target that a forced extension belongs to.
bool follow_extension(Checker& checker, const Context& context, Target& target) {
  // Firmware has no room for the names.
  if constexpr (!kWithSimd) return unavailable(checker, "extension", "another");
  const char* name = name_of(context.extension);
  if (!is_available(context.extension)) return unavailable(checker, "extension", name);
  target = simd::target_of(context.extension);
  return context.target == Target::best || context.target == target ||
         checker.fail("extension", "one of the chosen target", name);
}

}  // namespace

bool choose_backend(Checker& checker, Launch& launch, Backend& backend) {
  const Context& context = launch.context;
  if (!check_threads(checker, context)) return false;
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
  if (context.extension > Extension::none && !follow_extension(checker, context, launch.target))
    return false;
  if (launch.target == Target::best) {
    if (backend == Backend::simd) return unavailable(checker, "backend", "simd");
    backend = Backend::scalar;
  } else if (backend == Backend::automatic) {
    backend = Backend::simd;
  }
  launch.threads = threads_of(context);
  return true;
}

}  // namespace detail

Status with_team(const Context& context, TeamBody body, void* state) {
  static constexpr Signature kSignature{"with_team", {}, {}};
  Status status;
  detail::Checker checker(kSignature, nullptr, detail::Checker::Mode::run, status, nullptr);
  if (body == nullptr) checker.fail("body", "a function", "a null pointer");
  if (body == nullptr || !detail::check_threads(checker, context)) return status;
  if constexpr (detail::kWithThreads) {
    detail::threads::run_team(context, detail::threads_of(context), body, state);
  } else {
    body(state, context);
  }
  return status;
}

}  // namespace lastbit
