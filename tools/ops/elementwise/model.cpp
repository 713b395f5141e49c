#include "diagnosis/model.hpp"
#include "lastbit/names.hpp"

namespace lastbit::cases {

Model elementwise_model(const Subject& subject) {
  const Function function = subject.call.at<ElementwiseArgs>().function;
  const std::string_view name = name_of(function);
  Math math = name.ends_with("_fast") ? Math::cuda_fast : Math::cuda_precise;
  if (name.ends_with("_portable")) math = Math::portable;
  const Array& x = subject.input("x");
  const Array* const divisor = subject.find("divisor");
  return pointwise(subject, x.dtype(), math, [=, &x](Arithmetic& a, int64_t i) {
    const double value = a.load(x, i);
    if (name.starts_with("exp_")) return a.exp(value);
    if (name.starts_with("sigmoid_")) return a.sigmoid(value);
    if (name.starts_with("silu_")) return a.silu(value);
    return a.apply(function, value, divisor != nullptr ? a.load(*divisor, i) : 1);
  });
}

}  // namespace lastbit::cases
