#include "diagnosis/model.hpp"

namespace lastbit::cases {

Model gdn_gating_model(const Subject& subject) {
  const auto& args = subject.call.at<GdnGatingArgs>();
  const Math math = detail::math_of(args);
  if (subject.output == "beta_out") {
    const Array& b = subject.input("b");
    return pointwise(subject, b.dtype(), math,
                     [&](Arithmetic& a, int64_t i) { return a.sigmoid(a.load(b, i)); });
  }
  const Array& input = subject.input("a");
  const Array& bias = subject.input("dt_bias");
  const Array& log_rate = subject.input("A_log");
  return pointwise(subject, input.dtype(), math, [&](Arithmetic& a, int64_t i) {
    const int64_t head = i % input.view.width();
    const double x = a.round_if(Fault::rounded_before_activation,
                                a.add(a.load(input, i), a.parameter(bias, head)));
    const double z = a.mul(a.constant(args.beta), x);
    double soft = x;
    if (z <= a.constant(args.threshold)) {
      soft = a.mul(a.constant(1 / args.beta), a.apply(Function::log_precise, a.add(1, a.exp(z))));
    }
    return a.mul(a.add(0, -a.exp(a.parameter(log_rate, head))), soft);
  });
}

}  // namespace lastbit::cases
