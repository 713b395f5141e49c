// The four C functions of each operation. They refer to no other operation, so that a linker can
// drop those that a program does not call.

#include <cstring>
#include <new>
#include <type_traits>

#include "c_api/bridge.hpp"
#include "operation.hpp"

namespace lastbit::detail::c_api {
namespace {

/// A caller built against an earlier release has shorter structs, which are completed in a copy.
/// The embedded profile is always linked statically, and keeps that copy off its stack.
constexpr bool kTakesOlderStructs = kWithHeap;

template <class Args>
void initialise_args(void* given, size_t size) {
  if constexpr (kTakesOlderStructs) {
    const Sized<Args> defaults{};
    initialise(given, size, &defaults, sizeof defaults);
  } else {
    initialise(given, size, nullptr, 0);
    if (given != nullptr && size >= sizeof(Sized<Args>)) {
      new (&static_cast<Sized<Args>*>(given)->members) Args;
    }
  }
}

/// Calls `body` with the arguments of an older struct, and the defaults of those that it lacks.
template <class Args, class Memory, class Body>
[[gnu::noinline]] lb_code with_older_args(const Signature& signature, Memory* given, size_t size,
                                          lb_error* error, const Body& body) {
  for (const TensorField& field : signature.tensors) {
    const size_t begin = kHeaderBytes + field.offset;
    if (begin < size && size < begin + sizeof(Tensor)) {
      refuse(signature.name, field.name, "a whole tensor", "a struct_size that cuts it", error);
      return LB_INVALID_ARGUMENT;
    }
  }
  Sized<Args> completed{};
  std::memcpy(static_cast<void*>(&completed), given, size);
  const lb_code code = report(body(completed.members), error);
  if constexpr (!std::is_const_v<Memory>) std::memcpy(given, &completed, size);
  return code;
}

template <class Args, const Operation& kOperation, class Memory, class Body>
lb_code with_args(const char* name, Memory* given, lb_error* error, const Body& body) {
  using Twin = std::conditional_t<std::is_const_v<Memory>, const Sized<Args>, Sized<Args>>;
  const size_t least = kTakesOlderStructs ? kHeaderBytes + 1 : sizeof(Twin);
  if (!check_size(name, "args", given, least, sizeof(Twin), error)) return LB_INVALID_ARGUMENT;
  if constexpr (kTakesOlderStructs) {
    if (const uint64_t size = given->struct_size; size < sizeof(Twin)) {
      return with_older_args<Args>(kOperation, given, static_cast<size_t>(size), error, body);
    }
  }
  return report(body(reinterpret_cast<Twin*>(given)->members), error);
}

template <class Args, const Operation& kOperation, Status (*kRun)(const Args&, const Context&)>
lb_code call_run(const char* name, const auto* given, const lb_context* c_context,
                 lb_error* error) {
  Context context;
  if (!read_context(name, c_context, context, error)) return LB_INVALID_ARGUMENT;
  return with_args<Args, kOperation>(name, given, error,
                                     [&](const Args& args) { return kRun(args, context); });
}

template <class Args, const Operation& kOperation>
lb_code call_describe(const char* name, auto* given, lb_error* error) {
  return with_args<Args, kOperation>(name, given, error,
                                     [](Args& args) { return describe_outputs(args); });
}

template <class Args, const Operation& kOperation>
lb_code call_measure(const char* name, const auto* given, const lb_context* c_context,
                     size_t* bytes, lb_error* error) {
  Context context;
  if (!read_context(name, c_context, context, error) ||
      (bytes == nullptr && !refuse(name, "bytes", "a pointer", "a null one", error))) {
    return LB_INVALID_ARGUMENT;
  }
  return with_args<Args, kOperation>(
      name, given, error, [&](const Args& args) { return scratch_size(args, context, *bytes); });
}

}  // namespace
}  // namespace lastbit::detail::c_api

// In a namespace, GCC would not give these the visibility that lastbit.h declares.
using namespace lastbit;                 // NOLINT(google-build-using-namespace)
using namespace lastbit::detail;         // NOLINT(google-build-using-namespace)
using namespace lastbit::detail::c_api;  // NOLINT(google-build-using-namespace)

#define LASTBIT_DEFINE_C_FUNCTIONS(name, Args)                                                  \
  void lb_##name##_init(lb_##name##_args* args, size_t size) {                                  \
    initialise_args<Args>(args, size);                                                          \
  }                                                                                             \
  lb_code lb_##name(const lb_##name##_args* args, const lb_context* context, lb_error* error) { \
    return call_run<Args, name##_operation, lastbit::name>(#name, args, context, error);        \
  }                                                                                             \
  lb_code lb_##name##_describe_outputs(lb_##name##_args* args, lb_error* error) {               \
    return call_describe<Args, name##_operation>(#name, args, error);                           \
  }                                                                                             \
  lb_code lb_##name##_scratch_size(const lb_##name##_args* args, const lb_context* context,     \
                                   size_t* bytes, lb_error* error) {                            \
    return call_measure<Args, name##_operation>(#name, args, context, bytes, error);            \
  }

LASTBIT_FOR_EACH_OPERATION(LASTBIT_DEFINE_C_FUNCTIONS)
