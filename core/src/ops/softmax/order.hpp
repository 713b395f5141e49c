#pragma once

#include "lastbit/softmax.hpp"
#include "math/stock_sum.hpp"

namespace lastbit::detail {

constexpr StockOrder order_of(const SoftmaxArgs& args) {
  if (args.order == SoftmaxOrder::fixed) return {.lanes = 32};
  return stock_softmax_order(args.x.dtype, args.y.dtype, args.x.width(), args.inner, args.offset);
}

}  // namespace lastbit::detail
