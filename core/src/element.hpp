#pragma once

// Reading and writing one element of a tensor whose dtype is known at run time.

#include <cstddef>
#include <cstdint>

#include "lastbit/convert.hpp"
#include "lastbit/tensor.hpp"
#include "math/ieee.hpp"

namespace lastbit::detail {

/// Rounds to the dtype and widens again.
inline float round_to(DType dtype, float value) {
  if (dtype == DType::f32) return value;
  if (dtype == DType::bf16) return bf16_to_float(float_to_bf16(value));
  return f16_to_float(float_to_f16(value));
}

/// The offset, in elements, of the given indices on the first axes. A checked view lies within the
/// address space, so a 32-bit processor needs no 64-bit products.
template <class... Index>
constexpr int64_t offset_of(const Tensor& tensor, Index... indices) {
  ptrdiff_t offset = 0;
  int axis = 0;
  ((offset += static_cast<ptrdiff_t>(indices) * static_cast<ptrdiff_t>(tensor.strides[axis++])),
   ...);
  return offset;
}

/// The offset of a row, counted in row-major order over all axes but the last.
constexpr int64_t row_offset(const Tensor& tensor, int64_t row) {
  int64_t offset = 0;
  for (int axis = tensor.rank - 2; axis > 0; --axis) {
    offset += (row % tensor.shape[axis]) * tensor.strides[axis];
    row /= tensor.shape[axis];
  }
  return offset + row * tensor.strides[0];
}

inline float load(const Tensor& tensor, int64_t offset) {
  if (tensor.dtype == DType::f32) return static_cast<const float*>(tensor.data)[offset];
  const uint16_t bits = static_cast<const uint16_t*>(tensor.data)[offset];
  return tensor.dtype == DType::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

inline void store(const Tensor& tensor, int64_t offset, float value) {
  if (tensor.dtype == DType::f32) {
    static_cast<float*>(tensor.data)[offset] = is_nan(value) ? not_a_number() : value;
  } else {
    static_cast<uint16_t*>(tensor.data)[offset] =
        tensor.dtype == DType::bf16 ? float_to_bf16(value) : float_to_f16(value);
  }
}

/// `load` and `store` by indices.
template <class... Index>
float get(const Tensor& tensor, Index... indices) {
  return load(tensor, offset_of(tensor, indices...));
}
template <class... Index>
void put(float value, const Tensor& tensor, Index... indices) {
  store(tensor, offset_of(tensor, indices...), value);
}

template <class... Index>
int64_t get_index(const Tensor& tensor, Index... indices) {
  const int64_t offset = offset_of(tensor, indices...);
  return tensor.dtype == DType::i32 ? static_cast<const int32_t*>(tensor.data)[offset]
                                    : static_cast<const int64_t*>(tensor.data)[offset];
}

}  // namespace lastbit::detail
