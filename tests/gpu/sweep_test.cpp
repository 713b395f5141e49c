// The generators that sweep SIMD, on device tensors. Their own sweeps cover offloading.

#include "gpu/device.hpp"

namespace lastbit::test {
namespace {

void sweep_operation(const char* name) {
  const Generator generator = find_generator(*find_operation(name));
  REQUIRE(generator != nullptr);
  sweep_on_device(generator, false, 300);
  sweep_on_device(generator, true, 30);
}

#define LASTBIT_DEVICE_SWEEP(name, Args) \
  CUDA_TEST_CASE(#name " on device tensors") { sweep_operation(#name); }
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DEVICE_SWEEP)

}  // namespace
}  // namespace lastbit::test
