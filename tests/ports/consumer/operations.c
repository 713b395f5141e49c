#include "operations.h"

#include <string.h>

#define MEMBER(kind, name) \
  { #name, offsetof(ARGS, name), kind }
#define IN(name) MEMBER(INPUT, name)
#define OUT(name) MEMBER(OUTPUT, name)
#define STATE(part)                                              \
  {#part "_state", offsetof(ARGS, initial_state.part), INPUT}, { \
#part "_state", offsetof(ARGS, final_state.part), OUTPUT     \
  }

#define SERVING \
  IN(state_indices), IN(has_initial_state), IN(num_accepted), MEMBER(OPTIONAL_INTEGER, pad_slot)

#define OPERATION(name, ...)                                                                      \
  static void name##_init(void* args) { lb_##name##_init(args, sizeof(ARGS)); }                   \
  static lb_code name##_describe(void* args, lb_error* error) {                                   \
    return lb_##name##_describe_outputs(args, error);                                             \
  }                                                                                               \
  static lb_code name##_measure(const void* args, const lb_context* context, size_t* bytes,       \
                                lb_error* error) {                                                \
    return lb_##name##_scratch_size(args, context, bytes, error);                                 \
  }                                                                                               \
  static lb_code name##_run(const void* args, const lb_context* context, lb_error* error) {       \
    return lb_##name(args, context, error);                                                       \
  }                                                                                               \
  static const struct member name##_members[] = {__VA_ARGS__, {NULL, 0, INPUT}};                  \
  static const struct operation name##_operation = {#name,          name##_init, name##_describe, \
                                                    name##_measure, name##_run,  name##_members}

#define ARGS lb_elementwise_args
OPERATION(elementwise, IN(x), IN(divisor), OUT(y), MEMBER(CHOICE, function));
#undef ARGS

#define ARGS lb_swiglu_args
OPERATION(swiglu, IN(x), IN(gate), IN(value), OUT(y), MEMBER(CHOICE, math),
          MEMBER(OPTIONAL_REAL, limit), MEMBER(CHOICE, gate_function),
          MEMBER(BOOLEAN, single_rounding));
#undef ARGS

#define ARGS lb_residual_args
OPERATION(residual, IN(branch), IN(scale), IN(residual), OUT(y));
#undef ARGS

#define ARGS lb_cast_rope_args
OPERATION(cast_rope, IN(x), IN(cos), IN(sin), OUT(y));
#undef ARGS

#define ARGS lb_rms_rope_args
OPERATION(rms_rope, MEMBER(INOUT, q), MEMBER(INOUT, k), IN(cos), IN(sin),
          MEMBER(OPTIONAL_REAL, eps));
#undef ARGS

#define ARGS lb_silu_pad_frames_args
OPERATION(silu_pad_frames, IN(x), OUT(y), MEMBER(INTEGER, batch), MEMBER(INTEGER, frames),
          MEMBER(INTEGER, padding), MEMBER(INTEGER, front), MEMBER(CHOICE, math), IN(front_frames),
          MEMBER(CHOICE, pad_mode));
#undef ARGS

#define ARGS lb_gdn_gating_args
OPERATION(gdn_gating, IN(a), IN(b), IN(A_log), IN(dt_bias), OUT(g), OUT(beta_out),
          MEMBER(REAL, beta), MEMBER(REAL, threshold), MEMBER(CHOICE, math));
#undef ARGS

#define ARGS lb_causal_conv1d_args
OPERATION(causal_conv1d, IN(x), IN(weight), IN(bias), IN(residual), IN(initial_state),
          IN(cu_seqlens), IN(seq_idx), OUT(y), OUT(final_state), MEMBER(CHOICE, activation),
          MEMBER(CHOICE, order), MEMBER(CHOICE, math), MEMBER(OPTIONAL_INTEGER, state_len),
          SERVING);
#undef ARGS

#define ARGS lb_causal_conv1d_states_args
OPERATION(causal_conv1d_states, IN(x), IN(initial_state), IN(cu_seqlens), OUT(final_state),
          MEMBER(OPTIONAL_INTEGER, state_len));
#undef ARGS

