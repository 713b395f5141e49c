#pragma once

// The path of every call: validation, choice of backend, kernel. `Op` is an operation's generated
// description, with its `kSignature` and its `kCheck`.

#include <algorithm>
#include <cstddef>
#include <new>
#include <type_traits>

#include "backends.hpp"
#include "checker.hpp"
#include "float_mode.hpp"
#include "lastbit/catalog.hpp"
#include "scratch.hpp"

namespace lastbit::detail {

/// Resolves `automatic`, the target and the thread count.
bool choose_backend(Checker& checker, Launch& launch, Backend& backend);

template <class Op>
class CheckerOf : public Checker {
 public:
  CheckerOf(const typename Op::Args& args, Mode mode, Status& status)
      : Checker(Op::kSignature, &args, mode, status, extents_) {}

  bool accepts(const typename Op::Args& args) {
    return views_and_options() && Op::kCheck(*this, args);
  }

 private:
  Extent extents_[Op::kSignature.tensors.size()];
};

/// With slots a pool of states is written, even if no output names it. `body` then gets arguments
/// in which one does, so that the overlap checks and every backend see it.
template <class Op, class Body>
Status with_pool_as_output(const typename Op::Args& args, const Body& body) {
  if constexpr (requires { Op::kSlots; }) {
    if ((args.*Op::kSlots).present() && !(args.*Op::kSuccessor).present()) {
      typename Op::Args named = args;
      named.*Op::kSuccessor = args.*Op::kPool;
      return body(named);
    }
  }
  return body(args);
}

template <class Args>
Scratch cpu_scratch(const Args& args, Backend backend, Target target) {
  if constexpr (kWithSimd) {
    if (backend == Backend::simd) return simd::scratch(args, target);
  }
  return reference::scratch(args);
}

/// With room to align it.
template <class Args>
size_t device_scratch(const Args& args) {
  const size_t bytes = gpu::scratch(args);
  return bytes == 0 ? 0 : bytes + kScratchAlignment;
}

template <class Op>
Status run(const typename Op::Args& args, const Context& context) {
  const FloatMode mode;
  Status status;
  CheckerOf<Op> checker(args, Checker::Mode::run, status);
  Launch launch{context};
  Backend backend = Backend::automatic;
  if (!checker.accepts(args) || !checker.no_overlaps() ||
      !choose_backend(checker, launch, backend) || !checker.has_work()) {
    return status;
  }
  if constexpr (kWithCuda) {
    if (backend == Backend::cuda) {
      if (checker.device() == Device::cpu) {
        status = gpu::offload(Op::kSignature, &args, sizeof args, context);
      } else if (has_scratch(checker, context, device_scratch(args))) {
        status = gpu::with_queue(Op::kSignature.name, context, &args,
                                 [](const void* given, gpu::Queue& queue) {
                                   gpu::run(*static_cast<const typename Op::Args*>(given), queue);
                                 });
      }
      return status;
    }
  }
  ScratchLease lease;
  // Tested here, so that firmware whose operations need none is linked without the lease.
  const Scratch need = cpu_scratch(args, backend, launch.target);
  if ((need.shared | need.per_worker) != 0 && !lease.acquire(checker, need, launch)) return status;
  if constexpr (kWithSimd) {
    if (backend == Backend::simd) {
      simd::run(args, launch);
      return status;
    }
  }
  reference::run(args, launch);
  return status;
}

template <class Op>
Status validate(const typename Op::Args& args) {
  const FloatMode mode;
  Status status;
  CheckerOf<Op> checker(args, Checker::Mode::run, status);
  if (checker.accepts(args)) checker.no_overlaps();
  return status;
}

template <class Op>
Status describe(typename Op::Args& args) {
  constexpr auto kOutputs =
      std::ranges::count(Op::kSignature.tensors, Role::output, &TensorField::role);
  Status status;
  // Only the outputs are saved for a failure: all the arguments would overflow a small stack.
  Tensor saved[kOutputs > 0 ? kOutputs : 1];
  const auto for_each_output = [&](const auto& visit) {
    Tensor* copy = saved;
    for (const TensorField& field : Op::kSignature.tensors) {
      if (field.role != Role::output) continue;
      visit(*reinterpret_cast<Tensor*>(reinterpret_cast<std::byte*>(&args) + field.offset),
            *copy++);
    }
  };
  for_each_output([](Tensor& output, Tensor& copy) { copy = output; });
  if (!CheckerOf<Op>(args, Checker::Mode::describe, status).accepts(args)) {
    for_each_output([](Tensor& output, Tensor& copy) { output = copy; });
  }
  return status;
}

template <class Op>
Status measure(const typename Op::Args& args, const Context& context, size_t& bytes) {
  Status status;
  CheckerOf<Op> checker(args, Checker::Mode::measure, status);
  Launch launch{context};
  Backend backend = Backend::automatic;
  if (!checker.accepts(args) || !choose_backend(checker, launch, backend)) return status;
  bytes = 0;
  if (!checker.has_work()) return status;
  if (backend != Backend::cuda) {
    total_scratch(checker, cpu_scratch(args, backend, launch.target), launch.threads, bytes);
  } else if constexpr (kWithCuda) {
    if (checker.device() == Device::cuda) bytes = device_scratch(args);
  }
  return status;
}

template <class Op, Status (*kRun)(const typename Op::Args&, const Context&)>
constexpr Operation catalog_entry() {
  using Args = typename Op::Args;
  static_assert(std::is_trivially_copyable_v<Args>);
  return {Op::kSignature,
          [](void* args) { new (args) Args; },
          [](void* args) { return describe_outputs(*static_cast<Args*>(args)); },
          [](const void* args, const Context& context, size_t& bytes) {
            return scratch_size(*static_cast<const Args*>(args), context, bytes);
          },
          [](const void* args, const Context& context) {
            return kRun(*static_cast<const Args*>(args), context);
          },
          [](const void* args) {
            return with_pool_as_output<Op>(*static_cast<const Args*>(args), validate<Op>);
          }};
}

#define LASTBIT_DECLARE_ENTRY(name, Args) extern const Operation name##_operation;
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_ENTRY)
#undef LASTBIT_DECLARE_ENTRY

}  // namespace lastbit::detail

/// Defines the public functions and the catalog entry of the file's `detail::Op`.
#define LASTBIT_DEFINE_OPERATION(name)                                                            \
  Status name(const detail::Op::Args& args, const Context& context) {                             \
    return detail::with_pool_as_output<detail::Op>(                                               \
        args, [&](const auto& all) { return detail::run<detail::Op>(all, context); });            \
  }                                                                                               \
  Status describe_outputs(detail::Op::Args& args) { return detail::describe<detail::Op>(args); }  \
  Status scratch_size(const detail::Op::Args& args, const Context& context, size_t& bytes) {      \
    return detail::with_pool_as_output<detail::Op>(                                               \
        args, [&](const auto& all) { return detail::measure<detail::Op>(all, context, bytes); }); \
  }                                                                                               \
  constinit const Operation detail::name##_operation =                                            \
      detail::catalog_entry<detail::Op, ::lastbit::name>()
