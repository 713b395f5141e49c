#include "gpu/runtime.hpp"

namespace lastbit::detail::gpu {
namespace {

/// A kernel must ask for any more than this.
constexpr size_t kDefaultSharedBytes = size_t{48} << 10;

Code code_of(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return Code::out_of_memory;
  const bool no_code =
      error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion;
  return no_code ? Code::unavailable : Code::device_error;
}

/// Creates no context, so asking costs no device memory.
bool has_device() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;
  for (int device = 0; device < count; ++device) {
    int major = 0;
    int minor = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
    if (10 * major + minor >= 75) return true;
  }
  return false;
}

}  // namespace

bool is_available() {
  static const bool available = has_device();
  return available;
}

Status with_queue(const char* operation, const Context& context, const void* args,
                  void (*body)(const void* args, Queue& queue)) {
  Queue queue(operation, context);
  body(args, queue);
  return queue.status();
}

bool Queue::check(cudaError_t error, const char* activity) {
  if (error == cudaSuccess) return ok();
  cudaGetLastError();  // Reported here, so the caller's next check must not find it again.
  if (ok()) {
    status_ = Status(code_of(error));
    status_ << operation_ << ": " << activity << ": " << cudaGetErrorString(error) << " ("
            << cudaGetErrorName(error) << ")";
  }
  return false;
}

void Queue::refuse(const char* argument, const char* expected, int64_t limit, int64_t got) {
  if (!ok()) return;
  status_ = Status(Code::invalid_argument);
  status_ << operation_ << ": " << argument << ": expected " << expected << limit << ", got "
          << got;
}

int Queue::attribute(cudaDeviceAttr which) {
  int device = 0;
  int value = 0;
  if (check(cudaGetDevice(&device), "finding the device")) {
    check(cudaDeviceGetAttribute(&value, which, device), "asking about the device");
  }
  return value;
}

void Queue::launch_untyped(const void* kernel, const Grid& grid, const void** arguments) {
  if (grid.blocks > INT32_MAX) refuse("shape", "thread blocks up to ", INT32_MAX, grid.blocks);
  if (!ok() || grid.blocks == 0) return;
  if (grid.shared_bytes > kDefaultSharedBytes) {
    // Always the device's limit, so that calls from several threads cannot lower it for each other.
    const int limit = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    if (!check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit),
               "reserving shared memory")) {
      return;
    }
  }
  check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(grid.blocks)),
                         dim3(static_cast<unsigned>(grid.threads)), const_cast<void**>(arguments),
                         grid.shared_bytes, stream_),
        "launching a kernel");
}

}  // namespace lastbit::detail::gpu
