#include "nodes/formulas.hpp"

#include <bit>

#include "lastbit/arithmetic.hpp"
#include "lastbit/elementwise.hpp"

namespace lastbit::ggml {
namespace {

Tensor repeated(Tensor view, const Tensor& result) {
  while (view.rank >= 0 && view.rank < result.rank) view = view.unsqueeze(0);
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] != 1) continue;
    view.shape[axis] = result.shape[axis];
    view.strides[axis] = 0;
  }
  return view;
}

}  // namespace

Tensor split(const Tensor& tensor, int axis, int64_t inner) {
  Tensor result = tensor.unsqueeze(axis, tensor.shape[axis] / inner);
  result.strides[axis] = inner * tensor.strides[axis];
  result.shape[axis + 1] = inner;
  return result;
}

Tensor Operand::like(const Tensor& result, Plan& plan) const {
  const auto number = [&](int64_t /*index*/) { return number_; };
  return repeated(tensor_.present() ? tensor_ : constants(plan, 1, number), result);
}

Tensor combine(Plan& plan, BinaryFunction function, const Operand& a, const Operand& b,
               const Tensor& y) {
  plan.call(binary,
            {.a = a.like(y, plan), .b = b.like(y, plan), .y = y, .binary_function = function});
  return y;
}

Tensor multiply_add(Plan& plan, const Operand& a, const Operand& b, const Operand& c,
                    const Tensor& y) {
  plan.call(fma, {.a = a.like(y, plan), .b = b.like(y, plan), .c = c.like(y, plan), .y = y});
  return y;
}

Tensor apply(Plan& plan, Function function, const Operand& x, const Tensor& y) {
  plan.call(elementwise, {.x = x.like(y, plan), .y = y, .function = function});
  return y;
}

Tensor limit(Plan& plan, const Tensor& x, float lowest, float highest, const Tensor& y) {
  combine(plan, BinaryFunction::minimum, x, highest, y);
  return combine(plan, BinaryFunction::maximum, y, lowest, y);
}

Tensor constants(Plan& plan, int64_t count, const std::function<float(int64_t)>& value) {
  const Tensor row = plan.lasting(DType::f32, {count});
  for (int64_t i = 0; row.data != nullptr && i < count; ++i) {
    static_cast<float*>(row.data)[i] = value(i);
  }
  return row;
}

float raised(float base, float exponent) {
  float result = 0;
  const auto scalar = [](const float& x) { return Tensor::contiguous(&x, DType::f32, {1}); };
  require(power({scalar(base), scalar(exponent), scalar(result)}, {.threads = 1}));
  return result;
}

Tensor alibi_slopes(int64_t heads, float max_bias, Plan& plan) {
  const auto first = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
  return constants(plan, heads, [&](int64_t head) {
    // The heads beyond a power of two get the slopes that lie between those of the first.
    const int64_t half_steps = head < first ? 2 * (head + 1) : 2 * (head - first) + 1;
    return raised(2, -max_bias * static_cast<float>(half_steps) / static_cast<float>(2 * first));
  });
}

// NOLINTNEXTLINE(misc-no-recursion): once for each axis.
void for_each_tiling(const Tensor& x, const Tensor& tile, const Tensor& y,
                     const std::function<void(const Tensor&, const Tensor&, const Tensor&)>& body) {
  for (int axis = y.rank - 1; axis >= 0; --axis) {
    const int64_t length = tile.shape[axis];
    if (length == 1 || length == y.shape[axis]) continue;
    if (y.rank < kMaxRank) {
      return for_each_tiling(split(x, axis, length), tile.unsqueeze(axis), split(y, axis, length),
                             body);
    }
    for (int64_t first = 0; first < y.shape[axis]; first += length) {
      for_each_tiling(x.slice(axis, first, first + length), tile,
                      y.slice(axis, first, first + length), body);
    }
    return;
  }
  body(x, repeated(tile, y), y);
}

}  // namespace lastbit::ggml
