#include <lastbit/lastbit.h>
#include <stdio.h>

static unsigned char scratch[LB_SELF_TEST_SCRATCH_BYTES];
static lb_context context;
static lb_error error;

static bool passes(lb_backend backend, lb_target target) {
  context.backend = backend;
  context.target = target;
  const lb_code code = lb_self_test(&context, &error);
  printf("%s: %s\n", backend == LB_BACKEND_SCALAR ? "scalar" : lb_target_name(target),
         code == LB_OK ? "the self-test passes" : error.message);
  return code == LB_OK;
}

int main(void) {
  lb_context_init(&context, sizeof context);
  context.scratch = scratch;
  context.scratch_bytes = sizeof scratch;
  bool passed = passes(LB_BACKEND_SCALAR, LB_TARGET_BEST);
  for (int target = LB_TARGET_BEST + 1; target <= LB_TARGET_RVV; ++target) {
    if (lb_target_is_available((lb_target)target)) {
      passed = passes(LB_BACKEND_SIMD, (lb_target)target) && passed;
    }
  }
  return !passed;
}
