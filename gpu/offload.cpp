// Host tensors on the CUDA backend: each view is mirrored on the device, the call runs there, and
// the elements that it wrote come back.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "checker.hpp"
#include "element.hpp"
#include "gpu/runtime.hpp"
#include "lastbit/catalog.hpp"
#include "overlap.hpp"

namespace lastbit::detail::gpu {
namespace {

struct FreeOnDevice {
  void operator()(void* memory) const { cudaFree(memory); }
};
struct FreeOnHost {
  void operator()(void* memory) const { std::free(memory); }
};
using DeviceMemory = std::unique_ptr<void, FreeOnDevice>;
using HostMemory = std::unique_ptr<void, FreeOnHost>;

DeviceMemory allocate(Queue& queue, size_t bytes) {
  void* memory = nullptr;
  if (queue.ok() && bytes > 0) queue.check(cudaMalloc(&memory, bytes), "allocating device memory");
  return DeviceMemory(memory);
}

/// The memory from a view's lowest element to its highest, counted in elements.
struct Span {
  int64_t before = 0;  // Those below `data`.
  int64_t length = 1;

  explicit Span(const Tensor& view) {
    for (int axis = 0; axis < view.rank; ++axis) {
      const int64_t reach = view.strides[axis] * (view.shape[axis] - 1);
      before += std::max<int64_t>(-reach, 0);
      length += std::abs(reach);
    }
  }
};

/// The view with its broadcast axes cut to one index.
Tensor without_repeats(Tensor view) {
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

/// Whether every element of the span belongs to the view.
bool has_no_gaps(const Tensor& view) {
  const int64_t length = Span(view).length;
  for (int64_t covered = 1; covered < length;) {
    int64_t reach = 0;
    for (int axis = 0; axis < view.rank; ++axis) {
      const int64_t stride = view.shape[axis] > 1 ? std::abs(view.strides[axis]) : 0;
      if (stride <= covered) reach += stride * (view.shape[axis] - 1);
    }
    if (reach < covered) return false;
    covered = reach + 1;
  }
  return true;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  const int64_t size = size_of(from.dtype);
  const int64_t run = from.step() == 1 && to.step() == 1 ? from.width() : 1;
  for (int64_t row = 0; row < from.rows(); ++row) {
    const char* source = static_cast<const char*>(from.data) + row_offset(from, row) * size;
    char* target = static_cast<char*>(to.data) + row_offset(to, row) * size;
    for (int64_t i = 0; i < from.width(); i += run) {
      std::memcpy(target + i * to.step() * size, source + i * from.step() * size,
                  static_cast<size_t>(run * size));
    }
  }
}

/// A host view's copy on the device. It keeps the strides and the alignment, so that the kernels
/// see the caller's layout, unless the view is mostly gaps. The gaps may be unmapped or another
/// thread's, so a view that has any goes through a staging buffer.
class Mirror {
 public:
  void place(Queue& queue, const Tensor& host) {
    host_ = without_repeats(host);
    layout_ = host_;
    if (Span(host_).length > kMaxDilution * host_.size() + kSmallSpan) {
      layout_ = Tensor::contiguous(nullptr, host.dtype, host_.dims());
    }
    const Span span(layout_);
    before_ = span.before * size_of(host.dtype);
    bytes_ = static_cast<size_t>(span.length * size_of(host.dtype));
    const size_t shift = reinterpret_cast<uintptr_t>(lowest(host_)) % kKeptAlignment;
    memory_ = allocate(queue, shift + bytes_);
    if (!queue.ok()) return;
    on_device_ = static_cast<char*>(memory_.get()) + shift;
    if (has_no_gaps(host_)) return;
    staging_.reset(std::calloc(bytes_, 1));
    if (staging_ == nullptr) {
      queue.check(cudaErrorMemoryAllocation, "allocating a staging buffer on the host");
      return;
    }
    layout_.data = static_cast<char*>(staging_.get()) + before_;
  }

  /// `host` is the view that was placed.
  Tensor device_view(Tensor host) const {
    host.data = on_device_ + before_;
    for (int axis = 0; axis < host.rank; ++axis) {
      if (host.strides[axis] != 0) host.strides[axis] = layout_.strides[axis];
    }
    return host;
  }

  void upload(Queue& queue) const {
    if (staging_ != nullptr) copy_elements(host_, layout_);
    queue.check(cudaMemcpyAsync(on_device_, lowest(layout_), bytes_, cudaMemcpyHostToDevice,
                                queue.stream()),
                "copying to the device");
  }

  void download(Queue& queue) const {
    const char* const activity = "copying from the device";
    queue.check(cudaMemcpyAsync(lowest(layout_), on_device_, bytes_, cudaMemcpyDeviceToHost,
                                queue.stream()),
                activity);
    if (queue.check(cudaStreamSynchronize(queue.stream()), activity) && staging_ != nullptr) {
      copy_elements(layout_, host_);
    }
  }

 private:
  static constexpr int64_t kMaxDilution = 4;
  static constexpr int64_t kSmallSpan = 4096;
  static constexpr uintptr_t kKeptAlignment = 16;

  char* lowest(const Tensor& view) const { return static_cast<char*>(view.data) - before_; }

  Tensor host_;
  Tensor layout_;  // The device's layout, over the host's memory or the staging buffer.
  int64_t before_ = 0;
  size_t bytes_ = 0;
  char* on_device_ = nullptr;
  DeviceMemory memory_;
  HostMemory staging_;
};

}  // namespace

Status offload(const Signature& signature, const void* args, size_t args_bytes,
               const Context& context) {
  Queue queue(signature.name, context);
  Call on_host(*find_operation(signature.name));
  std::memcpy(&on_host.at<std::byte>(), args, args_bytes);
  Call call = on_host;

  Mirror mirrors[kMaxTensors];
  bool is_read[kMaxTensors] = {};
  bool is_written[kMaxTensors] = {};
  const std::span<const TensorField> fields = signature.tensors;
  for (size_t i = 0; i < fields.size(); ++i) {
    const Tensor& host = on_host.tensor(fields[i]);
    if (host.size() > 0) {
      size_t owner = 0;  // An in-place pair shares one mirror.
      while (owner < i && !same_view(on_host.tensor(fields[owner]), host)) ++owner;
      if (owner == i) mirrors[i].place(queue, host);
      if (!queue.ok()) return queue.status();
      is_read[owner] = is_read[owner] || fields[i].is_read();
      is_written[owner] = is_written[owner] || fields[i].is_written();
      call.tensor(fields[i]) = mirrors[owner].device_view(host);
    }
    call.tensor(fields[i]).device = Device::cuda;
  }

  Context on_device{.backend = Backend::cuda, .stream = context.stream};
  Status status = call.scratch_size(on_device, on_device.scratch_bytes);
  if (!status.ok()) return status;
  const DeviceMemory scratch = allocate(queue, on_device.scratch_bytes);
  on_device.scratch = scratch.get();
  for (size_t i = 0; i < fields.size() && queue.ok(); ++i) {
    if (is_read[i]) mirrors[i].upload(queue);
  }
  if (queue.ok()) status = call.run(on_device);
  queue.check(cudaStreamSynchronize(queue.stream()), "running on the device");
  if (!status.ok()) return status;
  for (size_t i = 0; i < fields.size() && queue.ok(); ++i) {
    if (is_written[i]) mirrors[i].download(queue);
  }
  return queue.status();
}

}  // namespace lastbit::detail::gpu
