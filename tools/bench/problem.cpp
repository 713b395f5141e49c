#include "problem.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

namespace lastbit::bench {

Problem::Problem(const Operation& operation, DType dtype, Arena& arena, int64_t seed)
    : call_(operation),
      dtype_(dtype),
      arena_(&arena),
      seed_(seed),
      axes_(operation.tensors.size()) {}

Tensor Problem::random(const Dims& shape, const Values& values, DType dtype) {
  const Tensor tensor = arena_->allocate(dtype, shape);
  fill(tensor, values, ++seed_);
  return tensor;
}

void Problem::bind(Tensor* argument, std::string_view name, std::string_view axes,
                   const Tensor& view) {
  if (argument == nullptr || std::ssize(axes) != view.rank) {
    throw std::logic_error(std::string(call_.operation().name) + " has no tensor " +
                           std::string(name) + " with the axes " + std::string(axes));
  }
  *argument = view;
  for (size_t field = 0; field < axes_.size(); ++field) {
    if (&call_.tensor(call_.operation().tensors[field]) == argument) axes_[field] = axes;
  }
}

void Problem::input(std::string_view name, std::string_view axes, const Tensor& view) {
  bind(call_.input(name), name, axes, view);
}

void Problem::output(std::string_view name, std::string_view axes, const Layout& layout) {
  Call described = call_;
  require(described.describe_outputs());
  Tensor view;
  if (const Tensor* wanted = described.output(name); wanted != nullptr && wanted->present()) {
    view = layout.view_of(arena_->allocate(wanted->dtype, layout.array_shape(wanted->dims())));
  }
  bind(call_.output(name), name, axes, view);
}

void Problem::save(const Tensor& dense) {
  const Tensor saved = arena_->allocate(dense.dtype, dense.dims());
  std::memcpy(saved.data, dense.data, static_cast<size_t>(bytes_of(dense)));
  saved_states_.emplace_back(dense, saved);
}

void Problem::restore() const {
  for (const auto& [dense, saved] : saved_states_) {
    std::memcpy(dense.data, saved.data, static_cast<size_t>(bytes_of(dense)));
  }
}

int64_t Problem::bytes_moved() const {
  int64_t bytes = 0;
  for (const TensorField& field : call_.operation().tensors) {
    bytes += bytes_of(call_.tensor(field)) * (field.role == Role::inout ? 2 : 1);
  }
  return bytes;
}

Call Problem::part(const std::vector<Cut>& cuts, double position) const {
  Call sliced = call_;
  for (const Cut& cut : cuts) {
    const int64_t index = std::llround(position * static_cast<double>(cut.parts - 1));
    for (size_t field = 0; field < axes_.size(); ++field) {
      const size_t axis = axes_[field].find(cut.axis);
      if (axis == std::string_view::npos) continue;
      Tensor& tensor = sliced.tensor(call_.operation().tensors[field]);
      const int64_t length = tensor.shape[axis];
      tensor = tensor.slice(static_cast<int>(axis), length * index / cut.parts,
                            length * (index + 1) / cut.parts);
    }
  }
  return sliced;
}

}  // namespace lastbit::bench
