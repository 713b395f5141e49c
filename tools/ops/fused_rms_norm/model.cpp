#include "ops/fused_rms_norm/common.hpp"

#include "ops/row_model.hpp"

namespace lastbit::cases {

Model fused_rms_norm_model(const Subject& subject) {
  namespace norm = detail::fused_norm;
  const auto& args = subject.call.at<FusedRmsNormArgs>();
  const Array& x = subject.input("x");
  const auto summed = [&](Arithmetic& a, int64_t i) {
    const Array* const residual = subject.find("residual");
    return residual == nullptr ? a.load(x, i) : a.add(a.load(x, i), a.load(*residual, i));
  };
  if (subject.output == "summed") return pointwise(subject, x.dtype(), Math::automatic, summed);
  const int64_t width = norm::group_width(args);
  const auto run = [=, &subject, &args, &x](Arithmetic& a, int64_t unit, const Emit& emit) {
    const auto gate = [&](int64_t i) {
      return a.activate(args.gate_function, a.load(subject.input("gate"), i));
    };
    Numbers line;
    Numbers squares;
    for (int64_t i = unit * width; i < (unit + 1) * width; ++i) {
      double value = summed(a, i);
      if (args.residual.present()) value = a.round(args.residual.dtype, value, Site::input);
      line.push_back(norm::gates_before(args) ? a.mul(value, gate(i)) : value);
      squares.push_back(a.mul(line.back(), line.back()));
    }
    const double mean =
        a.mul_add(sum_of_row(a, squares, norm::kSumOrder),
                  a.div(1, a.constant(static_cast<double>(width))), a.constant(args.eps));
    const double scale = a.apply(Function::rsqrt_approx, mean);
    int64_t i = unit * width;
    for (double y : line) {
      y = a.mul(y, scale);
      y = args.round_before_weight ? a.round(x.dtype(), y)
                                   : a.round_if(Fault::rounded_before_weight, y);
      if (args.weight.present()) {
        const double weight = a.parameter(subject.input("weight"), i % x.view.width());
        y = a.mul(y, args.one_plus_weight ? a.add(1, weight) : weight);
      }
      const bool is_last = !norm::gates_after(args) && subject.actual.dtype() == x.dtype();
      if (norm::rounds_after_weight(args) && !is_last) y = a.round(x.dtype(), y);
      emit(i, norm::gates_after(args) ? a.mul(y, gate(i)) : y);
      ++i;
    }
  };
  return {x.dtype(), detail::math_of(args), x.size() / width, [=](int64_t i) { return i / width; },
          run};
}

}  // namespace lastbit::cases
