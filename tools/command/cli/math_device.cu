// Inputs and checksums are made on the device, so that 2^32 results need not leave it.

#include <cuda_runtime.h>

#include <memory>

#include "cases/text.hpp"
#include "cli/math_survey.hpp"
#include "lastbit/elementwise.hpp"

namespace lastbit::cases::cli {
namespace {

using Sum = unsigned long long;  // As atomicAdd takes it.

constexpr uint32_t kInputs = kInputsPerRun;
constexpr uint32_t kBlock = 256;
constexpr uint32_t kSummingBlocks = 512;

__global__ void fill_kernel(uint32_t* values, uint32_t* divisors, uint32_t first) {
  const uint32_t i = blockIdx.x * kBlock + threadIdx.x;
  values[i] = first + i;
  divisors[i] = divisor_for(first + i);
}

__global__ void checksum_kernel(const uint32_t* values, uint32_t first, Sum* total) {
  Sum sum = 0;
  for (uint32_t i = blockIdx.x * kBlock + threadIdx.x; i < kInputs; i += kSummingBlocks * kBlock) {
    sum += values[i] * (2 * Sum{first + i} + 1);
  }
  for (int half = 16; half > 0; half /= 2) sum += __shfl_xor_sync(0xFFFFFFFF, sum, half);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

void require(cudaError_t error) {
  if (error != cudaSuccess) cases::fail("CUDA: ", cudaGetErrorString(error));
}

template <class T>
std::shared_ptr<T> zeros_on_device(size_t count) {
  T* memory = nullptr;
  require(cudaMalloc(&memory, count * sizeof(T)));
  std::shared_ptr<T> owner(memory, cudaFree);
  require(cudaMemset(memory, 0, count * sizeof(T)));
  return owner;
}

}  // namespace

std::vector<uint64_t> device_checksums(Function function, const std::vector<int>& runs) {
  const auto values = zeros_on_device<uint32_t>(kInputs);
  const auto divisors = zeros_on_device<uint32_t>(kInputs);
  const auto sums = zeros_on_device<Sum>(runs.size());
  ElementwiseArgs args{.function = function};
  args.x = args.y = Tensor::contiguous(values.get(), DType::f32, {kInputs}, Device::cuda);
  if (function == Function::div_full) {
    args.divisor = Tensor::contiguous(divisors.get(), DType::f32, {kInputs}, Device::cuda);
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    const uint32_t first = static_cast<uint32_t>(runs[i]) * kInputs;
    fill_kernel<<<kInputs / kBlock, kBlock>>>(values.get(), divisors.get(), first);
    require(cudaGetLastError());
    cases::require(elementwise(args));
    checksum_kernel<<<kSummingBlocks, kBlock>>>(values.get(), first, sums.get() + i);
    require(cudaGetLastError());
  }
  std::vector<uint64_t> checksums(runs.size());
  require(cudaMemcpy(checksums.data(), sums.get(), runs.size() * sizeof(Sum), cudaMemcpyDefault));
  return checksums;
}

}  // namespace lastbit::cases::cli
