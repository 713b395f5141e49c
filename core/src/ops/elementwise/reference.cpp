#include "lastbit/elementwise.hpp"

#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"
#include "float_mode.hpp"
#include "math/flavours.hpp"

namespace lastbit {

float evaluate(Function function, float x, float divisor) {
  const detail::FloatMode mode;
  // Volatile, so that the arithmetic cannot move out from under the mode.
  const volatile float operands[] = {x, divisor};
  const float result = detail::apply(function, operands[0], operands[1]);
  const volatile float stored = detail::is_nan(result) ? detail::not_a_number() : result;
  return stored;
}

}  // namespace lastbit

namespace lastbit::detail {

using Args = ElementwiseArgs;

bool unusual::before(Checker& c, const Args& a) {
  return a.divisor.present() == (a.function == Function::div_full) ||
         c.fail("divisor", "a tensor for div_full and for no other function",
                a.divisor.present() ? "a tensor" : "none");
}

void reference::run(const Args& args, const Launch& launch) {
  const Tensor& divisor = args.divisor.present() ? args.divisor : args.x;
  for_each_index(launch, args.y.rows(), args.y.width() * kScalarCost, [&](int64_t row) {
    const RowOf x(args.x, row);
    const RowOf below(divisor, row);
    const RowOf y(args.y, row);
    for (int64_t i = 0; i < args.y.width(); ++i) y.set(i, apply(args.function, x(i), below(i)));
  });
}

}  // namespace lastbit::detail
