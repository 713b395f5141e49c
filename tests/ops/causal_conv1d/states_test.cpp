// How calls combine: splits, packing, batches and threads never change a bit.

#include <algorithm>

#include "ops/causal_conv1d/calls.hpp"

namespace lastbit::test {
namespace {

/// Calls body(source, setting) for each backend and a few seeds.
template <class Body>
void for_each_trial(int seeds, const Body& body) {
  for (const Setting& setting : backend_settings()) {
    for (int seed = 0; seed < seeds; ++seed) {
      INFO(setting.name, ", seed ", seed);
      Source source(static_cast<uint64_t>(seed), false);
      body(source, setting);
    }
  }
}

Tensor tokens_of(const Tensor& tensor, int64_t begin, int64_t end) {
  return tensor.present() ? tensor.slice(1, begin, end) : tensor;
}

Tensor row_of(const Tensor& tensor, int64_t row) {
  return tensor.present() ? tensor.slice(0, row, row + 1) : tensor;
}

CausalConv1dArgs part_of(CausalConv1dArgs args, int64_t begin, int64_t end) {
  args.x = tokens_of(args.x, begin, end);
  args.residual = tokens_of(args.residual, begin, end);
  args.cu_seqlens = {};
  return args;
}

Tensor random_state(Source& source, const ConvShape& shape, int64_t sequences) {
  return source.values(shape.dtype,
                       {sequences, shape.channels, shape.taps + source.between(-1, 1)});
}

TEST_CASE("causal_conv1d: any split into prefills and updates gives the bits of one call") {
  for_each_trial(60, [](Source& source, const Setting& setting) {
    const ConvShape shape = random_conv_shape(source);
    CausalConv1dArgs args = conv_inputs(source, shape);
    args.initial_state = random_state(source, shape, shape.batch);
    Sample whole = outputs_of(args, setting);
    const Array y = blank(shape.dtype, args.x.dims());
    const Array state = copy_of(args.initial_state);
    const int64_t longest = source.pick({1, 5, 100});
    for (int64_t begin = 0, end = 0; begin < shape.tokens; begin = end) {
      end = std::min(shape.tokens, begin + source.between(0, longest));
      CausalConv1dArgs prefill = part_of(args, begin, end);
      CausalConv1dUpdateArgs update = update_of(prefill, state);
      prefill.initial_state = prefill.final_state = state;
      prefill.y = update.y = tokens_of(y, begin, end);
      CHECK_OK(run(source.chance(0.5) ? call_of(prefill) : call_of(update), setting));
    }
    CHECK_BITS(y, whole.output("y"));
    CHECK_BITS(state, whole.output("final_state"));
    const CausalConv1dStatesArgs states{.x = args.x, .initial_state = args.initial_state};
    CHECK_BITS(outputs_of(states, setting).output("final_state"), state);
  });
}

TEST_CASE("causal_conv1d_update: a ring or a float32 state gives the bits of one call") {
  for_each_trial(30, [](Source& source, const Setting& setting) {
    const ConvShape shape = random_conv_shape(source);
    const CausalConv1dArgs args = conv_inputs(source, shape);
    const Array y = blank(shape.dtype, args.x.dims());
    const Array state = full(source.pick({shape.dtype, DType::f32}),
                             {shape.batch, shape.channels, shape.taps + source.between(-1, 4)}, 0);
    const bool ring = source.chance(0.7);
    for (int64_t begin = 0, end = 0; begin < shape.tokens; begin = end) {
      end = std::min(shape.tokens, begin + source.between(1, 12));
      const Array positions = full(DType::i64, {shape.batch}, static_cast<double>(begin));
      CausalConv1dUpdateArgs update = update_of(part_of(args, begin, end), state);
      if (ring) update.cache_seqlens = positions;
      update.y = tokens_of(y, begin, end);
      CHECK_OK(run(call_of(update), setting));
    }
    CHECK_BITS(y, outputs_of(args, setting).output("y"));
  });
}

TEST_CASE("causal_conv1d: packed sequences equal separate ones, forward and backward") {
  for_each_trial(40, [](Source& source, const Setting& setting) {
    ConvShape shape = random_conv_shape(source);
    shape.batch = 1;
    const int64_t sequences = source.between(1, 5);
    const std::vector<int64_t> offsets = conv_offsets(source, shape.tokens, sequences);
    CausalConv1dArgs args = conv_inputs(source, shape);
    Tensor d_final_state;
    const bool by_ids = source.chance(0.35);
    if (by_ids) {
      std::vector<double> ids;
      for (int64_t i = 0; i < sequences; ++i) ids.resize(offsets[i + 1], static_cast<double>(i));
      args.seq_idx = source.keep(array_of(DType::i32, {1, shape.tokens}, ids));
    } else {
      args.cu_seqlens = source.keep(indices_of(offsets));
      args.initial_state = random_state(source, shape, sequences);
      d_final_state = source.values(shape.dtype, args.initial_state.dims());
    }
    CausalConv1dBackwardArgs backward = backward_of(args, conv_tokens(source, shape));
    backward.d_final_state = d_final_state;
    Sample packed = outputs_of(args, setting);
    Sample gradients = outputs_of(backward, setting);
    for (int64_t i = 0; i < sequences; ++i) {
      const auto cut = [&](const Tensor& t) { return tokens_of(t, offsets[i], offsets[i + 1]); };
      CausalConv1dArgs part = part_of(args, offsets[i], offsets[i + 1]);
      part.seq_idx = {};
      part.initial_state = row_of(args.initial_state, i);
      CausalConv1dBackwardArgs part_backward = backward_of(part, cut(backward.dy));
      part_backward.d_final_state = row_of(d_final_state, i);
      Sample alone = outputs_of(part, setting);
      Sample own = outputs_of(part_backward, setting);
      CHECK_BITS(cut(packed.output("y")), alone.output("y"));
      CHECK_BITS(cut(gradients.output("dx")), own.output("dx"));
      if (by_ids) continue;
      CHECK_BITS(row_of(packed.output("final_state"), i), alone.output("final_state"));
      CHECK_BITS(row_of(gradients.output("d_initial_state"), i), own.output("d_initial_state"));
    }
  });
}

TEST_CASE("causal_conv1d: a sequence alone equals it among 63 others") {
  for_each_trial(8, [](Source& source, const Setting& setting) {
    const ConvShape shape{64,
                          source.pick({1, 1, 7, 50}),
                          source.pick({5, 32}),
                          4,
                          source.dtype(),
                          source.chance(0.5)};
    CausalConv1dArgs args = conv_inputs(source, shape);
    args.initial_state = random_state(source, shape, shape.batch);
    const Tensor dy = conv_tokens(source, shape);
    const int64_t row = source.between(0, 63);
    CausalConv1dArgs alone = args;
    for (Tensor* tensor : {&alone.x, &alone.residual, &alone.initial_state}) {
      *tensor = row_of(*tensor, row);
    }
    const auto check = [&](const auto& batch, const auto& single, const char* name) {
      CHECK_BITS(row_of(outputs_of(batch, setting).output(name), row),
                 outputs_of(single, setting).output(name));
    };
    check(args, alone, "y");
    check(update_of(args, args.initial_state), update_of(alone, alone.initial_state), "y");
    check(backward_of(args, dy), backward_of(alone, row_of(dy, row)), "dx");
  });
}

TEST_CASE("causal_conv1d_backward: 1 to 7 threads give the same bits") {
  // Enough chunks for several rounds of partial sums, and enough channels for several blocks.
  for (const ConvShape& shape :
       {ConvShape{3, 1700, 33, 4, DType::bf16, false}, ConvShape{2, 300, 70, 3, DType::f32, true},
        ConvShape{40, 2, 1100, 4, DType::f16, false}}) {
    Source source(static_cast<uint64_t>(shape.tokens), true);
    CausalConv1dArgs forward = conv_inputs(source, shape);
    forward.activation = Activation::silu;
    forward.bias = source.values(DType::f32, {shape.channels});
    const CausalConv1dBackwardArgs args = backward_of(forward, conv_tokens(source, shape));
    const Sample expected = outputs_of(args, reference_setting());
    for (Setting setting : backend_settings()) {
      setting.context.min_work_per_thread = 1;
      for (setting.context.threads = 1; setting.context.threads <= 7; ++setting.context.threads) {
        INFO(setting.name, ", threads ", setting.context.threads);
        CHECK_OK(outputs_fault(outputs_of(args, setting).call, expected.call));
      }
    }
  }
}

TEST_CASE("causal_conv1d: scratch space does not grow with batch or length") {
  const auto scratch = [](const Context& context, int64_t batch, int64_t tokens) {
    const Tensor x = Tensor::contiguous(nullptr, DType::bf16, {batch, tokens, 4096});
    const CausalConv1dArgs args{.x = x,
                                .weight = Tensor::contiguous(nullptr, DType::bf16, {4, 4096}),
                                .activation = Activation::silu};
    std::pair<size_t, size_t> bytes;
    CHECK_OK(described(call_of(args)).scratch_size(context, bytes.first));
    CHECK_OK(described(call_of(backward_of(args, x))).scratch_size(context, bytes.second));
    return bytes;
  };
  for (const Setting& setting : backend_settings()) {
    CHECK(scratch(setting.context, 4, 4096) == scratch(setting.context, 64, 1 << 20));
  }
}

}  // namespace
}  // namespace lastbit::test
