// Proves that lastbit.h mirrors the C++ headers. Each operation's generated file does so for its
// arguments.

#include <cstddef>
#include <optional>
#include <type_traits>

#include "c_api/bridge.hpp"
#include "lastbit/self_test.hpp"
#include "lastbit/tensor.hpp"

namespace lastbit::detail::c_api {
namespace {

/// Asserts that the C struct holds the C++ one after `header` bytes, given M(member) for each.
#define MIRRORS(CStruct, CppStruct, header, ...)                                    \
  static_assert([]<class C, class Cpp, size_t kHeader>() {                          \
    for (const bool same : {__VA_ARGS__}) {                                         \
      if (!same) return false;                                                      \
    }                                                                               \
    return sizeof(C) == kHeader + sizeof(Cpp) && std::is_trivially_copyable_v<Cpp>; \
  }.operator()<CStruct, CppStruct, header>())
#define M(member)                                            \
  (offsetof(C, member) == kHeader + offsetof(Cpp, member) && \
   sizeof(C::member) == sizeof(Cpp::member))

MIRRORS(lb_tensor, Tensor, 0, M(data), M(dtype), M(device), M(rank), M(shape[LB_MAX_RANK]),
        M(strides[LB_MAX_RANK]));
MIRRORS(lb_context, Context, kHeaderBytes, M(backend), M(target), M(threads), M(parallel_for),
        M(pool), M(scratch), M(scratch_bytes), M(stream), M(device_error), M(min_work_per_thread),
        M(min_streaming_bytes), M(extension));

// The three standard libraries all put an optional's flag after its value; a test checks that.
static_assert(sizeof(lb_optional_int) == sizeof(std::optional<int64_t>));
static_assert(sizeof(lb_optional_real) == sizeof(std::optional<double>));

constexpr bool same(int c, auto cpp) { return c == static_cast<int>(cpp); }

// Enumerators only ever join at the end, so the last one of each stands for all; a test has the
// rest.
static_assert(same(LB_SELF_TEST_FAILED, Code::self_test_failed) &&
              same(LB_DEVICE_CUDA, Device::cuda) && same(LB_BACKEND_CUDA, Backend::cuda) &&
              same(LB_TARGET_RVV, Target::rvv) && same(LB_EXTENSION_I8MM, Extension::i8mm));
static_assert(same(LB_RANK_ABSENT, Tensor::kAbsent) &&
              same(LB_SELF_TEST_SCRATCH_BYTES, kSelfTestScratchBytes));

}  // namespace
}  // namespace lastbit::detail::c_api
