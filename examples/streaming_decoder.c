/* Decodes through one Gated DeltaNet mixer, a token at a time, in C99 with static buffers only.
 * It prints the same digest on every processor, from a Cortex-M0 to a server. */

#include <lastbit/lastbit.h>
#include <stdio.h>

enum { HEADS = 2, HEAD_SIZE = 16, CHANNELS = 3 * HEADS * HEAD_SIZE, WIDTH = 4, TOKENS = 32 };

/* Weights, in bf16. A real model would keep them in flash. */
static uint16_t conv_weight[WIDTH][CHANNELS];
static uint16_t a_log[HEADS];
static uint16_t dt_bias[HEADS];

/* All that is remembered between tokens. Zeros are a fresh sequence. */
static uint16_t conv_state[CHANNELS][WIDTH - 1];
static float delta_state[HEADS][HEAD_SIZE][HEAD_SIZE];

/* One token: what the layer's input projections give, and what the kernels make of it. */
static uint16_t projected[CHANNELS];
static uint16_t a[HEADS];
static uint16_t b[HEADS];
static uint16_t qkv[3][HEADS][HEAD_SIZE];
static float decay[HEADS];
static uint16_t beta[HEADS];
static uint16_t output[HEADS * HEAD_SIZE];

static unsigned char scratch[1024];
static lb_context context;
static lb_causal_conv1d_update_args conv;
static lb_gdn_gating_args gating;
static lb_gated_delta_rule_args delta;
static lb_error error;

/* The buffers never move, so the arguments are filled in once. */
static void connect_buffers(void) {
  lb_causal_conv1d_update_init(&conv, sizeof conv);
  conv.x = LB_TENSOR(projected, LB_BF16, 1, 1, CHANNELS);
  conv.weight = LB_TENSOR(conv_weight, LB_BF16, WIDTH, CHANNELS);
  conv.state = LB_TENSOR(conv_state, LB_BF16, 1, CHANNELS, WIDTH - 1);
  conv.y = LB_TENSOR(qkv, LB_BF16, 1, 1, CHANNELS);
  conv.activation = LB_ACTIVATION_SILU;

  lb_gdn_gating_init(&gating, sizeof gating);
  gating.a = LB_TENSOR(a, LB_BF16, 1, HEADS);
  gating.b = LB_TENSOR(b, LB_BF16, 1, HEADS);
  gating.A_log = LB_TENSOR(a_log, LB_BF16, HEADS);
  gating.dt_bias = LB_TENSOR(dt_bias, LB_BF16, HEADS);
  gating.g = LB_TENSOR(decay, LB_F32, 1, HEADS);
  gating.beta_out = LB_TENSOR(beta, LB_BF16, 1, HEADS);

  lb_gated_delta_rule_init(&delta, sizeof delta);
  delta.q = LB_TENSOR(qkv[0], LB_BF16, 1, 1, HEADS, HEAD_SIZE);
  delta.k = LB_TENSOR(qkv[1], LB_BF16, 1, 1, HEADS, HEAD_SIZE);
  delta.v = LB_TENSOR(qkv[2], LB_BF16, 1, 1, HEADS, HEAD_SIZE);
  delta.g = lb_unsqueeze(gating.g, 0, 1);
  delta.beta = lb_unsqueeze(gating.beta_out, 0, 1);
  delta.initial_state = LB_TENSOR(delta_state, LB_F32, 1, HEADS, HEAD_SIZE, HEAD_SIZE);
  delta.final_state = delta.initial_state;
  delta.y = LB_TENSOR(output, LB_BF16, 1, 1, HEADS, HEAD_SIZE);
  delta.l2norm = true;

  lb_context_init(&context, sizeof context);
  context.backend = LB_BACKEND_SCALAR; /* The SIMD kernels give the same bits from more scratch. */
  context.threads = 1;
  context.scratch = scratch;
  context.scratch_bytes = sizeof scratch;
}

static bool decode_token(void) {
  return lb_causal_conv1d_update(&conv, &context, &error) == LB_OK &&
         lb_gdn_gating(&gating, &context, &error) == LB_OK &&
         lb_gated_delta_rule(&delta, &context, &error) == LB_OK;
}

/* Stands in for a checkpoint and for the matrix products: values from -1 to 1. */
static void fill(uint16_t* values, int count) {
  static uint32_t seed = 1;
  for (int i = 0; i < count; ++i) {
    seed = seed * 1664525 + 1013904223;
    values[i] = lb_float_to_bf16((float)((int)(seed >> 24) - 128) / 128);
  }
}

static int fail(void) {
  puts(error.message);
  return 1;
}

int main(void) {
  uint32_t digest = 0;
  if (lb_self_test_arithmetic(&error) != LB_OK) return fail();

  for (int tap = 0; tap < WIDTH; ++tap) fill(conv_weight[tap], CHANNELS);
  fill(a_log, HEADS);
  fill(dt_bias, HEADS);
  connect_buffers();

  for (int token = 0; token < TOKENS; ++token) {
    fill(projected, CHANNELS);
    fill(a, HEADS);
    fill(b, HEADS);
    if (!decode_token()) return fail();
    for (int i = 0; i < HEADS * HEAD_SIZE; ++i) digest = digest * 31 + output[i];
  }
  printf("decoded %d tokens, digest %08lx\n", TOKENS, (unsigned long)digest);
  return 0;
}
