#include "lastbit/cast.hpp"

#include "backends.hpp"
#include "math/fp8.hpp"

namespace lastbit::detail {

void reference::run(const CastArgs& args, const Launch& launch) {
  const int64_t width = args.y.width();
  for_each_index(launch, args.y.rows(), width * kScalarCost, [&](int64_t row) {
    const int64_t from = row_offset(args.x, row);
    const int64_t to = row_offset(args.y, row);
    for (int64_t i = 0; i < width; ++i) {
      store_any(args.y, to + i * args.y.step(), load_any(args.x, from + i * args.x.step()),
                args.saturate);
    }
  });
}

}  // namespace lastbit::detail
