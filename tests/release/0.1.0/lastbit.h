/* The C interface of lastbit, for C99 and later and for other languages' bindings.
 *
 *   lb_swiglu_args args;
 *   lb_error error;
 *   lb_swiglu_init(&args, sizeof args);
 *   args.x = LB_TENSOR(x, LB_F32, 4, 16);
 *   args.y = LB_TENSOR(y, LB_F32, 4, 8);
 *   if (lb_swiglu(&args, NULL, &error) != LB_OK) puts(error.message);
 *
 * The members mean what those of the C++ structs mean; the header of each operation's name gives
 * their shapes. Structs that begin with `struct_size` grow at their end in later releases. */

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
typedef uint8_t lb_dtype;
enum { LB_F32, LB_F16, LB_BF16, LB_I32, LB_I64 };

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
} lb_context;

/* Sets the defaults. `size` is sizeof *context. */
LASTBIT_API void lb_context_init(lb_context* context, size_t size);

LASTBIT_API const char* lb_version(void);
LASTBIT_API bool lb_backend_is_available(lb_backend backend);
LASTBIT_API bool lb_target_is_available(lb_target target);
/* LB_TARGET_BEST itself if there is no SIMD target here. */
LASTBIT_API lb_target lb_best_target(void);
LASTBIT_API const char* lb_target_name(lb_target target);
LASTBIT_API int lb_default_threads(void);

/* ---- Self-tests: see lastbit/self_test.hpp ---- */

enum { LB_SELF_TEST_SCRATCH_BYTES = 16384 };

LASTBIT_API lb_code lb_self_test_arithmetic(lb_error* error);
LASTBIT_API lb_code lb_self_test(const lb_context* context, lb_error* error);

/* ---- Options ---- */

typedef uint8_t lb_math;
enum { LB_MATH_AUTOMATIC, LB_MATH_CUDA_FAST, LB_MATH_CUDA_PRECISE, LB_MATH_PORTABLE };

typedef uint8_t lb_activation;
enum { LB_ACTIVATION_IDENTITY, LB_ACTIVATION_RELU, LB_ACTIVATION_SILU };

typedef uint8_t lb_order;
enum { LB_ORDER_BIAS_LAST, LB_ORDER_BIAS_FIRST };

typedef uint8_t lb_angles;
enum { LB_ANGLES_RAW, LB_ANGLES_TANH_WRAPPED };

typedef uint8_t lb_function;
enum {
  LB_FUNCTION_IDENTITY,
  LB_FUNCTION_EX2_FTZ,
  LB_FUNCTION_RCP_FTZ,
  LB_FUNCTION_RSQRT_FTZ,
  LB_FUNCTION_EX2_APPROX,
  LB_FUNCTION_RSQRT_APPROX,
  LB_FUNCTION_DIV_FULL,
  LB_FUNCTION_EXP_FAST,
  LB_FUNCTION_SIGMOID_FAST,
  LB_FUNCTION_SILU_FAST,
  LB_FUNCTION_EXP_PRECISE,
  LB_FUNCTION_LOG_PRECISE,
  LB_FUNCTION_SIN_PRECISE,
  LB_FUNCTION_COS_PRECISE,
  LB_FUNCTION_SIGMOID_PRECISE,
  LB_FUNCTION_SILU_PRECISE,
  LB_FUNCTION_EXP_PORTABLE,
  LB_FUNCTION_SIGMOID_PORTABLE,
  LB_FUNCTION_SILU_PORTABLE
};

/* One value of a function. Only LB_FUNCTION_DIV_FULL reads `divisor`. */
LASTBIT_API float lb_evaluate(lb_function function, float x, float divisor);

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

typedef struct lb_elementwise_args {
  uint64_t struct_size;
  lb_tensor x, divisor;
  lb_tensor y;
  lb_function function;
} lb_elementwise_args;
LB_DECLARE_OPERATION(elementwise);

typedef struct lb_swiglu_args {
  uint64_t struct_size;
  lb_tensor x, gate, value;
  lb_tensor y;
  lb_math math;
} lb_swiglu_args;
LB_DECLARE_OPERATION(swiglu);

