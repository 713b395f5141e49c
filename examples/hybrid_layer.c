/* Streams tokens through a whole layer of a hybrid model: a Gated DeltaNet mixer and an MLP, with
 * their norms, matrix products and residual stream. It is C99 with static buffers, and leaves all
 * floating-point arithmetic to the library, so no compiler flag or processor changes its digest. */

#include <lastbit/lastbit.h>
#include <stdio.h>
#include <stdlib.h>

enum { MODEL = 64, HEADS = 2, HEAD_SIZE = 16, TAPS = 4, HIDDEN = 96, TOKENS = 24 };
enum { MIXED = HEADS * HEAD_SIZE, CHANNELS = 3 * MIXED, PROJECTED = CHANNELS + MIXED + 2 * HEADS };

/* In bf16. A real model would keep them in flash. */
static struct {
  uint16_t mixer_norm[MODEL], mixer_in[MODEL][PROJECTED], conv[TAPS][CHANNELS];
  uint16_t a_log[HEADS], dt_bias[HEADS], head_norm[HEAD_SIZE], mixer_out[MIXED][MODEL];
  uint16_t mlp_norm[MODEL], mlp_in[MODEL][2 * HIDDEN], mlp_out[HIDDEN][MODEL];
} weights;

/* All that is remembered between tokens. Zeros are a fresh sequence. */
static uint16_t conv_state[CHANNELS][TAPS - 1];
static float delta_state[HEADS][HEAD_SIZE][HEAD_SIZE];

/* A layer takes and leaves two vectors: the stream, and a branch that is still to be added to it.
 */
static uint16_t stream[MODEL];
static uint16_t branch[MODEL];

static unsigned char scratch[4096];
static lb_context context;
static lb_error error;
/* The argument structs below are static too, which keeps the stack under 4 KB. */

static void check(lb_code code) {
  if (code == LB_OK) return;
  puts(error.message);
  exit(EXIT_FAILURE);
}

static lb_tensor row(uint16_t* values, int width) { return LB_TENSOR(values, LB_BF16, 1, width); }

static void multiply(uint16_t* y, uint16_t* x, void* matrix, int rows, int columns) {
  static lb_matmul_args product;
  lb_matmul_init(&product, sizeof product);
  product.a = row(x, rows);
  product.b = LB_TENSOR(matrix, LB_BF16, rows, columns);
  product.y = row(y, columns);
  check(lb_matmul(&product, &context, &error));
}

/* Adds the branch to the stream, and starts the next branch from the sum's norm. */
static void join_and_normalise(uint16_t* weight) {
  static lb_fused_rms_norm_args norm;
  lb_fused_rms_norm_init(&norm, sizeof norm);
  norm.x = norm.y = row(branch, MODEL);
  norm.residual = norm.summed = row(stream, MODEL);
  norm.weight = LB_TENSOR(weight, LB_BF16, MODEL);
  norm.one_plus_weight = true;
  check(lb_fused_rms_norm(&norm, &context, &error));
}

static void convolve(uint16_t* y, uint16_t* x) {
  static lb_causal_conv1d_update_args conv;
  lb_causal_conv1d_update_init(&conv, sizeof conv);
  conv.x = LB_TENSOR(x, LB_BF16, 1, 1, CHANNELS);
  conv.y = LB_TENSOR(y, LB_BF16, 1, 1, CHANNELS);
  conv.weight = LB_TENSOR(weights.conv, LB_BF16, TAPS, CHANNELS);
  conv.state = LB_TENSOR(conv_state, LB_BF16, 1, CHANNELS, TAPS - 1);
  conv.activation = LB_ACTIVATION_SILU;
  check(lb_causal_conv1d_update(&conv, &context, &error));
}

