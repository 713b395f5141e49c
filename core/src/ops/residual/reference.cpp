#include "lastbit/residual.hpp"

#include "backends.hpp"
#include "element.hpp"

namespace lastbit::detail {

using Args = ResidualArgs;

void reference::run(const Args& args, const Launch& launch) {
  const Tensor& y = args.y;
  for_each_index(launch, y.rows(), y.width() * kScalarCost, [&](int64_t row) {
    const int64_t branch_row = row_offset(args.branch, row);
    const int64_t residual_row = row_offset(args.residual, row);
    const int64_t y_row = row_offset(y, row);
    for (int64_t i = 0; i < y.width(); ++i) {
      const float scaled =
          load(args.branch, branch_row + i * args.branch.step()) * get(args.scale, i);
      store(
          y, y_row + i * y.step(),
          round_to(y.dtype, scaled) + load(args.residual, residual_row + i * args.residual.step()));
    }
  });
}

}  // namespace lastbit::detail
