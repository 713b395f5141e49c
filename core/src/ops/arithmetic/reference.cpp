#include "lastbit/arithmetic.hpp"

#include "backends.hpp"
#include "element.hpp"
#include "math/pow.hpp"
#include "ops/arithmetic/common.hpp"

namespace lastbit::detail {

void reference::run(const FmaArgs& args, const Launch& launch) {
  for_each_index(launch, args.y.rows(), args.y.width() * kScalarCost, [&](int64_t row) {
    const RowOf a(args.a, row);
    const RowOf b(args.b, row);
    const RowOf c(args.c, row);
    const RowOf y(args.y, row);
    for (int64_t i = 0; i < args.y.width(); ++i) y.set(i, fma(a(i), b(i), c(i)));
  });
}

void reference::run(const BinaryArgs& args, const Launch& launch) {
  for_each_index(launch, args.y.rows(), args.y.width() * kScalarCost, [&](int64_t row) {
    const RowOf a(args.a, row);
    const RowOf b(args.b, row);
    const RowOf y(args.y, row);
    for (int64_t i = 0; i < args.y.width(); ++i)
      y.set(i, combine(args.binary_function, a(i), b(i)));
  });
}

void reference::run(const PowerArgs& args, const Launch& launch) {
  for_each_index(launch, args.y.rows(), args.y.width() * kScalarCost, [&](int64_t row) {
    const RowOf base(args.base, row);
    const RowOf exponent(args.exponent, row);
    const RowOf y(args.y, row);
    for (int64_t i = 0; i < args.y.width(); ++i) y.set(i, pow_precise(base(i), exponent(i)));
  });
}

}  // namespace lastbit::detail
