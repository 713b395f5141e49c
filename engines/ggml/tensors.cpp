#include "tensors.hpp"

#include <bit>

namespace lastbit::ggml {
namespace {

Tensor strided(const ggml_tensor& tensor, DType dtype, int64_t width, size_t step) {
  const int shift = std::countr_zero(static_cast<size_t>(size_of(dtype)));
  const size_t* const bytes = tensor.nb;
  require(std::countr_zero(step | bytes[1] | bytes[2] | bytes[3]) >= shift,
          "strides of whole elements");
  const auto stride = [&](size_t count) { return static_cast<int64_t>(count >> shift); };
  return Tensor::strided(tensor.data, dtype, {tensor.ne[3], tensor.ne[2], tensor.ne[1], width},
                         {stride(bytes[3]), stride(bytes[2]), stride(bytes[1]), stride(step)});
}

}  // namespace

void refuse(const std::string& reason) { throw Refusal(reason); }

std::optional<DType> dtype_of(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F32:
      return DType::f32;
    case GGML_TYPE_F16:
      return DType::f16;
    case GGML_TYPE_BF16:
      return DType::bf16;
    case GGML_TYPE_I32:
      return DType::i32;
    case GGML_TYPE_I64:
      return DType::i64;
    default:
      return std::nullopt;
  }
}

Tensor view(const ggml_tensor* tensor) {
  if (tensor == nullptr) return {};
  const std::optional<DType> dtype = dtype_of(tensor->type);
  if (!dtype) {
    refuse(std::string("expected f32, f16, bf16, i32 or i64, got ") + ggml_type_name(tensor->type));
  }
  return strided(*tensor, *dtype, tensor->ne[0], tensor->nb[0]);
}

Tensor view(const ggml_tensor* tensor, int rank) { return trailing(view(tensor), rank); }

Tensor bytes_of(const ggml_tensor* tensor) {
  require(ggml_is_contiguous_rows(tensor), "rows without gaps");
  const auto width = static_cast<int64_t>(ggml_row_size(tensor->type, tensor->ne[0]));
  return strided(*tensor, DType::u8, width, 1);
}

Tensor trailing(const Tensor& tensor, int rank) {
  Tensor rest = tensor;
  while (rest.rank > rank) {
    if (rest.shape[0] != 1) refuse("expected at most " + std::to_string(rank) + " axes");
    rest = rest.select(0, 0);
  }
  return rest;
}

Tensor reshaped(const Tensor& tensor, const Dims& shape) {
  if (!tensor.present()) return {};
  const Tensor result = Tensor::contiguous(tensor.data, tensor.dtype, shape);
  require(tensor.is_contiguous() && tensor.size() == result.size(), "a dense tensor");
  return result;
}

}  // namespace lastbit::ggml
