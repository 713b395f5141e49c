#include "support/layout.hpp"

#include <cstdlib>
#include <utility>

namespace lastbit::test {
namespace {

void choose_strides(Tensor& view, bool irregular, Random& random) {
  int inner_first[kMaxRank] = {};
  int count = 0;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) {
      if (irregular) view.strides[axis] = random.between(-1000, 1000);
    } else if (view.strides[axis] != 0) {
      int place = count++;
      for (; place > 0 &&
             std::abs(view.strides[inner_first[place - 1]]) > std::abs(view.strides[axis]);
           --place) {
        inner_first[place] = inner_first[place - 1];
      }
      inner_first[place] = axis;
    }
  }
  if (irregular && random.chance(0.5)) {
    for (int i = count - 1; i > 0; --i)
      std::swap(inner_first[i], inner_first[random.between(0, i)]);
  }
  int64_t stride = irregular ? random.pick({1, 1, 1, 2, 3}) : 1;
  for (int i = 0; i < count; ++i) {
    const int axis = inner_first[i];
    view.strides[axis] = irregular && random.chance(0.25) ? -stride : stride;
    stride = stride * view.shape[axis] + random.pick({0, 0, 1, 3, 8, 16});
  }
}

/// In bytes from `data`.
std::pair<int64_t, int64_t> reach_of(const Tensor& tensor) {
  int64_t below = 0;
  int64_t above = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    (tensor.strides[axis] < 0 ? below : above) += tensor.strides[axis] * (tensor.shape[axis] - 1);
  }
  return {below * size_of(tensor.dtype), above * size_of(tensor.dtype)};
}

}  // namespace

Span span_of(const Tensor& tensor) {
  if (tensor.size() == 0 || tensor.data == nullptr) return {};
  const auto [below, above] = reach_of(tensor);
  auto* data = static_cast<std::byte*>(tensor.data);
  return {data + below, data + above};
}

Array blank_like(const Tensor& model, Layout layout, Random& random) {
  Array array{model, nullptr};
  array.data = nullptr;
  if (model.size() == 0) return array;
  if (layout != Layout::same) choose_strides(array, layout == Layout::irregular, random);
  const auto [below, above] = reach_of(array);
  const int64_t lead = random.chance(0.3) ? random.between(1, 33) * size_of(model.dtype) : 0;
  array.memory = std::make_shared<GuardedMemory>(static_cast<size_t>(lead + above - below));
  const bool at_end = lead == 0 && random.chance(0.6);
  array.data = at_end ? array.memory->end() - above : array.memory->begin() + lead - below;
  return array;
}

Array relaid(const Tensor& model, Layout layout, Random& random) {
  Array array = blank_like(model, layout, random);
  copy_bits(model, array);
  return array;
}

}  // namespace lastbit::test
