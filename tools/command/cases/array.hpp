#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "cases/bytes.hpp"
#include "cases/encoding.hpp"
#include "cases/text.hpp"
#include "lastbit/convert.hpp"
#include "lastbit/tensor.hpp"
#include "math/fp8.hpp"

namespace lastbit::cases {

/// Every dtype as NumPy and PyTorch name it, for a message.
std::string python_names();

/// The bits of `value` in a float dtype, rounded to nearest even, or of a byte.
inline uint32_t bits_of(DType dtype, float value) {
  switch (dtype) {
    case DType::f32:
      return std::bit_cast<uint32_t>(value);
    case DType::f16:
      return float_to_f16(value);
    case DType::bf16:
      return float_to_bf16(value);
    case DType::e4m3:
    case DType::e5m2:
      return detail::to_fp8(dtype, value, /*saturate=*/false);
    case DType::u8:
      return value >= 0 && value < 256 ? static_cast<uint32_t>(value) : 0;
    case DType::i32:
    case DType::i64:
    case DType::boolean:
      break;
  }
  fail("expected a float dtype, got ", dtype);
}

inline float smallest_normal(DType dtype) {
  return std::bit_cast<float>((127 + info_of(dtype).least_exponent()) << 23);
}

inline double ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// The number of elements. Refuses a negative length, too many axes and a size past the limit.
int64_t checked_size(const Dims& shape);
inline int64_t checked_bytes(DType dtype, const Dims& shape) {
  return checked_size(shape) * size_of(dtype);
}
/// Refuses any other number of bytes than a dense tensor has.
void require_size(size_t bytes, DType dtype, const Dims& shape);
/// The indices of the element at a row-major position.
Dims unravel(const Dims& shape, int64_t position);
bool same_shape(const Tensor& first, const Tensor& second);

/// A dense, row-major tensor on the host that keeps its memory alive. Copies share the memory,
/// which is read-only if it came from a file.
struct Array {
  using Formula = std::function<uint64_t(int64_t position)>;

  Tensor view;
  Bytes bytes;
  /// If set, it gives the elements in place of the memory, and only `bits` and `value` may be used.
  std::shared_ptr<const Formula> formula{};
  /// If set, the dtype only carries the bits, and the tensor is only for comparing.
  const Foreign* foreign = nullptr;

  static Array allocate(DType dtype, const Dims& shape);
  /// Over `bytes`, or over a copy if they are misaligned. Refuses a size that does not fit.
  static Array over(const Bytes& bytes, DType dtype, const Dims& shape);
  /// A dense copy of a view with any strides.
  static Array gather(const Tensor& source);
  /// The view's own memory if it is dense, which must then outlive the Array; else a copy.
  static Array borrow(const Tensor& source);

  Array copy() const { return over(bytes.copy(), dtype(), view.dims()); }
  DType dtype() const { return view.dtype; }
  Encoding encoding() const { return {dtype(), foreign}; }
  int64_t size() const { return view.size(); }

  uint64_t bits(int64_t position) const {
    if (formula) return (*formula)(position);
    const auto at = static_cast<size_t>(position);
    if (size_of(dtype()) == 2) return bytes.load<uint16_t>(2 * at);
    if (size_of(dtype()) == 4) return bytes.load<uint32_t>(4 * at);
    uint64_t bits = 0;
    const auto width = static_cast<size_t>(size_of(dtype()));
    std::memcpy(&bits, bytes.view.data() + width * at, width);
    return bits;
  }
  double value(int64_t position) const { return value_of(dtype(), bits(position)); }
  int64_t integer(int64_t position) const {
    if (size_of(dtype()) == 1) return static_cast<int64_t>(value(position));
    const int64_t unused = 64 - 8 * size_of(dtype());
    return static_cast<int64_t>(bits(position) << unused) >> unused;
  }
  void set_bits(int64_t position, uint64_t bits) const {
    const int64_t width = size_of(dtype());
    std::memcpy(bytes.writable() + position * width, &bits, static_cast<size_t>(width));
  }
};

using Arrays = std::map<std::string, Array>;

}  // namespace lastbit::cases
