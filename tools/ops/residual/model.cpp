#include "diagnosis/model.hpp"

namespace lastbit::cases {

Model residual_model(const Subject& subject) {
  const Array& branch = subject.input("branch");
  const Array& scale = subject.input("scale");
  const Array& residual = subject.input("residual");
  return pointwise(subject, branch.dtype(), Math::automatic, [&](Arithmetic& a, int64_t i) {
    const bool is_narrowed =
        residual.dtype() != branch.dtype() && a.has(Fault::rounded_before_residual);
    return a.mul_add(a.load(branch, i), a.parameter(scale, i % scale.view.width()),
                     a.load(residual, i), is_narrowed ? branch.dtype() : residual.dtype());
  });
}

}  // namespace lastbit::cases