#define ARGS lb_causal_conv1d_update_args
OPERATION(causal_conv1d_update, IN(x), IN(weight), IN(bias), IN(residual), MEMBER(INOUT, state),
          IN(state_indices), IN(cache_seqlens), OUT(y), MEMBER(CHOICE, activation),
          MEMBER(CHOICE, order), MEMBER(CHOICE, math));
#undef ARGS

#define ARGS lb_causal_conv1d_backward_args
OPERATION(causal_conv1d_backward, IN(x), IN(weight), IN(bias), IN(residual), IN(initial_state),
          IN(cu_seqlens), IN(seq_idx), IN(dy), IN(d_final_state), OUT(dx), OUT(d_weight),
          OUT(d_bias), OUT(d_residual), OUT(d_initial_state), MEMBER(CHOICE, activation),
          MEMBER(CHOICE, order), MEMBER(CHOICE, math), MEMBER(OPTIONAL_INTEGER, state_len));
#undef ARGS

#define ARGS lb_mamba3_siso_args
OPERATION(mamba3_siso, IN(Q), IN(K), IN(V), IN(ADT), IN(DT), IN(Trap), IN(Q_bias), IN(K_bias),
          IN(Angles), IN(D), IN(Z), IN(cu_seqlens), OUT(y), STATE(angle), STATE(ssm), STATE(k),
          STATE(v), STATE(gamma), MEMBER(CHOICE, angles), MEMBER(CHOICE, math), SERVING);
#undef ARGS

#define ARGS lb_gated_delta_rule_args
OPERATION(gated_delta_rule, IN(q), IN(k), IN(v), IN(g), IN(beta), IN(initial_state), IN(cu_seqlens),
          IN(gk), SERVING, OUT(y), OUT(final_state), MEMBER(OPTIONAL_REAL, scale),
          MEMBER(BOOLEAN, l2norm), MEMBER(CHOICE, math));
#undef ARGS

#define ARGS lb_matmul_args
OPERATION(matmul, IN(a), IN(b), IN(bias), IN(accumulator), OUT(y), MEMBER(CHOICE, order),
          IN(a_scale), IN(b_scale), MEMBER(CHOICE, card), MEMBER(CHOICE, scaling),
          MEMBER(INTEGER, promote), MEMBER(BOOLEAN, widen));
#undef ARGS

#define ARGS lb_cast_args
OPERATION(cast, IN(x), OUT(y), MEMBER(BOOLEAN, saturate));
#undef ARGS

#define ARGS lb_reduce_args
OPERATION(reduce, IN(x), OUT(y), OUT(mean), MEMBER(CHOICE, statistic), MEMBER(CHOICE, order),
          MEMBER(REAL, correction), MEMBER(OPTIONAL_INTEGER, rows), MEMBER(INTEGER, offset),
          MEMBER(OPTIONAL_INTEGER, pitch));
#undef ARGS

#define ARGS lb_group_norm_args
OPERATION(group_norm, IN(x), IN(weight), IN(bias), OUT(y), OUT(mean), OUT(rstd), MEMBER(REAL, eps));
#undef ARGS

#define ARGS lb_row_sum_args
OPERATION(row_sum, IN(x), OUT(y), MEMBER(BOOLEAN, mean));
#undef ARGS

#define ARGS lb_cumsum_args
OPERATION(cumsum, IN(x), OUT(y), MEMBER(BOOLEAN, sequential));
#undef ARGS

#define ARGS lb_softmax_args
OPERATION(softmax, IN(x), OUT(y), MEMBER(BOOLEAN, log), MEMBER(CHOICE, order),
          MEMBER(INTEGER, inner), MEMBER(INTEGER, offset));
#undef ARGS

#define ARGS lb_attention_args
OPERATION(attention, IN(q), IN(k), IN(v), IN(key_rows), IN(mask), IN(slopes), IN(sinks), OUT(y),
          OUT(logsumexp), MEMBER(OPTIONAL_REAL, scale), MEMBER(BOOLEAN, causal),
          MEMBER(INTEGER, offset), MEMBER(OPTIONAL_INTEGER, window),
          MEMBER(OPTIONAL_REAL, soft_cap), MEMBER(CHOICE, order));
#undef ARGS

#define ARGS lb_rms_norm_args
OPERATION(rms_norm, IN(x), IN(weight), OUT(y), MEMBER(REAL, eps));
#undef ARGS

