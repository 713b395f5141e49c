#include "diagnosis/model.hpp"

namespace lastbit::cases {

Model swiglu_model(const Subject& subject) {
  const Array* const x = subject.find("x");
  const Array& gate = x != nullptr ? *x : subject.input("gate");
  const Array& value = x != nullptr ? *x : subject.input("value");
  const int64_t half = x != nullptr ? x->view.width() / 2 : 0;
  const int64_t width = subject.actual.view.width();  // Both halves, if it overwrote x.
  const Math math = math_of<SwigluArgs>(subject);
  return pointwise(subject, gate.dtype(), math, [=, &gate, &value](Arithmetic& a, int64_t i) {
    if (x != nullptr && i % width >= half) return x->value(i);
    const int64_t at = i / width * gate.view.width() + i % width;
    return a.mul(a.round(gate.dtype(), a.silu(a.load(gate, at))), a.load(value, at + half));
  });
}

}  // namespace lastbit::cases