static void scan(uint16_t* y, uint16_t* qkv, uint16_t* a, uint16_t* b) {
  static float decay[HEADS];
  static uint16_t beta[HEADS];
  static lb_gdn_gating_args gating;
  lb_gdn_gating_init(&gating, sizeof gating);
  gating.a = row(a, HEADS);
  gating.b = row(b, HEADS);
  gating.A_log = LB_TENSOR(weights.a_log, LB_BF16, HEADS);
  gating.dt_bias = LB_TENSOR(weights.dt_bias, LB_BF16, HEADS);
  gating.g = LB_TENSOR(decay, LB_F32, 1, HEADS);
  gating.beta_out = row(beta, HEADS);
  check(lb_gdn_gating(&gating, &context, &error));

  uint16_t* const k = qkv + MIXED;
  static lb_gated_delta_rule_args delta;
  lb_gated_delta_rule_init(&delta, sizeof delta);
  delta.q = LB_TENSOR(qkv, LB_BF16, 1, 1, HEADS, HEAD_SIZE);
  delta.k = LB_TENSOR(k, LB_BF16, 1, 1, HEADS, HEAD_SIZE);
  delta.v = LB_TENSOR(k + MIXED, LB_BF16, 1, 1, HEADS, HEAD_SIZE);
  delta.g = lb_unsqueeze(gating.g, 0, 1);
  delta.beta = lb_unsqueeze(gating.beta_out, 0, 1);
  delta.initial_state = LB_TENSOR(delta_state, LB_F32, 1, HEADS, HEAD_SIZE, HEAD_SIZE);
  delta.final_state = delta.initial_state;
  delta.y = LB_TENSOR(y, LB_BF16, 1, 1, HEADS, HEAD_SIZE);
  delta.l2norm = true;
  check(lb_gated_delta_rule(&delta, &context, &error));
}

static void normalise_and_gate(uint16_t* heads, uint16_t* gate) {
  static lb_fused_rms_norm_args norm;
  lb_fused_rms_norm_init(&norm, sizeof norm);
  norm.x = norm.y = LB_TENSOR(heads, LB_BF16, HEADS, HEAD_SIZE);
  norm.gate = LB_TENSOR(gate, LB_BF16, HEADS, HEAD_SIZE);
  norm.weight = LB_TENSOR(weights.head_norm, LB_BF16, HEAD_SIZE);
  norm.round_before_weight = true;
  check(lb_fused_rms_norm(&norm, &context, &error));
}

static void mixer(void) {
  static uint16_t projected[PROJECTED]; /* q, k and v, the gate, and each head's a and b. */
  static uint16_t qkv[CHANNELS];
  static uint16_t heads[MIXED];
  uint16_t* const gate = projected + CHANNELS;
  join_and_normalise(weights.mixer_norm);
  multiply(projected, branch, weights.mixer_in, MODEL, PROJECTED);
  convolve(qkv, projected);
  scan(heads, qkv, gate + MIXED, gate + MIXED + HEADS);
  normalise_and_gate(heads, gate);
  multiply(branch, heads, weights.mixer_out, MIXED, MODEL);
}

static void mlp(void) {
  static uint16_t hidden[2 * HIDDEN];
  join_and_normalise(weights.mlp_norm);
  multiply(hidden, branch, weights.mlp_in, MODEL, 2 * HIDDEN);
  static lb_swiglu_args gated;
  lb_swiglu_init(&gated, sizeof gated);
  gated.x = row(hidden, 2 * HIDDEN);
  gated.y = row(hidden, HIDDEN);
  check(lb_swiglu(&gated, &context, &error));
  multiply(branch, hidden, weights.mlp_out, HIDDEN, MODEL);
}

/* Stands in for a checkpoint and for the previous layer: bf16 of either sign, from 1/8 to 1/2. */
static void fill(void* values, size_t bytes) {
  static uint32_t seed = 1;
  for (size_t i = 0; i < bytes / sizeof(uint16_t); ++i) {
    seed = seed * 1664525 + 1013904223;
    ((uint16_t*)values)[i] = (uint16_t)(0x3E00 | ((seed >> 16) & 0x80FF));
  }
}

int main(void) {
  lb_context_init(&context, sizeof context);
  context.backend = LB_BACKEND_SCALAR; /* The SIMD kernels give the same bits from more scratch. */
  context.threads = 1;
  context.scratch = scratch;
  context.scratch_bytes = sizeof scratch;
  fill(&weights, sizeof weights);

  uint32_t digest = 0;
  for (int token = 0; token < TOKENS; ++token) {
    fill(stream, sizeof stream);
    fill(branch, sizeof branch);
    mixer();
    mlp();
    for (int i = 0; i < MODEL; ++i) digest = (digest * 31 + stream[i]) * 31 + branch[i];
  }
  printf("streamed %d tokens, digest %08lx\n", TOKENS, (unsigned long)digest);
  return 0;
}
