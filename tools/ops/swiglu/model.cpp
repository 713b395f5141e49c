#include <algorithm>

#include "diagnosis/model.hpp"
#include "ops/swiglu/common.hpp"

namespace lastbit::cases {

Model swiglu_model(const Subject& subject) {
  const Array* const x = subject.find("x");
  const Array& gate = x != nullptr ? *x : subject.input("gate");
  const Array& value = x != nullptr ? *x : subject.input("value");
  const int64_t half = x != nullptr ? x->view.width() / 2 : 0;
  const int64_t width = subject.actual.view.width();  // Both halves, if it overwrote x.
  const auto& args = subject.call.at<SwigluArgs>();
  const Math math = detail::math_of(args);
  const double limit = detail::limit_of(args, gate.dtype());
  return pointwise(
      subject, gate.dtype(), math, [=, &args, &gate, &value](Arithmetic& a, int64_t i) {
        if (x != nullptr && i % width >= half) return x->value(i);
        const int64_t at = i / width * gate.view.width() + i % width;
        const double activated = a.activate(args.gate_function, std::min(a.load(gate, at), limit));
        return a.mul(args.single_rounding ? activated : a.round(gate.dtype(), activated),
                     std::clamp(a.load(value, at + half), -limit, limit));
      });
}

}  // namespace lastbit::cases
