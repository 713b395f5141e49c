#include "diagnosis/rearranged.hpp"

#include <cmath>
#include <utility>

#include "element.hpp"

namespace lastbit::cases {
namespace {

Array with_formula(Array array, const Dims& shape, Array::Formula formula) {
  array.view = Tensor::contiguous(array.view.data, array.dtype(), shape);
  array.formula = std::make_shared<const Array::Formula>(std::move(formula));
  return array;
}

}  // namespace

Array reindexed(const Array& array, int axis, int64_t length,
                const std::function<int64_t(int64_t)>& from) {
  Dims shape = array.view.dims();
  const int64_t old_length = std::exchange(shape.values[axis], length);
  const int64_t inner = array.view.strides[axis];
  return with_formula(array, shape, [=](int64_t position) {
    const int64_t line = position / inner;
    return array.bits((line / length * old_length + from(line % length)) * inner +
                      position % inner);
  });
}

Array shifted(const Array& array, int axis, int64_t step, Edge edge) {
  const int64_t length = array.view.shape[axis];
  const int64_t inner = array.view.strides[axis];
  const int64_t size = array.size();
  const uint64_t outside = bits_of(array.dtype(), edge == Edge::zero ? 0 : NAN);
  return with_formula(array, array.view.dims(), [=](int64_t position) {
    const int64_t index = position / inner % length + step;
    const int64_t moved = position + step * inner;
    if (index >= 0 && index < length) return array.bits(moved);
    if (edge == Edge::wrapped) return array.bits(moved - step * length * inner);
    if (edge == Edge::repeated) return array.bits(position);
    return edge == Edge::adjacent && moved >= 0 && moved < size ? array.bits(moved) : outside;
  });
}

Array transposed_in_memory(const Array& array, int first, int second, bool inverse) {
  const Dims own = array.view.dims();
  Dims swapped = own;
  std::swap(swapped.values[first], swapped.values[second]);
  const Tensor walked =
      Tensor::contiguous(nullptr, array.dtype(), inverse ? own : swapped).transpose(first, second);
  return with_formula(array, own, [=](int64_t position) {
    return array.bits(detail::row_offset(walked, position / walked.width()) +
                      position % walked.width() * walked.step());
  });
}

Array with_values(const Array& array, const std::function<double(int64_t)>& value) {
  return with_formula(array, array.view.dims(), [value, dtype = array.dtype()](int64_t position) {
    return uint64_t{bits_of(dtype, static_cast<float>(value(position)))};
  });
}

Array materialised(const Array& array, const Deadline& deadline) {
  if (!array.formula) return array;
  Array copy = Array::allocate(array.dtype(), array.view.dims());
  for (int64_t i = 0, size = array.size(); i < size; ++i) {
    if (i % (1 << 16) == 0) deadline.check();
    copy.set_bits(i, array.bits(i));
  }
  return copy;
}

}  // namespace lastbit::cases
