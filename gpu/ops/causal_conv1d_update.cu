#include "gpu/ops/causal_conv1d.cuh"

namespace lastbit::detail::gpu {
namespace {

/// With more tokens than this, the prefill kernels are the faster.
constexpr int64_t kFewTokens = 8;
constexpr int kThreads = 128;

/// A decoding step in one launch: a thread convolves one channel of a row and advances its state.
__global__ void conv_step_kernel(LASTBIT_IN_PLACE Conv conv, Divisor channels) {
  const auto [row, channel] = channels.divide(thread_index());
  if (row >= conv.sequences) return;
  const ConvSequence s = conv.sequence(row);
  const auto taps = static_cast<int>(conv.taps());
  Bits<1> history[kHistory] = {};
#pragma unroll
  for (int j = 0; j < kHistory; ++j) {
    if (s.slot >= 0 && j + taps >= kTaps) {
      history[j] = fetch_one(conv.initial_state, conv.state_offset(s, kHistory - j, channel));
    }
  }
  Bits<1> next = fetch_one(conv.x, offset_of(conv.x, row, 0, channel));
  Filter filter;
  filter.read(conv, channel);
  float window[kTaps];
#pragma unroll
  for (int j = 0; j < kHistory; ++j) window[j] = widen_one(conv.initial_state.dtype, history[j]);
#pragma unroll 1
  for (int64_t token = 0; token < s.end; ++token) {
    window[kHistory] = widen_one(conv.x.dtype, next);
    if (token + 1 < s.end) next = fetch_one(conv.x, offset_of(conv.x, row, token + 1, channel));
    const float z = filter.sum(conv.order, taps, [&](int j) { return window[j]; });
    float y = conv_activate(conv.activation, conv.order, conv.math, z);
    if (conv.residual.present()) {
      y = conv_add_residual(conv.order, y, get(conv.residual, row, token, channel));
    }
    put(s.slot < 0 ? 0.0F : y, conv.y, row, token, channel);
#pragma unroll
    for (int j = 0; j < kHistory; ++j) window[j] = window[j + 1];
  }
  if (s.slot >= 0) conv.write_state(s, channel);
}

}  // namespace

size_t scratch(const CausalConv1dUpdateArgs& /*args*/) { return 0; }

Status run(const CausalConv1dUpdateArgs& args, const Context& context) {
  const Conv conv(problem_of(args));
  Queue queue("causal_conv1d_update", context);
  queue.check_slots(args.state_indices, args.state.shape[0]);
  queue.check_not_negative(args.cache_seqlens);
  if (conv.y.size() == 0) return queue.status();
  if (conv.tokens() <= kFewTokens && conv.taps() <= kTaps) {
    queue.launch(conv_step_kernel, threads_for(conv.sequences * conv.channels(), kThreads), conv,
                 Divisor(conv.channels()));
  } else {
    queue_outputs(queue, conv);
    queue_states(queue, conv);
  }
  return queue.status();
}

}  // namespace lastbit::detail::gpu
