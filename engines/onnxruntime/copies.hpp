#pragma once

#include <forward_list>

#include "lastbit/arithmetic.hpp"
#include "node.hpp"

namespace lastbit::onnxruntime {

/// A view in which every element is `value`.
inline Tensor filled(const float& value, const Dims& shape) {
  Dims strides;
  strides.rank = shape.rank;
  return Tensor::strided(&value, DType::f32, shape, strides);
}

/// The float32 copies that one run needs.
class Copies {
 public:
  explicit Copies(const Context& context) : context_(context) {}

  Tensor empty(const Dims& shape) {
    Tensor copy = Tensor::contiguous(nullptr, DType::f32, shape);
    memory_.emplace_front(new float[static_cast<size_t>(copy.size())]);
    copy.data = memory_.front().get();
    return copy;
  }

  void scale_into(const Tensor& result, const Tensor& source, float factor) const {
    constexpr float kNothing = -0.0F;
    const Dims shape = source.dims();
    require(fma({source, filled(factor, shape), filled(kNothing, shape), result}, context_));
  }

  Tensor scaled(const Tensor& source, float factor) {
    const Tensor copy = empty(source.dims());
    scale_into(copy, source, factor);
    return copy;
  }

  /// `source` itself if it is dense float32 or absent.
  Tensor dense(const Tensor& source) {
    const bool fits = source.dtype == DType::f32 && source.is_contiguous();
    return fits || !source.present() ? source : scaled(source, 1);
  }

  /// [B, T, H, K] with each head repeated, so that there are `heads`.
  Tensor with_heads(const Tensor& source, int64_t heads) {
    if (source.shape[2] == heads) return source;
    return reshaped(scaled(source.unsqueeze(3, heads / source.shape[2]), 1),
                    {source.shape[0], source.shape[1], heads, source.width()});
  }

 private:
  const Context& context_;
  std::forward_list<std::unique_ptr<float[]>> memory_;
};

}  // namespace lastbit::onnxruntime
