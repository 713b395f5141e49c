#include "diagnosis/model.hpp"

namespace lastbit::cases {

Model cast_model(const Subject& subject) {
  const Array& x = subject.input("x");
  const bool saturate = subject.call.at<CastArgs>().saturate;
  const DType to = subject.actual.dtype();
  return pointwise(subject, x.dtype(), Math::automatic, [=, &x](Arithmetic& a, int64_t i) {
    return saturate ? saturated(to, a.load(x, i)) : a.load(x, i);
  });
}

}  // namespace lastbit::cases
