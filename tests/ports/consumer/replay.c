/* Runs exported cases through the C interface, on the reference and on every SIMD target, alone and
 * split between tasks. Every output must have the case's very bits. It needs no heap and no files,
 * and compares integers, so its own compiler flags do not matter. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cases.h" /* Defines `all_cases`. */
#include "operations.h"

#ifndef ARENA_BYTES
#define ARENA_BYTES (64 << 20)
#endif

static uint64_t arena[ARENA_BYTES / sizeof(uint64_t)];
static size_t arena_used;
static lb_mamba3_siso_args args; /* The largest of the structs holds any of them. */
static lb_error error;

static void stop(const char* problem, const char* name) {
  printf("replay: %s: %s\n", problem, name);
  exit(2);
}

static void* allocate(uint64_t bytes) {
  void* memory = arena + arena_used;
  arena_used += (size_t)(bytes + sizeof *arena - 1) / sizeof *arena;
  if (arena_used > sizeof arena / sizeof *arena) stop("a case needs more memory", "ARENA_BYTES");
  return memset(memory, 0xA5, (size_t)bytes);
}

/* Finds the member of that name whose kind is in the set `kinds`. */
static const struct member* find(const struct operation* op, const char* name, unsigned kinds) {
  const struct member* member = op->members;
  for (; member->name != NULL; ++member) {
    if (strcmp(member->name, name) == 0 && (kinds >> member->kind & 1) != 0) return member;
  }
  stop("no such member", name);
  return NULL;
}

static void* place_of(const struct member* member) { return (char*)&args + member->offset; }

static void set_option(const struct operation* op, const struct lb_case_option* option) {
  const struct member* member = find(op, option->name, ~0U << CHOICE);
  void* place = place_of(member);
  if (member->kind == CHOICE) *(uint8_t*)place = (uint8_t)option->number;
  if (member->kind == BOOLEAN) *(bool*)place = option->number != 0;
  if (member->kind == INTEGER) *(int64_t*)place = (int64_t)option->number;
  if (member->kind == REAL) *(double*)place = option->number;
  if (member->kind == OPTIONAL_INTEGER) *(lb_optional_int*)place = lb_int((int64_t)option->number);
  if (member->kind == OPTIONAL_REAL) *(lb_optional_real*)place = lb_real(option->number);
}

static void bind_inputs(const struct operation* op, const struct lb_case* given) {
  op->init(&args);
  for (int i = 0; i < given->option_count; ++i) set_option(op, &given->options[i]);
  for (int i = 0; i < given->input_count; ++i) {
    const struct lb_case_tensor* input = &given->inputs[i];
    void* copy = memcpy(allocate(input->bytes), input->data, (size_t)input->bytes);
    *(lb_tensor*)place_of(find(op, input->name, 1U << INPUT | 1U << INOUT)) =
        lb_contiguous(copy, (lb_dtype)input->dtype, input->rank, input->shape);
  }
}

static lb_tensor* output_of(const struct operation* op, const struct lb_case_tensor* expected) {
  return place_of(find(op, expected->name, 1U << OUTPUT | 1U << INOUT));
}

/* Returns what went wrong, or null. */
static const char* replay(const struct lb_case* given, lb_context context) {
  const struct operation* op = find_operation(given->op);
  if (op == NULL) stop("no such operation", given->op);
  arena_used = 0;
  bind_inputs(op, given);
  if (op->describe_outputs(&args, &error) != LB_OK) return error.message;
  for (int i = 0; i < given->output_count; ++i) {
    const struct lb_case_tensor* expected = &given->outputs[i];
    lb_tensor* output = output_of(op, expected);
    if (output->data != NULL) continue; /* Changed in place. */
    *output = lb_contiguous(allocate(expected->bytes), (lb_dtype)expected->dtype, expected->rank,
                            expected->shape);
  }
  if (op->scratch_size(&args, &context, &context.scratch_bytes, &error) != LB_OK) {
    return error.message;
  }
  context.scratch = allocate(context.scratch_bytes);
  if (op->run(&args, &context, &error) != LB_OK) return error.message;
  for (int i = 0; i < given->output_count; ++i) {
    const struct lb_case_tensor* expected = &given->outputs[i];
    if (memcmp(output_of(op, expected)->data, expected->data, (size_t)expected->bytes) != 0) {
      snprintf(error.message, sizeof error.message, "%s differs", expected->name);
      return error.message;
    }
  }
  return NULL;
}

static void run_backwards(void* pool, int tasks, void (*task)(void*, int), void* state) {
  (void)pool;
  while (tasks > 0) task(state, --tasks);
}

static int replay_all(lb_backend backend, lb_target target) {
  const int count = (int)(sizeof all_cases / sizeof *all_cases);
  const char* name = backend == LB_BACKEND_SCALAR ? "scalar" : lb_target_name(target);
  lb_context context;
  int failed = 0;
  for (int i = 0; i < count; ++i) {
    const char* fault = NULL;
    lb_context_init(&context, sizeof context);
    context.backend = backend;
    context.target = target;
    fault = replay(all_cases[i], context);
    context.threads = 3;
    context.parallel_for = run_backwards;
    context.min_work_per_thread = 1;
    context.min_streaming_bytes = 0;
    if (fault == NULL) fault = replay(all_cases[i], context);
    if (fault != NULL) printf("%s: %s: %s\n", name, all_cases[i]->name, fault);
    failed += fault != NULL;
  }
  printf("%s: %d of %d cases match\n", name, count - failed, count);
  return failed;
}

int main(void) {
  int failed = replay_all(LB_BACKEND_SCALAR, LB_TARGET_BEST);
  /* So that a build which has silently fallen back to the reference cannot pass for SIMD. */
  const char* wanted = getenv("LASTBIT_EXPECTED_TARGET");
  if (wanted != NULL && *wanted != '\0' && strcmp(wanted, lb_target_name(lb_best_target())) != 0) {
    stop("the best target is not the expected one", wanted);
  }
  for (int target = LB_TARGET_BEST + 1; target <= LB_TARGET_RVV; ++target) {
    if (lb_target_is_available((lb_target)target)) {
      failed += replay_all(LB_BACKEND_SIMD, (lb_target)target);
    }
  }
  return failed != 0;
}
