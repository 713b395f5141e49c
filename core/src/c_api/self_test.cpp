// Apart from the other C functions, because the self-test links every operation.

#include "lastbit/self_test.hpp"

#include "c_api/bridge.hpp"

namespace c_api = lastbit::detail::c_api;

lb_code lb_self_test_arithmetic(lb_error* error) {
  return c_api::report(lastbit::self_test_arithmetic(), error);
}

lb_code lb_self_test(const lb_context* context, lb_error* error) {
  lastbit::Context converted;
  if (!c_api::read_context("self_test", context, converted, error)) return LB_INVALID_ARGUMENT;
  return c_api::report(lastbit::self_test(converted), error);
}
