// The checks of core/src/check_indices.cpp, for indices that live on the device.

#include "gpu/sequences.cuh"

namespace lastbit::detail::gpu {
namespace {

__global__ void offsets_kernel(LASTBIT_IN_PLACE Tensor offsets, int64_t tokens, int32_t* error) {
  const int64_t i = thread_index();
  if (i >= offsets.shape[0]) return;
  const int64_t offset = get_index(offsets, i);
  const bool follows = i == 0 ? offset == 0 : offset >= get_index(offsets, i - 1);
  if (!follows || (i + 1 == offsets.shape[0] && offset != tokens)) *error = 1;
}

/// A `Serving` that holds its views, with the sequences.
struct Served {
  Tensor state_indices, num_accepted, cu_seqlens;
  int64_t pad_slot, slots, tokens, room;
};

/// A warp compares one slot with all before it: there is no memory to mark slots in.
__global__ void serving_kernel(LASTBIT_IN_PLACE Served given, int32_t* error) {
  const Tensor absent{};
  const Serving s{given.state_indices, absent, given.num_accepted, given.pad_slot, given.slots};
  const int64_t columns = most(s.columns(), 1);
  const int64_t i = thread_index() / kWarp;
  if (i >= s.state_indices.shape[0] * columns) return;
  const int64_t length = bounded_sequence(given.cu_seqlens, given.tokens, i / columns).length();
  bool bad =
      i % columns == 0 && s.fault_of(i / columns, length, given.room) != Serving::Fault::none;
  const int64_t slot = s.columns() > 0 ? s.given_slot(i / columns, i % columns) : -1;
  for (int64_t j = lane_index(); slot >= 0 && j < i; j += kWarp) {
    bad |= s.given_slot(j / columns, j % columns) == slot;
  }
  if (bad || slot >= given.slots) *error = 1;
}

__global__ void range_kernel(LASTBIT_IN_PLACE Tensor indices, int64_t least, int64_t most,
                             int32_t* error) {
  const int64_t i = thread_index();
  if (i >= indices.size()) return;
  const int64_t value = get_index(indices, i / indices.shape[1], i % indices.shape[1]);
  if (value < least || value > most) *error = 1;
}

}  // namespace

void Queue::check_offsets(const Tensor& cu_seqlens, int64_t tokens) {
  if (device_error_ == nullptr) return;
  launch(offsets_kernel, threads_for(cu_seqlens.size()), cu_seqlens, tokens, device_error_);
}

void Queue::check_serving(const Serving& serving, const Tensor& cu_seqlens, int64_t tokens,
                          std::optional<int64_t> room) {
  const Tensor& indices = serving.state_indices;
  if (device_error_ == nullptr || !indices.present()) return;
  launch(serving_kernel, threads_for(indices.shape[0] * most(serving.columns(), 1) * kWarp),
         {indices, serving.num_accepted, cu_seqlens, serving.pad_slot, serving.slots, tokens,
          room.value_or(serving.columns())},
         device_error_);
}

void Queue::check_range(const Tensor& indices, int64_t most, int64_t least) {
  if (device_error_ == nullptr) return;
  launch(range_kernel, threads_for(indices.size()),
         indices.rank == 1 ? indices.unsqueeze(0) : indices, least, most, device_error_);
}

}  // namespace lastbit::detail::gpu
