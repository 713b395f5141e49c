#include "gpu/ops/causal_conv1d/backward.cuh"

namespace lastbit::detail::gpu {
namespace {

using Args = CausalConv1dBackwardArgs;
constexpr int kThreads = 64;  // For kernels with few threads, which should still spread out.

__global__ void dx_strided(LASTBIT_IN_PLACE ConvBackward b, Elements elements) {
  int64_t row, token, channel;
  if (!elements.locate(row, token, channel)) return;
  put(b.input_gradient(b.conv.sequence_of(row, token), token, channel), b.dx, row, token, channel);
}

__global__ void chunk_sums_strided(LASTBIT_IN_PLACE ConvBackward b, Divisor sums) {
  const auto [line, channel] = b.channels.divide(thread_index());
  const auto [chunk, tap] = sums.divide(line);
  if (chunk >= b.chunks()) return;
  const auto [row, index] = b.chunks_per_row.divide(chunk);
  const int64_t end = least((index + 1) * kConvChunkTokens, b.conv.tokens());
  ConvSequence s = {};
  float total = 0.0F;
  float run = 0.0F;
#pragma unroll 1
  for (int64_t token = index * kConvChunkTokens; token < end; ++token) {
    if (token >= s.end) s = b.conv.sequence_of(row, token);
    if (token % kConvRunTokens == 0) {
      total += run;
      run = 0.0F;
    }
    const bool is_input = tap < b.conv.taps() && !b.conv.ids().is_padding(s, token);
    run = fma(b.gradient(s, token, channel),
              is_input ? b.conv.tap_input(s, token, channel, tap) : 1.0F, run);
  }
  b.chunk_sum(chunk, tap, channel) = total + run;
}

__global__ void parameters_kernel(LASTBIT_IN_PLACE ConvBackward b) {
  const auto [tap, channel] = b.channels.divide(thread_index());
  if (tap > b.conv.taps()) return;
  float total = 0.0F;
#pragma unroll 32
  for (int64_t chunk = 0; chunk < b.chunks(); ++chunk) total += b.chunk_sum(chunk, tap, channel);
  if (tap < b.conv.taps() && b.d_weight.present()) put(total, b.d_weight, tap, channel);
  if (tap == b.conv.taps() && b.d_bias.present()) put(total, b.d_bias, channel);
}

/// The inputs that a state holds: with `final`, dx again for each sequence's last ones.
__global__ void state_inputs_kernel(LASTBIT_IN_PLACE ConvBackward b, Elements elements,
                                    bool final) {
  int64_t index, channel, position;
  if (!elements.locate(index, channel, position)) return;
  const ConvSequence s = b.conv.sequence(index);
  const ConvSequence trimmed = b.conv.ids().trimmed(s);
  const int64_t oldest = trimmed.end - b.d_final_state.shape[2];
  const int64_t token = position + (final ? oldest : s.begin - b.conv.state_length());
  if (final && token < s.begin) return;
  float du = b.input_gradient(s, token, channel);
  if (b.d_final_state.present() && token >= oldest && b.conv.ids().keeps(trimmed, token)) {
    du += get(b.d_final_state, s.slot, channel, token - oldest);
  }
  final ? put(du, b.dx, s.row, token, channel)
        : put(du, b.d_initial_state, index, channel, position);
}

__global__ void d_residual_kernel(LASTBIT_IN_PLACE ConvBackward b, Elements elements) {
  int64_t row, token, channel;
  if (!elements.locate(row, token, channel)) return;
  const int64_t to = offset_of(b.d_residual, row, token, channel);
  if (b.conv.ids().is_padding({.row = row}, token)) return store(b.d_residual, to, 0.0F);
  copy_element(b.dy, offset_of(b.dy, row, token, channel), b.d_residual, to);
}

void queue_d_residual(Queue& queue, const ConvBackward& b) {
  const auto are_dense = [&](int first, int second) {
    return b.dy.transpose(first, second).is_contiguous() &&
           b.d_residual.transpose(first, second).is_contiguous();
  };
  if (b.d_residual.size() == 0 || !queue.ok()) return;
  if (!b.conv.seq_idx.present() && (are_dense(1, 1) || are_dense(1, 2))) {
    queue.check(cudaMemcpyAsync(b.d_residual.data, b.dy.data,
                                static_cast<size_t>(b.dy.size() * size_of(b.dy.dtype)),
                                cudaMemcpyDeviceToDevice, queue.stream()),
                "copying dy");
  } else {
    queue.launch(d_residual_kernel, threads_for(b.dy.size()), b, Elements(b.d_residual));
  }
}

bool wants_parameters(const Args& a) { return a.d_weight.present() || a.d_bias.present(); }

}  // namespace

size_t scratch(const Args& a) {
  if (!wants_parameters(a) || a.x.size() == 0) return 0;
  const int64_t chunks = a.x.shape[0] * ceil_div(a.x.shape[1], kConvChunkTokens);
  const int64_t sums = saturating_product(chunks * a.x.width(), a.weight.shape[0] + 1);
  return static_cast<size_t>(sums) * sizeof(float);
}

void run(const Args& a, Queue& queue) {
  const ConvBackward b{Conv(problem_of(a)),
                       a.dy,
                       a.d_final_state,
                       a.dx,
                       a.d_weight,
                       a.d_bias,
                       a.d_residual,
                       a.d_initial_state,
                       wants_parameters(a) ? reinterpret_cast<float*>(queue.scratch()) : nullptr,
                       Divisor(ceil_div(a.x.shape[1], kConvChunkTokens)),
                       Divisor(a.x.width())};
  const Conv& conv = b.conv;
  const int64_t sums = (conv.taps() + 1) * conv.channels();
  queue.check_offsets(conv.cu_seqlens, conv.tokens());
  if (conv.sequences == 0 && a.x.size() > 0) return;  // The offsets are bad.
  if (conv.taps() <= kTaps) {
    (runs_along_tokens(a.x) ? queue_backward_along_tokens : queue_backward_across_channels)(queue,
                                                                                            b);
  } else {
    queue.launch(dx_strided, threads_for(a.dx.size()), b, Elements(a.dx));
    if (wants_parameters(a)) {
      queue.launch(chunk_sums_strided, threads_for(b.chunks() * sums, kThreads), b,
                   Divisor(conv.taps() + 1));
    }
  }
  queue.launch(state_inputs_kernel, threads_for(a.d_final_state.size()), b,
               Elements(a.d_final_state), true);
  if (wants_parameters(a)) queue.launch(parameters_kernel, threads_for(sums, kThreads), b);
  queue.launch(state_inputs_kernel, threads_for(a.d_initial_state.size()), b,
               Elements(a.d_initial_state), false);
  queue_d_residual(queue, b);
}

}  // namespace lastbit::detail::gpu
