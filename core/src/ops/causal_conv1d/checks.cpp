#include "checker.hpp"
#include "generated/declarations.hpp"

namespace lastbit::detail {
namespace {

bool math_suits_order(Checker& c, Math math, Order order) {
  return order == Order::bias_last || math == Math::cuda_fast ||
         c.fail("math", "cuda_fast, since order is bias_first",
                math == Math::portable ? "portable" : "cuda_precise");
}

}  // namespace

bool unusual::after(Checker& c, const CausalConv1dArgs& a) {
  return math_suits_order(c, math_of(a), a.order);
}
bool unusual::after(Checker& c, const CausalConv1dUpdateArgs& a) {
  return math_suits_order(c, math_of(a), a.order);
}
bool unusual::after(Checker& c, const CausalConv1dBackwardArgs& a) {
  return math_suits_order(c, math_of(a), a.order);
}

}  // namespace lastbit::detail
