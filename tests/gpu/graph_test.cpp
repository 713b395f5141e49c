#include <atomic>

#include "gpu/device.hpp"

namespace lastbit::test {
namespace {

constexpr int64_t kRows = 3;
constexpr int64_t kSlots = 5;
constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 32;
constexpr int64_t kChannels = 3 * kHeads * kWidth;

/// A Gated DeltaNet layer's decoding step: convolution, gating, recurrence.
struct Layer {
  Random random{1};
  Array x = blank(DType::bf16, {kRows, 1, kChannels});
  Array slots = indices_of({0, 0, 0});
  Array weight = normal(random, DType::bf16, {4, kChannels});
  Array conv_state = normal(random, DType::bf16, {kSlots, kChannels, 3});
  Array qkv = blank(DType::bf16, {kRows, 1, kChannels});
  Array per_head = normal(random, DType::f32, {kHeads});
  Array g = blank(DType::f32, {kRows, kHeads});
  Array beta = blank(DType::bf16, {kRows, kHeads});
  Array state = normal(random, DType::f32, {kSlots, kHeads, kWidth, kWidth});
  Array y = blank(DType::bf16, {kRows, 1, kHeads, kWidth});

  std::vector<Call> step() const {
    const Tensor gates = x.select(1, 0).slice(1, 0, kHeads);
    const Tensor parts = Tensor::contiguous(qkv.data, qkv.dtype, {kRows, 1, 3, kHeads, kWidth});
    return {call_of(CausalConv1dUpdateArgs{.x = x,
                                           .weight = weight,
                                           .state = conv_state,
                                           .state_indices = slots,
                                           .y = qkv,
                                           .activation = Activation::silu}),
            call_of(GdnGatingArgs{.a = gates,
                                  .b = gates,
                                  .A_log = per_head,
                                  .dt_bias = per_head,
                                  .g = g,
                                  .beta_out = beta}),
            call_of(GatedDeltaRuleArgs{.q = parts.select(2, 0),
                                       .k = parts.select(2, 1),
                                       .v = parts.select(2, 2),
                                       .g = g.unsqueeze(1),
                                       .beta = beta.unsqueeze(1),
                                       .initial_state = state,
                                       .state_indices = slots,
                                       .y = y,
                                       .l2norm = true})};
  }

  void feed(int64_t token) {
    copy_bits(normal(random, x.dtype, x.dims()), x);
    copy_bits(indices_of({token % kSlots, token % 3 == 0 ? -1 : (token + 1) % kSlots,
                          (token + 3) % kSlots}),
              slots);
  }
};

// The manual quotes this.
Status queue_swiglu(const void* x, void* y, int64_t rows, int64_t width, cudaStream_t stream) {
  return swiglu({.x = Tensor::contiguous(x, DType::bf16, {rows, 2 * width}, Device::cuda),
                 .y = Tensor::contiguous(y, DType::bf16, {rows, width}, Device::cuda)},
                {.stream = stream});
}

CUDA_TEST_CASE("a call returns while its stream is still held up") {
  Random random(2);
  const Array x = normal(random, DType::bf16, {4, 2 * kWidth});
  const Array y = blank(DType::bf16, {4, kWidth});
  const Call call = call_of(SwigluArgs{.x = x, .y = y});
  const Sample expected = result_of(call);
  Mirror mirror;
  const auto args = mirror.on_device(call).at<SwigluArgs>();
  const auto queue = [&] {
    CHECK_OK(queue_swiglu(args.x.data, args.y.data, 4, kWidth, test_stream()));
  };
  const Graph unused(queue);  // CUDA loads a kernel at its first launch, and may wait to do so.

  std::atomic<bool> released = false;
  const auto hold = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
  require(cudaLaunchHostFunc(test_stream(), hold, &released));
  queue();
  CHECK(cudaStreamQuery(test_stream()) == cudaErrorNotReady);
  released = true;
  released.notify_one();
  mirror.download();
  CHECK_OK(outputs_fault(call, expected.call));
}

CUDA_TEST_CASE("a decoding step is captured once and replayed with new tokens and slots") {
  Layer expected;
  Layer layer;
  Mirror mirror;
  std::vector<Call> calls = layer.step();
  for (Call& call : calls) call = mirror.on_device(call);
  const Graph graph([&] {
    for (const Call& call : calls) CHECK_OK(mirror.queue(call));
  });
  for (int64_t token = 0; token < 12; ++token) {
    expected.feed(token);
    for (const Call& call : expected.step()) CHECK_OK(run(call, reference_setting()));
    layer.feed(token);
    mirror.upload(layer.x);
    mirror.upload(layer.slots);
    graph.replay();
    mirror.download();
    CHECK_BITS(layer.y, expected.y);
  }
  CHECK_BITS(layer.conv_state, expected.conv_state);
  CHECK_BITS(layer.state, expected.state);
  CHECK_FALSE(mirror.saw_bad_indices());
}

}  // namespace
}  // namespace lastbit::test
