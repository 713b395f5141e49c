#include "gpu/ops/causal_conv1d/common.cuh"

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
  if (s.slot < 0) {
    for (int64_t token = 0; token < s.end; ++token) put(0.0F, conv.y, row, token, channel);
    return;
  }
  const Tensor& state = conv.initial_state;
  const auto length = static_cast<int>(least(conv.state_length(), kTaps + 1));
  Bits<1> stored[kTaps] = {};  // The window as the state holds it.
#pragma unroll
  for (int age = 1; age <= kHistory; ++age) {
    if (age <= length) stored[kTaps - age] = fetch_one(state, conv.state_offset(s, age, channel));
  }
  Bits<1> next = fetch_one(conv.x, offset_of(conv.x, row, 0, channel));
  const Filter filter = Filter::read(conv, channel);
  auto window = make_pack<kTaps>([&](int j) { return widen_one(state.dtype, stored[j]); });
#pragma unroll 1
  for (int64_t token = 0; token < s.end; ++token) {
#pragma unroll
    for (int j = 0; j < kHistory; ++j) {
      window[j] = window[j + 1];
      stored[j] = stored[j + 1];
    }
    window[kHistory] = widen_one(conv.x.dtype, next);
    stored[kHistory] = converted(next, conv.x.dtype, state.dtype);
    if (token + 1 < s.end) next = fetch_one(conv.x, offset_of(conv.x, row, token + 1, channel));
    const auto taps = static_cast<int>(conv.taps());
    conv.finish(filter.sum(conv.order, taps, [&](int j) { return window[j]; }), row, token,
                channel);
  }
  if (length > kTaps || conv.cache_seqlens.present()) return conv.write_state(s, channel);
#pragma unroll
  for (int age = 1; age <= kTaps; ++age) {
    if (age > length) break;
    deposit(state.dtype, state.data, offset_of(state, s.slot, channel, length - age),
            stored[kTaps - age]);
  }
}

}  // namespace

void run(const CausalConv1dUpdateArgs& args, Queue& queue) {
  const Conv conv(problem_of(args));
  queue.check_serving(problem_of(args).serving(), {}, conv.tokens());
  queue.check_range(args.cache_seqlens);
  if (conv.y.size() == 0) return;
  if (conv.tokens() <= kFewTokens && conv.taps() <= kTaps) {
    queue.launch(conv_step_kernel, threads_for(conv.sequences * conv.channels(), kThreads), conv,
                 Divisor(conv.channels()));
  } else {
    queue_outputs(queue, conv);
    queue_states(queue, conv);
  }
}

}  // namespace lastbit::detail::gpu
