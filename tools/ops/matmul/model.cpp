#include "diagnosis/model.hpp"

#include <algorithm>
#include <vector>

#include "math/tensor_core.hpp"
#include "ops/matmul/common.hpp"

namespace lastbit::cases {
namespace {

/// The factors of one value of the product.
struct Terms {
  const MatmulArgs& args;
  detail::product::Summation summation;
  std::vector<double> left{};
  std::vector<double> right{};
  std::vector<double> a_scales{};  // One for each block of terms, or for all.
  std::vector<double> b_scales{};

  /// Any kernel may lose what the case's own tensor core does.
  double add_part_in_float64(Arithmetic& a, size_t begin, size_t end, double start) const {
    Sum sum =
        a.sum_of(static_cast<int64_t>(end - begin), left.data() + begin, right.data() + begin);
    sum.add(start);
    if (!summation.on_tensor_core) return a.in_any_order(sum);
    const double total = a.in_any_order(sum, std::min(summation.core.kept_bits, 24));
    return args.a.dtype == DType::f32 ? a.blurred(total, 0x1p-10 * sum.size()) : total;
  }

  double add_part(Arithmetic& a, size_t begin, size_t end, double sum) const {
    if (a.is_float64()) return add_part_in_float64(a, begin, end, sum);
    if (!summation.on_tensor_core || a.has(Fault::sequential_sum)) {
      for (size_t k = begin; k < end; ++k) sum = a.accumulate(left[k], right[k], sum);
      return sum;
    }
    const auto factors = [](const std::vector<double>& all) {
      return [&all](int64_t k) { return static_cast<float>(all[static_cast<size_t>(k)]); };
    };
    return detail::tensor_core::chain(summation.core, factors(left), factors(right),
                                      static_cast<int64_t>(begin), static_cast<int64_t>(end),
                                      static_cast<float>(sum));
  }

  double add_promoted(Arithmetic& a, double sum) const {
    const auto part = static_cast<size_t>(summation.part);
    for (size_t first = 0, i = 0; first < left.size(); first += part, ++i) {
      const double added = add_part(a, first, std::min(first + part, left.size()), 0);
      if (args.scaling == Scaling::block) {
        sum = a.fma(added, a.mul(a_scales[i], b_scales[i]), sum);
      } else if (args.scaling == Scaling::strip) {
        sum = a.fma(a.mul(added, a_scales[i]), b_scales[i], sum);
      } else {
        sum = a.join(sum, added);
      }
    }
    return sum;
  }

  double scaled(Arithmetic& a, double sum) const {
    if (args.scaling == Scaling::tensor) return a.mul(sum, a.mul(a_scales[0], b_scales[0]));
    return args.scaling == Scaling::row ? a.mul(a.mul(sum, b_scales[0]), a_scales[0]) : sum;
  }

  double add_to(Arithmetic& a, double start) const {
    if (summation.part > 0) return add_promoted(a, start);
    const size_t depth = left.size();
    if (a.is_float64()) return add_part(a, 0, depth, start);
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
  const Array* const a_scale = subject.find("a_scale");
  const Array* const b_scale = subject.find("b_scale");
  const auto terms_of = [=, &args, &left, &right](Arithmetic& a, int64_t row, int64_t column) {
    const int64_t corner = right.view.rank == 2 ? 0 : row / rows * depth * columns;
    Terms terms{args, detail::product::summation_of(args)};
    terms.left.reserve(static_cast<size_t>(depth));
    terms.right.reserve(static_cast<size_t>(depth));
    for (int64_t k = 0; k < depth; ++k) {
      terms.left.push_back(a.factor(left.dtype(), a.load(left, row * depth + k)));
      terms.right.push_back(a.factor(left.dtype(), a.load(right, corner + k * columns + column)));
    }
    const int64_t blocks = a_scale != nullptr ? a_scale->view.width() : 0;
    for (int64_t i = 0; i < blocks; ++i) {
      const int64_t own_row = detail::product::scale_row(args.scaling, row % rows);
      const int64_t own_column = detail::product::scale_column(args.scaling, column);
      terms.a_scales.push_back(a.load(*a_scale, own_row * blocks + i));
      terms.b_scales.push_back(a.load(*b_scale, i * b_scale->view.width() + own_column));
    }
    return terms;
  };
  const DType result_dtype = subject.actual.dtype();
  // No kernel rounds to 8 bits on its way, so the variants that round take bf16 for those.
  const DType dtype = detail::is_fp8(left.dtype()) ? DType::bf16 : left.dtype();
  return pointwise_sums(subject, dtype, depth, [=](Arithmetic& a, int64_t i) {
    const Terms terms = terms_of(a, i / columns, i % columns);
    const bool biased = bias != nullptr && !a.has(Fault::dropped_bias);
    const double offset = biased ? carried_bias(a, *bias, i % columns, depth) : 0;
    const bool bias_first = biased && a.has(Fault::bias_first);
    double sum = start != nullptr ? a.load(*start, i) : 0;
    if (bias_first) sum = a.add(sum, offset);
    sum = terms.scaled(a, terms.add_to(a, sum));
    if (biased && !bias_first) sum = a.add(a.round_if(Fault::rounded_before_bias, sum), offset);
    return saturated(result_dtype, sum);
  });
}

}  // namespace lastbit::cases
