#include "gpu/ops/causal_conv1d/common.cuh"

namespace lastbit::detail::gpu {
namespace {

__global__ void conv_states_kernel(LASTBIT_IN_PLACE Conv conv, Divisor channels) {
  const auto [index, channel] = channels.divide(thread_index());
  if (index >= conv.sequences) return;
  const ConvSequence sequence = conv.sequence(index);
  if (sequence.slot >= 0) conv.write_state(conv.ids().trimmed(sequence), channel);
}

}  // namespace

void queue_states(Queue& queue, const Conv& conv) {
  if (conv.final_state.size() == 0) return;
  queue.launch(conv_states_kernel, threads_for(conv.sequences * conv.channels()), conv,
               Divisor(conv.channels()));
}

void run(const CausalConv1dStatesArgs& args, Queue& queue) {
  const Conv conv(problem_of(args));
  queue.check_offsets(conv.cu_seqlens, conv.tokens());
  queue_states(queue, conv);
}

}  // namespace lastbit::detail::gpu
