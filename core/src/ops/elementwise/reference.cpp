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

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) {
  const Tensor& divisor = args.divisor.present() ? args.divisor : args.x;
  for_each_index(launch, args.y.rows(), args.y.width() * kScalarCost, [&](int64_t row) {
    const int64_t x_row = row_offset(args.x, row);
    const int64_t divisor_row = row_offset(divisor, row);
    const int64_t y_row = row_offset(args.y, row);
    for (int64_t i = 0; i < args.y.width(); ++i) {
      store(args.y, y_row + i * args.y.step(),
            apply(args.function, load(args.x, x_row + i * args.x.step()),
                  load(divisor, divisor_row + i * divisor.step())));
    }
  });
}

}  // namespace lastbit::detail
