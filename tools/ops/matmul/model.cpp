#include "diagnosis/model.hpp"

#include <algorithm>
#include <vector>

#include "math/tensor_core.hpp"
#include "ops/matmul/common.hpp"

namespace lastbit::cases {
namespace {

namespace tensor_core = detail::tensor_core;

double tensor_core_dot(DType dtype, const std::vector<float>& a, const std::vector<float>& b,
                       float sum) {
  const auto pairs = static_cast<size_t>(tensor_core::pairs_of(dtype));
  for (size_t first = 0; first < a.size(); first += pairs) {
    const auto count = static_cast<int>(std::min(pairs, a.size() - first));
    sum = tensor_core::step(dtype, &a[first], &b[first], count, sum);
  }
  return sum;
}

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
        std::vector<float> xs;
        std::vector<float> ys;
        for (int64_t k = 0; k < depth; ++k) {
          xs.push_back(static_cast<float>(a.load(left, row * depth + k)));
          ys.push_back(static_cast<float>(a.load(right, corner + k * columns + i % columns)));
        }
        const bool biased = bias != nullptr && !a.has(Fault::dropped_bias);
        const double offset = biased ? a.parameter(*bias, i % columns) : 0;
        const bool bias_first = biased && a.has(Fault::bias_first);
        double sum = start != nullptr ? a.load(*start, i) : 0;
        if (bias_first) sum = a.add(sum, offset);
        if (on_tensor_core && !a.is_float64() && !a.has(Fault::sequential_sum)) {
          sum = tensor_core_dot(left.dtype(), xs, ys, static_cast<float>(sum));
        } else {
          for (size_t k = 0; k < xs.size(); ++k) sum = a.accumulate(xs[k], ys[k], sum);
        }
        if (!biased || bias_first) return sum;
        return a.add(a.round_if(Fault::rounded_before_bias, sum), offset);
      });
}

}  // namespace lastbit::cases
