#include "cases/array.hpp"

#include <algorithm>

#include "cases/limits.hpp"
#include "element.hpp"

namespace lastbit::cases {

std::string python_names() {
  std::string text;
  for (const DType dtype : kAllDTypes)
    text += concat(kAllDTypes.separator(dtype), info_of(dtype).python);
  return text;
}

int64_t checked_size(const Dims& shape) {
  if (shape.rank < 0 || shape.rank > kMaxRank) {
    fail("expected at most ", kMaxRank, " axes, got ", shape.rank);
  }
  int64_t product = 1;
  bool empty = false;
  for (int axis = 0; axis < shape.rank; ++axis) {
    const int64_t length = shape.values[axis];
    if (length < 0) fail("expected no negative length, got the shape ", shape);
    if (length > kMaxElements / product) fail("the shape ", shape, " is past the limit of 2^40");
    product *= std::max<int64_t>(length, 1);
    empty = empty || length == 0;
  }
  return empty ? 0 : product;
}

void require_size(size_t bytes, DType dtype, const Dims& shape) {
  const auto needed = static_cast<uint64_t>(checked_bytes(dtype, shape));
  if (bytes == needed) return;
  fail("expected ", needed, " bytes of data for ", dtype, " ", shape, ", got ", bytes,
       bytes < needed ? " (truncated)" : "");
}

Dims unravel(const Dims& shape, int64_t position) {
  Dims index = shape;
  for (int axis = shape.rank - 1; axis >= 0; --axis) {
    index.values[axis] = position % shape.values[axis];
    position /= shape.values[axis];
  }
  return index;
}

bool same_shape(const Tensor& first, const Tensor& second) {
  return first.rank == second.rank &&
         std::equal(first.shape, first.shape + std::max(first.rank, 0), second.shape);
}

Array Array::allocate(DType dtype, const Dims& shape) {
  const int64_t size = checked_bytes(dtype, shape);
  if (size > PTRDIFF_MAX) fail("out of memory: cannot address ", size, " bytes");
  return over(Bytes::allocate(static_cast<size_t>(size)), dtype, shape);
}

Array Array::over(const Bytes& bytes, DType dtype, const Dims& shape) {
  require_size(bytes.size(), dtype, shape);
  const auto address = reinterpret_cast<uintptr_t>(bytes.view.data());
  const bool aligned = address != 0 && address % static_cast<size_t>(size_of(dtype)) == 0;
  const Bytes usable = aligned ? bytes : bytes.copy();
  return {Tensor::contiguous(usable.view.data(), dtype, shape), usable};
}

Array Array::gather(const Tensor& source) {
  Array result = allocate(source.dtype, source.dims());
  if (result.size() == 0) return result;
  const int64_t width = size_of(source.dtype);
  char* to = result.bytes.writable();
  for (int64_t row = 0; row < source.rows(); ++row) {
    const int64_t offset = detail::row_offset(source, row);
    for (int64_t i = 0; i < source.width(); ++i, to += width) {
      const char* from =
          static_cast<const char*>(source.data) + (offset + i * source.step()) * width;
      std::copy_n(from, width, to);
    }
  }
  return result;
}

Array Array::borrow(const Tensor& source) {
  const int64_t size = checked_bytes(source.dtype, source.dims());
  if (!source.is_contiguous()) return gather(source);
  return over({{static_cast<const char*>(source.data), static_cast<size_t>(size)}}, source.dtype,
              source.dims());
}

}  // namespace lastbit::cases
