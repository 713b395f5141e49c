#include "backends.hpp"
#include "ops/matmul/result.hpp"

namespace lastbit::detail {

void reference::run(const MatmulArgs& args, const Launch& launch) {
  const product::Sizes sizes = product::sizes_of(args);
  const product::Summation summation = product::summation_of(args);
  const int64_t cost = saturating_product(sizes.depth + 1, kScalarCost);
  for_each_index(launch, args.y.size(), cost, [&](int64_t index) {
    const int64_t line = index / sizes.columns;
    const product::Place place{line / sizes.rows, line % sizes.rows, index % sizes.columns};
    const int64_t row = product::Place{place.batch, place.row, 0}.offset_in(args.a);
    const int64_t column = product::Place{place.batch, 0, place.column}.offset_in(args.b);
    const auto a = [&](int64_t k) { return load_any(args.a, row + k * args.a.step()); };
    const auto b = [&](int64_t k) {
      return load_any(args.b, column + k * product::row_step(args.b));
    };
    const float result =
        product::result(args, summation.part, place, [&](int64_t begin, int64_t end, float sum) {
          return product::continued(summation, a, b, begin, end, sum);
        });
    store_any(args.y, place.offset_in(args.y), result, /*saturate=*/true);
  });
}

}  // namespace lastbit::detail
