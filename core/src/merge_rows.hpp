#pragma once

#include <cstdint>
#include <initializer_list>

#include "lastbit/tensor.hpp"

namespace lastbit::detail {

/// Merges the axes before the last wherever all the tensors that are present allow it, which saves
/// divisions.
inline void merge_rows(std::initializer_list<Tensor*> tensors) {
  const Tensor& model = **tensors.begin();
  for (int axis = model.rank - 3; axis >= 0; --axis) {
    const int64_t outer = model.shape[axis];
    const int64_t inner = model.shape[axis + 1];
    bool nested = true;
    for (const Tensor* tensor : tensors) {
      nested = nested && (outer == 1 || inner == 1 || !tensor->present() ||
                          tensor->strides[axis] == inner * tensor->strides[axis + 1]);
    }
    if (!nested) continue;
    for (Tensor* tensor : tensors) {
      if (!tensor->present()) continue;
      *tensor = tensor->select(inner == 1 ? axis + 1 : axis, 0);
      tensor->shape[axis] = outer * inner;
    }
  }
}

}  // namespace lastbit::detail
