#include "lastbit/softmax.hpp"

#include "backends.hpp"
#include "element.hpp"
#include "math/dot.hpp"
#include "math/precise.hpp"

namespace lastbit::detail {

using Args = SoftmaxArgs;

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) {
  const int64_t width = args.x.width();
  for_each_index(launch, args.y.rows(), width * kScalarCost, [&](int64_t row) {
    const RowOf x(args.x, row);
    const RowOf y(args.y, row);
    float largest = -infinity();
    for (int64_t i = 0; i < width; ++i) largest = x(i) > largest ? x(i) : largest;
    float sums[32] = {};
    for (int64_t i = 0; i < width; ++i) sums[i % 32] += exp_precise(x(i) - largest);
    const float total = halve<32>(sums);
    const float logarithm = log_precise(total);
    for (int64_t i = 0; i < width; ++i) {
      const float shifted = x(i) - largest;
      y.set(i, args.log ? shifted - logarithm : exp_precise(shifted) / total);
    }
  });
}

}  // namespace lastbit::detail
