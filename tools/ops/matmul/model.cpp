#include "diagnosis/model.hpp"

#include <algorithm>
#include <vector>

#include "math/tensor_core.hpp"
#include "ops/matmul/common.hpp"

namespace lastbit::cases {
namespace {

/// The factors of one value of the product.
struct Terms {
  DType dtype;
  bool on_tensor_core;
  std::vector<double> left{};
  std::vector<double> right{};

  double add_part(Arithmetic& a, size_t begin, size_t end, double sum) const {
    if (!on_tensor_core || a.is_float64() || a.has(Fault::sequential_sum)) {
      for (size_t k = begin; k < end; ++k) sum = a.accumulate(left[k], right[k], sum);
      return sum;
    }
    const detail::TensorCore core = detail::tensor_core_of(dtype);
    const auto pairs = static_cast<size_t>(core.terms);
    for (size_t first = begin; first < end; first += pairs) {
      const size_t count = std::min(pairs, end - first);
      const std::vector<float> xs(&left[first], &left[first] + count);
      const std::vector<float> ys(&right[first], &right[first] + count);
      sum = detail::tensor_core::step(core, xs.data(), ys.data(), static_cast<int>(count),
                                      static_cast<float>(sum));
    }
    return sum;
  }

  double add_to(Arithmetic& a, double start) const {
    const size_t depth = left.size();
    if (const auto sum = a.reordered(std::ssize(left), left.data(), right.data())) {
      return a.add(start, *sum);
    }
    size_t parts = 1;
    if (a.has(Fault::split_k_2)) parts = 2;
    if (a.has(Fault::split_k_4)) parts = 4;
    if (a.has(Fault::split_k_8)) parts = 8;
    const size_t length = (depth + parts - 1) / parts;
    double sum = add_part(a, 0, length, start);
    for (size_t first = length; first < depth; first += length) {
      sum = a.join(sum, add_part(a, first, std::min(first + length, depth), 0));
    }
    return sum;
  }
};

}  // namespace

Model matmul_model(const Subject& subject) {
  const auto& args = subject.call.at<MatmulArgs>();
  const Array& left = subject.input("a");
  const Array& right = subject.input("b");
  const Array* const bias = subject.find("bias");
  const Array* const start = subject.find("accumulator");
  const int64_t rows = left.view.shape[left.view.rank - 2];
  const int64_t depth = left.view.width();
  const int64_t columns = right.view.width();
  const bool on_tensor_core = detail::product::uses_tensor_core(args);
  return pointwise(
      subject, left.dtype(), Math::automatic, [=, &left, &right](Arithmetic& a, int64_t i) {
        const int64_t row = i / columns;
        const int64_t corner = right.view.rank == 2 ? 0 : row / rows * depth * columns;
        Terms terms{left.dtype(), on_tensor_core};
        for (int64_t k = 0; k < depth; ++k) {
          terms.left.push_back(a.factor(terms.dtype, a.load(left, row * depth + k)));
          terms.right.push_back(
              a.factor(terms.dtype, a.load(right, corner + k * columns + i % columns)));
        }
        const bool biased = bias != nullptr && !a.has(Fault::dropped_bias);
        const double offset = biased ? a.parameter(*bias, i % columns) : 0;
        const bool bias_first = biased && a.has(Fault::bias_first);
        double sum = start != nullptr ? a.load(*start, i) : 0;
        if (bias_first) sum = a.add(sum, offset);
        sum = terms.add_to(a, sum);
        if (!biased || bias_first) return sum;
        return a.add(a.round_if(Fault::rounded_before_bias, sum), offset);
      });
}

}  // namespace lastbit::cases
