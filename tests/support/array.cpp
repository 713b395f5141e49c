#include "support/array.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "cases/encoding.hpp"
#include "lastbit/convert.hpp"
#include "lastbit/names.hpp"
#include "math/fp8.hpp"

namespace lastbit::test {
namespace {

static_assert(std::endian::native == std::endian::little);

uint64_t read(DType dtype, const std::byte* address) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, static_cast<size_t>(size_of(dtype)));
  return bits;
}

void write(DType dtype, std::byte* address, uint64_t bits) {
  std::memcpy(address, &bits, static_cast<size_t>(size_of(dtype)));
}

/// A NaN keeps its sign and part of its payload, unlike in the library's conversions.
uint64_t encode_float(DType dtype, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  switch (dtype) {
    case DType::f32:
      return bits;
    case DType::f16:
    case DType::bf16:
      if (__builtin_isnan(value) != 0) return ((bits >> 16) & 0x8041) | 0x7F82;
      return dtype == DType::f16 ? float_to_f16(value) : float_to_bf16(value);
    case DType::e4m3:
    case DType::e5m2:
      return detail::to_fp8(dtype, value, /*saturate=*/std::isfinite(value));
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
      break;
  }
  throw std::invalid_argument("expected a float dtype");
}

uint64_t encode(DType dtype, double value) {
  if (!is_float(dtype)) return static_cast<uint64_t>(static_cast<int64_t>(value));
  return encode_float(dtype, static_cast<float>(value));
}

std::byte* address_of(const Tensor& tensor, int64_t flat) {
  if (flat < 0 || flat >= tensor.size()) throw std::out_of_range("a flat index is out of range");
  int64_t offset = 0;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    offset += flat % tensor.shape[axis] * tensor.strides[axis];
    flat /= tensor.shape[axis];
  }
  return static_cast<std::byte*>(tensor.data) + offset * size_of(tensor.dtype);
}

template <class Next>
Array filled(DType dtype, const Dims& shape, const Next& next_bits) {
  Array array = blank(dtype, shape);
  for_each_element(array, [&](std::byte* address) { write(dtype, address, next_bits()); });
  return array;
}

}  // namespace

Array blank(DType dtype, const Dims& shape) {
  Array array{Tensor::contiguous(nullptr, dtype, shape), nullptr};
  const auto bytes = static_cast<size_t>(array.size() * size_of(dtype));
  array.memory = std::make_shared<GuardedMemory>(bytes);
  array.data = array.memory->end() - bytes;
  return array;
}

Array full(DType dtype, const Dims& shape, double value) {
  return filled(dtype, shape, [bits = encode(dtype, value)] { return bits; });
}

Array array_of(DType dtype, const Dims& shape, const std::vector<double>& values) {
  size_t next = 0;
  Array array = filled(dtype, shape, [&] { return encode(dtype, values.at(next++)); });
  if (next != values.size()) throw std::length_error("more values than the shape holds");
  return array;
}

Array array_of_bits(DType dtype, const Dims& shape, const std::vector<uint64_t>& bits) {
  size_t next = 0;
  Array array = filled(dtype, shape, [&] { return bits.at(next++); });
  if (next != bits.size()) throw std::length_error("more values than the shape holds");
  return array;
}

Array indices_of(const std::vector<int64_t>& values, DType dtype) {
  size_t next = 0;
  return filled(dtype, {std::ssize(values)}, [&] { return static_cast<uint64_t>(values[next++]); });
}

Array normal(Random& random, DType dtype, const Dims& shape, float deviation,
             double special_share) {
  return filled(dtype, shape, [&] {
    const bool special = special_share > 0 && random.chance(special_share);
    return encode_float(dtype, special ? random.special() : random.normal() * deviation);
  });
}

Array uniform(Random& random, DType dtype, const Dims& shape, double low, double high) {
  return filled(dtype, shape, [&] { return encode(dtype, random.uniform(low, high)); });
}

Array copy_of(const Tensor& source) {
  if (!source.present()) return {};
  Array array = blank(source.dtype, source.dims());
  copy_bits(source, array);
  return array;
}

double value_at(const Tensor& tensor, int64_t flat) {
  return cases::value_of(tensor.dtype, bits_at(tensor, flat));
}

double value_at(const Tensor& tensor, std::initializer_list<int64_t> index) {
  if (std::ssize(index) != tensor.rank) throw std::out_of_range("an index has the wrong rank");
  int64_t flat = 0;
  const int64_t* length = tensor.shape;
  for (const int64_t position : index) flat = flat * *length++ + position;
  return value_at(tensor, flat);
}

uint64_t bits_at(const Tensor& tensor, int64_t flat) {
  return read(tensor.dtype, address_of(tensor, flat));
}

void set_value(const Tensor& tensor, int64_t flat, double value) {
  set_bits(tensor, flat, encode(tensor.dtype, value));
}

void set_bits(const Tensor& tensor, int64_t flat, uint64_t bits) {
  write(tensor.dtype, address_of(tensor, flat), bits);
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values;
  for (const uint64_t bits : bits_of(tensor)) values.push_back(cases::value_of(tensor.dtype, bits));
  return values;
}

std::vector<uint64_t> bits_of(const Tensor& tensor) {
  std::vector<uint64_t> bits(static_cast<size_t>(tensor.size()));
  uint64_t* next = bits.data();
  for_each_element(tensor,
                   [&](const std::byte* address) { *next++ = read(tensor.dtype, address); });
  return bits;
}

void copy_bits(const Tensor& from, const Tensor& to) {
  if (from.dtype != to.dtype || from.size() != to.size()) {
    throw std::invalid_argument("cannot copy " + to_string(from) + " to " + to_string(to));
  }
  if (from.size() > 0 && from.is_contiguous() && to.is_contiguous()) {
    std::memmove(to.data, from.data, static_cast<size_t>(from.size() * size_of(from.dtype)));
    return;
  }
  const std::vector<uint64_t> bits = bits_of(from);
  const uint64_t* next = bits.data();
  for_each_element(to, [&](std::byte* address) { write(to.dtype, address, *next++); });
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int axis = 0; axis < dims.rank && axis < kMaxRank; ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(dims.values[axis]);
  }
  return text + "]";
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.present()) return "absent";
  std::string text = name_of(tensor.dtype) + to_string(tensor.dims());
  if (!tensor.is_contiguous()) text += " strides " + to_string(Dims(tensor.strides, tensor.rank));
  return text;
}

}  // namespace lastbit::test
