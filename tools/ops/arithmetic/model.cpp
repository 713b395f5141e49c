#include "diagnosis/model.hpp"

namespace lastbit::cases {

Model fma_model(const Subject& subject) {
  const Array& x = subject.input("a");
  const Array& factor = subject.input("b");
  const Array& addend = subject.input("c");
  return pointwise(subject, x.dtype(), Math::automatic, [&](Arithmetic& a, int64_t i) {
    return a.fma(a.load(x, i), a.load(factor, i), a.load(addend, i));
  });
}

Model power_model(const Subject& subject) {
  const Array& base = subject.input("base");
  const Array& exponent = subject.input("exponent");
  return pointwise(subject, base.dtype(), Math::cuda_precise, [&](Arithmetic& a, int64_t i) {
    return a.pow(a.load(base, i), a.load(exponent, i));
  });
}

}  // namespace lastbit::cases
