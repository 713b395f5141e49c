#pragma once

// Reading and writing one element of a tensor whose dtype is known at run time.

#include <cstddef>
#include <cstdint>

#include "dtype_dispatch.hpp"
#include "lastbit/convert.hpp"

namespace lastbit::detail {

/// Between float32 and f16 or bf16, and no other dtype. A GPU's instructions give the same bits.
LASTBIT_HOST_DEVICE float from_16_bits(DType dtype, uint16_t bits) {
#ifdef __CUDA_ARCH__
  float half;
  asm("cvt.f32.f16 %0, %1;" : "=f"(half) : "h"(bits));
  return dtype == DType::bf16 ? from_bits(uint32_t{bits} << 16) : half;
#else
  return dtype == DType::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
#endif
}

LASTBIT_HOST_DEVICE uint16_t to_16_bits(DType dtype, float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t brain;  // The conversions of pairs are the faster ones.
  uint32_t half;
  asm("cvt.rn.bf16x2.f32 %0, 0f00000000, %1;" : "=r"(brain) : "f"(value));
  asm("cvt.rn.f16x2.f32 %0, 0f00000000, %1;" : "=r"(half) : "f"(value));
  return static_cast<uint16_t>(dtype == DType::bf16 ? brain : half);
#elif defined(__CUDA_ARCH__)
  uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return dtype == DType::bf16 ? float_to_bf16(value) : half;
#else
  return dtype == DType::bf16 ? float_to_bf16(value) : float_to_f16(value);
#endif
}

/// Rounds to the dtype and widens again.
LASTBIT_HOST_DEVICE float round_to(DType dtype, float value) {
  switch (dtype) {
    case DType::f32:
      return value;
    case DType::f16:
    case DType::bf16:
      if (dtype == DType::bf16) return from_16_bits(DType::bf16, to_16_bits(DType::bf16, value));
      return from_16_bits(DType::f16, to_16_bits(DType::f16, value));
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refused_dtype();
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

template <DType kType>
LASTBIT_HOST_DEVICE Raw<kType>& raw_at(const Tensor& tensor, int64_t offset) {
  return static_cast<Raw<kType>*>(tensor.data)[offset];
}

LASTBIT_HOST_DEVICE float load(const Tensor& tensor, int64_t offset) {
  switch (tensor.dtype) {
    case DType::f32:
      return raw_at<DType::f32>(tensor, offset);
    case DType::f16:
    case DType::bf16:
      return from_16_bits(tensor.dtype, raw_at<DType::f16>(tensor, offset));
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refused_dtype();
}

LASTBIT_HOST_DEVICE void store(const Tensor& tensor, int64_t offset, float value) {
  switch (tensor.dtype) {
    case DType::f32:
      raw_at<DType::f32>(tensor, offset) = is_nan(value) ? not_a_number() : value;
      return;
    case DType::f16:
    case DType::bf16:
      raw_at<DType::f16>(tensor, offset) = to_16_bits(tensor.dtype, value);
      return;
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refused_dtype();
}

/// Moves an element's bits between tensors of one dtype.
LASTBIT_HOST_DEVICE void move_bits(const Tensor& from, int64_t from_offset, const Tensor& to,
                                   int64_t to_offset) {
  switch (to.dtype) {
    case DType::f32:
      raw_at<DType::f32>(to, to_offset) = raw_at<DType::f32>(from, from_offset);
      return;
    case DType::f16:
    case DType::bf16:
      raw_at<DType::f16>(to, to_offset) = raw_at<DType::f16>(from, from_offset);
      return;
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refused_dtype();
}

/// `load` and `store` by indices.
template <class... Index>
LASTBIT_HOST_DEVICE float get(const Tensor& tensor, Index... indices) {
  return load(tensor, offset_of(tensor, indices...));
}
template <class... Index>
LASTBIT_HOST_DEVICE void put(float value, const Tensor& tensor, Index... indices) {
  store(tensor, offset_of(tensor, indices...), value);
}

/// One row of a tensor, counted as in `row_offset`.
class RowOf {
 public:
  LASTBIT_HOST_DEVICE RowOf(const Tensor& tensor, int64_t row)
      : tensor_(tensor), offset_(row_offset(tensor, row)) {}

  LASTBIT_HOST_DEVICE float operator()(int64_t i) const {
    return load(tensor_, offset_ + i * tensor_.step());
  }
  LASTBIT_HOST_DEVICE void set(int64_t i, float value) const {
    store(tensor_, offset_ + i * tensor_.step(), value);
  }

 private:
  const Tensor& tensor_;
  int64_t offset_;
};

template <class... Index>
LASTBIT_HOST_DEVICE int64_t get_index(const Tensor& tensor, Index... indices) {
  const int64_t offset = offset_of(tensor, indices...);
  static_assert(kIndexDTypes == DTypeSet{DType::i32, DType::i64});
  return tensor.dtype == DType::i32 ? static_cast<const int32_t*>(tensor.data)[offset]
                                    : static_cast<const int64_t*>(tensor.data)[offset];
}

}  // namespace lastbit::detail
