#include "support/expect.hpp"

namespace lastbit::test {
namespace {

TEST_CASE("cuda: a device runs the call, and without one it is refused") {
  const Array x = full(DType::f32, {3}, 2);
  const Array y = full(DType::f32, {3}, 7);
  const Status status =
      elementwise({.x = x, .y = y, .function = Function::ex2_ftz}, {.backend = Backend::cuda});
  if (is_available(Backend::cuda)) {
    CHECK_OK(status);
    CHECK_BITS(y, full(DType::f32, {3}, 4));
    return;
  }
  MESSAGE("the CUDA tests are skipped: this build has no CUDA, or this machine no device");
  CHECK(status.code() == Code::unavailable);
  CHECK_BITS(y, full(DType::f32, {3}, 7));
}

}  // namespace
}  // namespace lastbit::test
