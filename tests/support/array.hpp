#pragma once

// Tensors that own their memory, and access to any tensor's elements. A flat index counts in
// row-major order, whatever the strides.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lastbit/tensor.hpp"
#include "support/memory.hpp"
#include "support/random.hpp"

namespace lastbit::test {

/// Passes as a Tensor. Copies share the memory. It ends or begins at a guard page.
struct Array : Tensor {
  std::shared_ptr<GuardedMemory> memory;
};

/// Holds canaries, so that an element that was not written shows.
Array blank(DType dtype, const Dims& shape);
Array full(DType dtype, const Dims& shape, double value);
/// Rounds the values to the dtype, which need not be a float.
Array array_of(DType dtype, const Dims& shape, const std::vector<double>& values);
Array array_of_bits(DType dtype, const Dims& shape, const std::vector<uint64_t>& bits);
Array indices_of(const std::vector<int64_t>& values, DType dtype = DType::i32);
/// `special_share` of the elements are Random::special.
Array normal(Random& random, DType dtype, const Dims& shape, float deviation = 1,
             double special_share = 0);
Array uniform(Random& random, DType dtype, const Dims& shape, double low, double high);
/// Dense, with the same bits. An absent tensor stays absent.
Array copy_of(const Tensor& source);

double value_at(const Tensor& tensor, int64_t flat);
double value_at(const Tensor& tensor, std::initializer_list<int64_t> index);
uint64_t bits_at(const Tensor& tensor, int64_t flat);
void set_value(const Tensor& tensor, int64_t flat, double value);
void set_bits(const Tensor& tensor, int64_t flat, uint64_t bits);
std::vector<double> values_of(const Tensor& tensor);
std::vector<uint64_t> bits_of(const Tensor& tensor);
/// Both have the same number of elements and the same dtype.
void copy_bits(const Tensor& from, const Tensor& to);

/// "[2, 3]" and "bf16[2, 3] strides [3, 1]".
std::string to_string(const Dims& dims);
std::string to_string(const Tensor& tensor);

/// Calls visit(address) for each element in row-major order.
template <class Visit>
void for_each_element(const Tensor& tensor, const Visit& visit) {
  if (tensor.size() == 0) return;
  const int64_t element = size_of(tensor.dtype);
  const int64_t width = tensor.width();
  const int64_t step = tensor.step() * element;
  int64_t index[kMaxRank] = {};
  for (int64_t rows = tensor.rows(); rows > 0; --rows) {
    auto* row = static_cast<std::byte*>(tensor.data);
    for (int axis = 0; axis + 1 < tensor.rank; ++axis) {
      row += index[axis] * tensor.strides[axis] * element;
    }
    for (int64_t i = 0; i < width; ++i) visit(row + i * step);
    for (int axis = tensor.rank - 2; axis >= 0 && ++index[axis] == tensor.shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

}  // namespace lastbit::test
