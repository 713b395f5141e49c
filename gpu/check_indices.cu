// The checks of core/src/check_indices.cpp, for indices that live on the device.

#include "gpu/thread.cuh"

namespace lastbit::detail::gpu {
namespace {

__global__ void offsets_kernel(LASTBIT_IN_PLACE Tensor offsets, int64_t tokens, int32_t* error) {
  const int64_t i = thread_index();
  if (i >= offsets.shape[0]) return;
  const int64_t offset = get_index(offsets, i);
  const bool follows = i == 0 ? offset == 0 : offset >= get_index(offsets, i - 1);
  if (!follows || (i + 1 == offsets.shape[0] && offset != tokens)) *error = 1;
}

/// A warp compares one slot with all before it: there is no memory to mark slots in.
__global__ void slots_kernel(LASTBIT_IN_PLACE Tensor indices, int64_t slots, int32_t* error) {
  const int64_t i = thread_index() / kWarp;
  if (i >= indices.shape[0]) return;
  const int64_t slot = get_index(indices, i);
  if (slot < 0) return;
  bool bad = slot >= slots;
  for (int64_t j = lane_index(); j < i; j += kWarp) bad |= get_index(indices, j) == slot;
  if (bad) *error = 1;
}

__global__ void not_negative_kernel(LASTBIT_IN_PLACE Tensor indices, int32_t* error) {
  if (thread_index() < indices.shape[0] && get_index(indices, thread_index()) < 0) *error = 1;
}

}  // namespace

void Queue::check_offsets(const Tensor& cu_seqlens, int64_t tokens) {
  if (device_error_ == nullptr) return;
  launch(offsets_kernel, threads_for(cu_seqlens.size()), cu_seqlens, tokens, device_error_);
}

void Queue::check_slots(const Tensor& indices, int64_t slots) {
  if (device_error_ == nullptr) return;
  launch(slots_kernel, threads_for(indices.size() * kWarp), indices, slots, device_error_);
}

void Queue::check_not_negative(const Tensor& indices) {
  if (device_error_ == nullptr) return;
  launch(not_negative_kernel, threads_for(indices.size()), indices, device_error_);
}

}  // namespace lastbit::detail::gpu