#define ARGS lb_layer_norm_args
OPERATION(layer_norm, IN(x), IN(weight), IN(bias), OUT(y), OUT(mean), OUT(rstd), MEMBER(REAL, eps));
#undef ARGS

#define ARGS lb_fma_args
OPERATION(fma, IN(a), IN(b), IN(c), OUT(y));
#undef ARGS

#define ARGS lb_binary_args
OPERATION(binary, IN(a), IN(b), OUT(y), MEMBER(CHOICE, binary_function));
#undef ARGS

#define ARGS lb_power_args
OPERATION(power, IN(base), IN(exponent), OUT(y));
#undef ARGS

#define ARGS lb_selective_scan_args
OPERATION(selective_scan, IN(x), IN(dt), IN(A), IN(B), IN(C), IN(D), IN(z), IN(dt_bias),
          IN(initial_state), IN(cu_seqlens), OUT(y), OUT(final_state), MEMBER(BOOLEAN, softplus),
          MEMBER(OPTIONAL_REAL, dt_min), MEMBER(OPTIONAL_REAL, dt_max), MEMBER(BOOLEAN, log_rates),
          MEMBER(CHOICE, math), SERVING);
#undef ARGS

#define ARGS lb_fused_rms_norm_args
OPERATION(fused_rms_norm, IN(x), IN(weight), IN(residual), IN(gate), OUT(y), OUT(summed),
          MEMBER(REAL, eps), MEMBER(INTEGER, groups), MEMBER(BOOLEAN, one_plus_weight),
          MEMBER(BOOLEAN, round_before_weight), MEMBER(BOOLEAN, gate_first),
          MEMBER(CHOICE, gate_function), MEMBER(CHOICE, math));
#undef ARGS

#define ARGS lb_rope_args
OPERATION(rope, IN(x), IN(cos), IN(sin), IN(positions), OUT(y), MEMBER(BOOLEAN, interleaved),
          MEMBER(BOOLEAN, full_width), MEMBER(BOOLEAN, round_products));
#undef ARGS

#define ARGS lb_quantized_matmul_args
OPERATION(quantized_matmul, IN(x), IN(weight), IN(bias), OUT(y), MEMBER(CHOICE, format),
          MEMBER(CHOICE, layout));
#undef ARGS

#define ARGS lb_expert_matmul_args
OPERATION(expert_matmul, IN(x), IN(weight), IN(experts), OUT(y), MEMBER(CHOICE, format),
          MEMBER(CHOICE, layout));
#undef ARGS

#define ARGS lb_pack_weights_args
OPERATION(pack_weights, IN(weight), OUT(packed), MEMBER(CHOICE, format), MEMBER(BOOLEAN, unpack));
#undef ARGS

#define ARGS lb_dequantize_args
OPERATION(dequantize, IN(weight), IN(rows), OUT(y), MEMBER(CHOICE, format), MEMBER(CHOICE, layout),
          MEMBER(INTEGER, terms));
#undef ARGS

const struct operation* find_operation(const char* name) {
  static const struct operation* const all[] = {&elementwise_operation,
                                                &swiglu_operation,
                                                &residual_operation,
                                                &cast_rope_operation,
                                                &rms_rope_operation,
                                                &silu_pad_frames_operation,
                                                &gdn_gating_operation,
                                                &causal_conv1d_operation,
                                                &causal_conv1d_states_operation,
                                                &causal_conv1d_update_operation,
                                                &causal_conv1d_backward_operation,
                                                &mamba3_siso_operation,
                                                &gated_delta_rule_operation,
                                                &matmul_operation,
                                                &cast_operation,
                                                &reduce_operation,
                                                &group_norm_operation,
                                                &quantized_matmul_operation,
                                                &expert_matmul_operation,
                                                &pack_weights_operation,
                                                &dequantize_operation,
                                                &row_sum_operation,
                                                &cumsum_operation,
                                                &softmax_operation,
                                                &attention_operation,
                                                &rms_norm_operation,
                                                &layer_norm_operation,
                                                &binary_operation,
                                                &fma_operation,
                                                &power_operation,
                                                &selective_scan_operation,
                                                &fused_rms_norm_operation,
                                                &rope_operation};
  for (size_t i = 0; i < sizeof all / sizeof *all; ++i) {
    if (strcmp(all[i]->name, name) == 0) return all[i];
  }
  return NULL;
}
