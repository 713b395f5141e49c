#pragma once

#include <cstdint>
#include <string_view>

#include "lastbit/tensor.hpp"

namespace lastbit::bench {

/// How a tensor lies in a contiguous array.
struct Layout {
  /// Its axes in memory, outermost first, such as "021"; empty for their own order.
  std::string_view order{};
  /// It is one of `parts` that lie side by side in each row, after `margin` unused elements.
  int part = 0;
  int parts = 1;
  int64_t margin = 0;

  Dims array_shape(const Dims& shape) const {
    Dims stored = shape;
    for (int place = 0; place < shape.rank; ++place) {
      stored.values[place] = shape.values[axis_at(place)];
    }
    if (stored.rank > 0) {
      int64_t& width = stored.values[stored.rank - 1];
      width = margin + parts * width;
    }
    return stored;
  }

  Tensor view_of(const Tensor& array) const {
    if (array.rank <= 0) return array;
    const int64_t width = (array.width() - margin) / parts;
    const Tensor stored = array.slice(-1, margin + part * width, margin + (part + 1) * width);
    Tensor view = stored;
    for (int place = 0; place < stored.rank; ++place) {
      view.shape[axis_at(place)] = stored.shape[place];
      view.strides[axis_at(place)] = stored.strides[place];
    }
    return view;
  }

  int axis_at(int place) const { return order.empty() ? place : order[place] - '0'; }
};

}  // namespace lastbit::bench
