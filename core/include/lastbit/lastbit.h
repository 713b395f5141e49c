/* The C interface of lastbit, for C99 and later and for other languages' bindings.
 *
 * operations.h has each operation's struct, and the C++ header of its name says what the members
 * mean. Structs that begin with `struct_size` grow at their end in later releases. */

#ifndef LASTBIT_LASTBIT_H
#define LASTBIT_LASTBIT_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming) */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lastbit/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef int lb_code;
enum {
  LB_OK,
  LB_INVALID_ARGUMENT,
  LB_INVALID_DTYPE,
  LB_UNAVAILABLE,
  LB_OUT_OF_MEMORY,
  LB_DEVICE_ERROR,
  LB_SELF_TEST_FAILED
};

/* Wherever one is taken it may be null. The message is empty after a success. */
typedef struct lb_error {
  char message[224];
} lb_error;

/* ---- Tensors ---- */

/* Enumerations have fixed types, since the size of an enum depends on compiler flags. */
typedef uint8_t lb_dtype; /* LB_F32, LB_BF16 and the others that operations.h begins with. */

typedef uint8_t lb_device;
enum { LB_DEVICE_CPU, LB_DEVICE_CUDA };

enum { LB_MAX_RANK = 6, LB_RANK_ABSENT = -1 };

/* A view of memory that the caller owns. Strides count elements. */
typedef struct lb_tensor {
  void* data;
  lb_dtype dtype;
  lb_device device;
  int rank;
  int64_t shape[LB_MAX_RANK];
  int64_t strides[LB_MAX_RANK];
} lb_tensor;

/* These make host views. One made from bad arguments is malformed, and every call refuses it. */
LASTBIT_API lb_tensor lb_absent(void);
LASTBIT_API lb_tensor lb_contiguous(const void* data, lb_dtype dtype, int rank,
                                    const int64_t* shape);
LASTBIT_API lb_tensor lb_strided(const void* data, lb_dtype dtype, int rank, const int64_t* shape,
                                 const int64_t* strides);

/* A contiguous view with the lengths that follow the dtype. For C only. */
#define LB_TENSOR(data, dtype, ...)                                                               \
  lb_contiguous((data), (dtype), (int)(sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), \
                (const int64_t[]){__VA_ARGS__})

/* Views of views. A negative axis counts from the end. */
LASTBIT_API lb_tensor lb_slice(lb_tensor tensor, int axis, int64_t begin, int64_t end);
LASTBIT_API lb_tensor lb_select(lb_tensor tensor, int axis, int64_t index);
LASTBIT_API lb_tensor lb_transpose(lb_tensor tensor, int first, int second);
LASTBIT_API lb_tensor lb_unsqueeze(lb_tensor tensor, int axis, int64_t length);

/* Exact conversions, rounding to nearest even. */
LASTBIT_API float lb_f16_to_float(uint16_t bits);
LASTBIT_API float lb_bf16_to_float(uint16_t bits);
LASTBIT_API uint16_t lb_float_to_f16(float value);
LASTBIT_API uint16_t lb_float_to_bf16(float value);

/* ---- Where and how a call runs ---- */

typedef uint8_t lb_backend;
enum { LB_BACKEND_AUTOMATIC, LB_BACKEND_SCALAR, LB_BACKEND_SIMD, LB_BACKEND_CUDA };

typedef uint8_t lb_target;
enum {
  LB_TARGET_BEST,
  LB_TARGET_AVX2,
  LB_TARGET_AVX512,
  LB_TARGET_NEON,
  LB_TARGET_SVE,
  LB_TARGET_RVV
};

typedef uint8_t lb_extension;
enum {
  LB_EXTENSION_BEST,
  LB_EXTENSION_NONE,
  LB_EXTENSION_AVX_VNNI,
  LB_EXTENSION_AVX512_VNNI,
  LB_EXTENSION_DOTPROD,
  LB_EXTENSION_I8MM
};

/* A host's thread pool: calls task(state, i) once for each i below `tasks`, in any order and on any
 * threads, and returns when all have finished. */
typedef void (*lb_parallel_for)(void* pool, int tasks, void (*task)(void* state, int index),
                                void* state);

/* A null context stands for the defaults. Nothing here changes a bit of a result. */
typedef struct lb_context {
  uint64_t struct_size;
  lb_backend backend;
  lb_target target;
  int threads;
  lb_parallel_for parallel_for;
  void* pool;
  void* scratch;
  size_t scratch_bytes;
  void* stream;
  int32_t* device_error;
  int64_t min_work_per_thread;
  int64_t min_streaming_bytes;
  lb_extension extension;
} lb_context;

/* Sets the defaults. `size` is sizeof *context. */
LASTBIT_API void lb_context_init(lb_context* context, size_t size);

/* Calls body(state, team) once. Calls that are given `team` run on threads that stay awake until
 * the body returns: see lastbit/team.hpp. */
LASTBIT_API lb_code lb_with_team(const lb_context* context,
                                 void (*body)(void* state, const lb_context* team), void* state,
                                 lb_error* error);

LASTBIT_API const char* lb_version(void);
LASTBIT_API bool lb_backend_is_available(lb_backend backend);
LASTBIT_API bool lb_target_is_available(lb_target target);
LASTBIT_API bool lb_extension_is_available(lb_extension extension);
/* LB_TARGET_BEST itself if there is no SIMD target here. */
LASTBIT_API lb_target lb_best_target(void);
LASTBIT_API const char* lb_target_name(lb_target target);
LASTBIT_API int lb_default_threads(void);

/* ---- Self-tests: see lastbit/self_test.hpp ---- */

enum { LB_SELF_TEST_SCRATCH_BYTES = 16384 };

LASTBIT_API lb_code lb_self_test_arithmetic(lb_error* error);
LASTBIT_API lb_code lb_self_test(const lb_context* context, lb_error* error);

/* ---- Options ---- */

typedef struct lb_optional_int {
  int64_t value;
  bool is_set;
} lb_optional_int;

typedef struct lb_optional_real {
  double value;
  bool is_set;
} lb_optional_real;

LASTBIT_API lb_optional_int lb_int(int64_t value);
LASTBIT_API lb_optional_real lb_real(double value);

/* ---- Operations ---- */

/* Each has four functions:
 *
 * lb_NAME_init              makes every tensor absent and every option its default; `size` is
 *                           sizeof *args. Call it first.
 * lb_NAME                   checks the arguments and runs. After an invalid argument nothing has
 *                           been written.
 * lb_NAME_describe_outputs  sets each output's dtype, shape and strides, with null data.
 * lb_NAME_scratch_size      gives the bytes of lb_context.scratch that the call needs. */
#define LB_DECLARE_OPERATION(name)                                                           \
  LASTBIT_API void lb_##name##_init(lb_##name##_args* args, size_t size);                    \
  LASTBIT_API lb_code lb_##name(const lb_##name##_args* args, const lb_context* context,     \
                                lb_error* error);                                            \
  LASTBIT_API lb_code lb_##name##_describe_outputs(lb_##name##_args* args, lb_error* error); \
  LASTBIT_API lb_code lb_##name##_scratch_size(                                              \
      const lb_##name##_args* args, const lb_context* context, size_t* bytes, lb_error* error)

#include "lastbit/operations.h"

#undef LB_DECLARE_OPERATION

/* One value of a function. Only LB_FUNCTION_DIV_FULL reads `divisor`. */
LASTBIT_API float lb_evaluate(lb_function function, float x, float divisor);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
