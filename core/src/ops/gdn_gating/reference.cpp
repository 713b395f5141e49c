#include "ops/gdn_gating/common.hpp"

#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"

namespace lastbit::detail {

using Args = GdnGatingArgs;

bool unusual::before(Checker& c, const Args& a) {
  if (a.beta == 0 || __builtin_isfinite(a.beta) == 0) {
    return c.fail("beta", "a finite number other than 0", a.beta == 0 ? "0" : "infinity or NaN");
  }
  return __builtin_isnan(a.threshold) == 0 || c.fail("threshold", "a number", "NaN");
}

void reference::run(const Args& args, const Launch& launch) {
  const Math math = math_of(args);
  const Softplus softplus(args);
  for_each_index(launch, args.a.rows(), args.a.width() * 4 * kScalarCost, [&](int64_t row) {
    for (int64_t head = 0; head < args.a.width(); ++head) {
      const float soft = softplus(math, get(args.a, row, head) + get(args.dt_bias, head));
      put((0.0F - exp(math, get(args.A_log, head))) * soft, args.g, row, head);
      put(sigmoid(math, get(args.b, row, head)), args.beta_out, row, head);
    }
  });
}

}  // namespace lastbit::detail