typedef struct lb_residual_args {
  uint64_t struct_size;
  lb_tensor branch, scale, residual;
  lb_tensor y;
} lb_residual_args;
LB_DECLARE_OPERATION(residual);

typedef struct lb_cast_rope_args {
  uint64_t struct_size;
  lb_tensor x, cos, sin;
  lb_tensor y;
} lb_cast_rope_args;
LB_DECLARE_OPERATION(cast_rope);

typedef struct lb_rms_rope_args {
  uint64_t struct_size;
  lb_tensor q, k, cos, sin;
  lb_optional_real eps; /* Required. */
} lb_rms_rope_args;
LB_DECLARE_OPERATION(rms_rope);

typedef struct lb_silu_pad_frames_args {
  uint64_t struct_size;
  lb_tensor x;
  lb_tensor y;
  int64_t batch, frames, padding, front;
  lb_math math;
} lb_silu_pad_frames_args;
LB_DECLARE_OPERATION(silu_pad_frames);

typedef struct lb_gdn_gating_args {
  uint64_t struct_size;
  lb_tensor a, b, A_log, dt_bias;
  lb_tensor g, beta_out;
  double beta, threshold;
  lb_math math;
} lb_gdn_gating_args;
LB_DECLARE_OPERATION(gdn_gating);

typedef struct lb_causal_conv1d_args {
  uint64_t struct_size;
  lb_tensor x, weight, bias, residual, initial_state, cu_seqlens, seq_idx;
  lb_tensor y, final_state;
  lb_activation activation;
  lb_order order;
  lb_math math;
  lb_optional_int state_len;
} lb_causal_conv1d_args;
LB_DECLARE_OPERATION(causal_conv1d);

typedef struct lb_causal_conv1d_states_args {
  uint64_t struct_size;
  lb_tensor x, initial_state, cu_seqlens;
  lb_tensor final_state;
  lb_optional_int state_len;
} lb_causal_conv1d_states_args;
LB_DECLARE_OPERATION(causal_conv1d_states);

typedef struct lb_causal_conv1d_update_args {
  uint64_t struct_size;
  lb_tensor x, weight, bias, residual, state, state_indices, cache_seqlens;
  lb_tensor y;
  lb_activation activation;
  lb_order order;
  lb_math math;
} lb_causal_conv1d_update_args;
LB_DECLARE_OPERATION(causal_conv1d_update);

typedef struct lb_causal_conv1d_backward_args {
  uint64_t struct_size;
  lb_tensor x, weight, bias, residual, initial_state, cu_seqlens, seq_idx, dy, d_final_state;
  lb_tensor dx, d_weight, d_bias, d_residual, d_initial_state;
  lb_activation activation;
  lb_order order;
  lb_math math;
  lb_optional_int state_len;
} lb_causal_conv1d_backward_args;
LB_DECLARE_OPERATION(causal_conv1d_backward);

typedef struct lb_mamba3_state {
  lb_tensor angle, ssm, k, v, gamma;
} lb_mamba3_state;

typedef struct lb_mamba3_siso_args {
  uint64_t struct_size;
  lb_tensor Q, K, V, ADT, DT, Trap, Q_bias, K_bias, Angles, D, Z, cu_seqlens;
  lb_mamba3_state initial_state;
  lb_tensor y;
  lb_mamba3_state final_state;
  lb_angles angles;
  lb_math math;
} lb_mamba3_siso_args;
LB_DECLARE_OPERATION(mamba3_siso);

typedef struct lb_gated_delta_rule_args {
  uint64_t struct_size;
  lb_tensor q, k, v, g, beta, initial_state, cu_seqlens, state_indices;
  lb_tensor y, final_state;
  lb_optional_real scale;
  bool l2norm;
  lb_math math;
} lb_gated_delta_rule_args;
LB_DECLARE_OPERATION(gated_delta_rule);

#undef LB_DECLARE_OPERATION

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
