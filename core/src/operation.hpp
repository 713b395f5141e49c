#pragma once

// The path of every call: validation, choice of backend, kernel. An operation's file gives its
// tables `kTensors` and `kOptions`, its `check` and its reference, then LASTBIT_DEFINE_OPERATION.

#include <cstddef>
#include <new>
#include <type_traits>

#include "backends.hpp"
#include "checker.hpp"
#include "float_mode.hpp"
#include "lastbit/catalog.hpp"
#include "launch.hpp"

namespace lastbit::detail {

/// Resolves `automatic`, the target and the thread count.
bool choose_backend(Checker& checker, Launch& launch, Backend& backend);
bool total_scratch(Checker& checker, const Scratch& need, int threads, size_t& bytes);
bool has_scratch(Checker& checker, const Context& context, size_t bytes);

/// Points a launch at the caller's scratch or, in a hosted build without any, at the heap.
class ScratchLease {
 public:
  ScratchLease() = default;
  ScratchLease(const ScratchLease&) = delete;
  ScratchLease& operator=(const ScratchLease&) = delete;
  ~ScratchLease() {
    if (borrowed_ || owned_ != nullptr) release();
  }
  bool acquire(Checker& checker, const Scratch& need, Launch& launch);

 private:
  static constexpr size_t kMaxKeptBytes = size_t{16} << 20;
  void release();

  bool borrowed_ = false;
  void* owned_ = nullptr;
};

template <class Args>
using Check = bool (*)(Checker&, const Args&);

template <class Args>
Scratch cpu_scratch(const Args& args, Backend backend) {
  if constexpr (kWithSimd) {
    if (backend == Backend::simd) return simd::scratch(args);
  }
  return reference::scratch(args);
}

template <class Args>
Status run(const Signature& signature, Check<Args> check, const Args& args,
           const Context& context) {
  const FloatMode mode;
  Status status;
  Checker checker(signature, &args, Checker::Mode::run, status);
  Launch launch{context};
  Backend backend = Backend::automatic;
  if (!checker.views_and_options() || !check(checker, args) || !checker.no_overlaps() ||
      !choose_backend(checker, launch, backend) || !checker.has_work()) {
    return status;
  }
  if constexpr (kWithCuda) {
    if (backend == Backend::cuda) {
      if (checker.device() == Device::cpu) {
        status = gpu::offload(signature, &args, sizeof args, context);
      } else if (has_scratch(checker, context, gpu::scratch(args))) {
        status = gpu::run(args, context);
      }
      return status;
    }
  }
  ScratchLease lease;
  if (!lease.acquire(checker, cpu_scratch(args, backend), launch)) return status;
  if constexpr (kWithSimd) {
    if (backend == Backend::simd) {
      simd::run(args, launch);
      return status;
    }
  }
  reference::run(args, launch);
  return status;
}

template <class Args>
Status validate(const Signature& signature, Check<Args> check, const Args& args) {
  const FloatMode mode;
  Status status;
  Checker checker(signature, &args, Checker::Mode::run, status);
  if (checker.views_and_options() && check(checker, args)) checker.no_overlaps();
  return status;
}

inline constexpr int kMaxOutputs = 6;

constexpr int count_outputs(std::span<const TensorField> tensors) {
  int count = 0;
  for (const TensorField& field : tensors) count += field.role == Role::output ? 1 : 0;
  return count;
}

template <class Args>
Status describe(const Signature& signature, Check<Args> check, Args& args) {
  Status status;
  // Only the outputs are saved for a failure: all the arguments would overflow a small stack.
  Tensor saved[kMaxOutputs];
  const auto for_each_output = [&](const auto& visit) {
    Tensor* copy = saved;
    for (const TensorField& field : signature.tensors) {
      if (field.role != Role::output) continue;
      visit(*reinterpret_cast<Tensor*>(reinterpret_cast<std::byte*>(&args) + field.offset),
            *copy++);
    }
  };
  for_each_output([](Tensor& output, Tensor& copy) { copy = output; });
  Checker checker(signature, &args, Checker::Mode::describe, status);
  if (!checker.views_and_options() || !check(checker, args)) {
    for_each_output([](Tensor& output, Tensor& copy) { output = copy; });
  }
  return status;
}

template <class Args>
Status measure(const Signature& signature, Check<Args> check, const Args& args,
               const Context& context, size_t& bytes) {
  Status status;
  Checker checker(signature, &args, Checker::Mode::measure, status);
  Launch launch{context};
  Backend backend = Backend::automatic;
  if (!checker.views_and_options() || !check(checker, args) ||
      !choose_backend(checker, launch, backend)) {
    return status;
  }
  bytes = 0;
  if (!checker.has_work()) return status;
  if (backend != Backend::cuda) {
    total_scratch(checker, cpu_scratch(args, backend), launch.threads, bytes);
  } else if constexpr (kWithCuda) {
    if (checker.device() == Device::cuda) bytes = gpu::scratch(args);
  }
  return status;
}

template <class Args, Status (*kRun)(const Args&, const Context&)>
constexpr Operation catalog_entry(const Signature& signature, Status (*validate)(const void*)) {
  static_assert(sizeof(Args) <= Call::kMaxArgsBytes && std::is_trivially_copyable_v<Args>);
  return {signature,
          [](void* args) { new (args) Args; },
          [](void* args) { return describe_outputs(*static_cast<Args*>(args)); },
          [](const void* args, const Context& context, size_t& bytes) {
            return scratch_size(*static_cast<const Args*>(args), context, bytes);
          },
          [](const void* args, const Context& context) {
            return kRun(*static_cast<const Args*>(args), context);
          },
          validate};
}

#define LASTBIT_DECLARE_ENTRY(name, Args) extern const Operation name##_operation;
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_ENTRY)
#undef LASTBIT_DECLARE_ENTRY

}  // namespace lastbit::detail

/// The name and offset of a member of the file's `Args`, to begin a field with.
#define LASTBIT_FIELD(member) #member, offsetof(Args, member)

/// Defines an operation's public functions and its catalog entry. Use it in namespace lastbit.
#define LASTBIT_DEFINE_OPERATION(name)                                                   \
  static_assert(std::size(detail::kTensors) <= detail::Checker::kMaxTensors);            \
  static_assert(detail::count_outputs(detail::kTensors) <= detail::kMaxOutputs);         \
  constexpr Signature kSignature{#name, detail::kTensors, detail::kOptions};             \
  Status name(const detail::Args& args, const Context& context) {                        \
    return detail::run(kSignature, detail::check, args, context);                        \
  }                                                                                      \
  Status describe_outputs(detail::Args& args) {                                          \
    return detail::describe(kSignature, detail::check, args);                            \
  }                                                                                      \
  Status scratch_size(const detail::Args& args, const Context& context, size_t& bytes) { \
    return detail::measure(kSignature, detail::check, args, context, bytes);             \
  }                                                                                      \
  constinit const Operation detail::name##_operation =                                   \
      detail::catalog_entry<detail::Args, name>(kSignature, [](const void* args) {       \
        return detail::validate(kSignature, detail::check,                               \
                                *static_cast<const detail::Args*>(args));                \
      })
