// The limit of a scan on a GPU: arithmetic that never leaves the registers.

#include <cuda_runtime.h>

namespace lastbit::bench {
namespace {

constexpr int kThreads = 1024;
constexpr int kChains = 8;
constexpr int kSteps = 16384;

__device__ float kept;

__global__ void peak_kernel(float factor) {
  float values[kChains];
  for (int i = 0; i < kChains; ++i) values[i] = static_cast<float>(threadIdx.x + i);
#pragma unroll 32
  for (int step = 0; step < kSteps; ++step) {
    for (float& value : values) value = __fmaf_rn(value, factor, 1.0F);
  }
  for (const float value : values) {
    if (value < 0) kept = value;
  }
}

}  // namespace

double queue_at_peak(cudaStream_t stream, int processors) {
  peak_kernel<<<processors, kThreads, 0, stream>>>(0.5F);
  return static_cast<double>(processors) * kThreads * kChains * kSteps;
}

}  // namespace lastbit::bench
