// Known values, faults that other libraries have had, and bad input.

#include <sys/mman.h>

#include <numeric>

#include "ops/causal_conv1d/calls.hpp"

namespace lastbit::test {
namespace {

using Values = std::vector<double>;

template <class Args>
void check_output(const Args& args, const char* name, const Values& expected) {
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name, ", ", std::string(name));
    Sample result = outputs_of(args, setting);
    const Tensor& got = result.output(name);
    CHECK_BITS(got, array_of(got.dtype, got.dims(), expected));
  }
}

/// One float32 channel whose output's digits show which inputs it read.
struct Digits {
  Source source{0, false};
  const Tensor weight = floats({4, 1}, {1000, 100, 10, 1});

  Tensor floats(const Dims& shape, const Values& values) {
    return source.keep(array_of(DType::f32, shape, values));
  }
  Tensor tokens(const Values& values, int64_t rows = 1) {
    return floats({rows, std::ssize(values) / rows, 1}, values);
  }
  Tensor states(const Values& values, int64_t length = 3) {
    return floats({std::ssize(values) / length, 1, length}, values);
  }
  Tensor indices(const std::vector<int64_t>& values) { return source.keep(indices_of(values)); }
  Tensor ids(const Values& values) {
    return source.keep(array_of(DType::i32, {1, std::ssize(values)}, values));
  }
};

TEST_CASE_FIXTURE(Digits, "causal_conv1d: a later call of several tokens remembers the state") {
  const CausalConv1dArgs first{.x = tokens({1, 2, 3}), .weight = weight, .state_len = 3};
  check_output(first, "y", {1, 12, 123});
  check_output(first, "final_state", {1, 2, 3});
  const CausalConv1dArgs second{
      .x = tokens({4, 5}), .weight = weight, .initial_state = states({1, 2, 3})};
  check_output(second, "y", {1234, 2345});
  check_output(update_of(second, second.initial_state), "y", {1234, 2345});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d: packed sequences do not leak into each other") {
  const Tensor x = tokens({1, 2, 3});
  check_output(CausalConv1dArgs{.x = x, .weight = weight, .cu_seqlens = indices({0, 2, 3})}, "y",
               {1, 12, 3});
  check_output(CausalConv1dArgs{.x = x, .weight = weight, .seq_idx = ids({0, 0, 1})}, "y",
               {1, 12, 3});
}

TEST_CASE_FIXTURE(Digits,
                  "causal_conv1d: with seq_idx the states are the first and last sequence's") {
  CausalConv1dArgs args{.x = tokens({4, 5, 6}),
                        .weight = weight,
                        .initial_state = states({1, 2, 3}),
                        .seq_idx = ids({0, 0, 1})};
  check_output(args, "y", {1234, 2345, 6});
  check_output(args, "final_state", {0, 0, 6});
  CausalConv1dBackwardArgs backward = backward_of(args, tokens({0, 0, 1}));
  backward.d_final_state = states({10, 20, 30});
  check_output(backward, "dx", {0, 0, 31});
  check_output(backward, "d_initial_state", {0, 0, 0});

  args.seq_idx = backward.seq_idx = ids({7, -1, -1});
  check_output(args, "y", {1234, 0, 0});
  check_output(args, "final_state", {2, 3, 4});
  check_output(backward, "dx", {30, 0, 0});
  check_output(backward, "d_initial_state", {0, 10, 20});
  args.seq_idx = ids({-1, -1, -1});
  check_output(args, "final_state", {1, 2, 3});
  args.seq_idx = ids({-1, 0, 0});
  check_output(args, "y", {0, 5, 56});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d: a negative id gives 0 and adds to no gradient") {
  const CausalConv1dArgs args{.x = tokens({1, 2, 3, 4}),
                              .weight = weight,
                              .bias = floats({1}, {0.5}),
                              .seq_idx = ids({7, -1, 7, 8})};
  check_output(args, "y", {1.5, 0, 103.5, 4.5});
  const CausalConv1dBackwardArgs backward = backward_of(args, tokens({1, 2, 3, 4}));
  check_output(backward, "dx", {301, 0, 3, 4});
  check_output(backward, "d_weight", {0, 3, 0, 26});
  check_output(backward, "d_bias", {8});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d: a chunk shorter than the state shifts it") {
  const CausalConv1dArgs args{
      .x = tokens({4}), .weight = weight, .initial_state = states({1, 2, 3})};
  check_output(args, "y", {1234});
  check_output(args, "final_state", {2, 3, 4});
  check_output(update_of(args, args.initial_state), "y", {1234});
  check_output(update_of(args, args.initial_state), "state", {2, 3, 4});
  check_output(CausalConv1dStatesArgs{.x = args.x, .initial_state = args.initial_state},
               "final_state", {2, 3, 4});
  check_output(CausalConv1dStatesArgs{.x = args.x, .state_len = 3}, "final_state", {0, 0, 4});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d: an empty sequence keeps its state") {
  const CausalConv1dArgs args{.x = tokens({1, 2, 3}),
                              .weight = weight,
                              .initial_state = states({1, 1, 1, 4, 5, 6, 7, 8, 9}),
                              .cu_seqlens = indices({0, 2, 2, 3})};
  check_output(args, "y", {1111, 1112, 7893});
  check_output(args, "final_state", {1, 1, 2, 4, 5, 6, 8, 9, 3});
  CausalConv1dBackwardArgs backward = backward_of(args, tokens({0, 0, 0}));
  backward.d_final_state = states({1, 2, 3, 4, 5, 6, 7, 8, 9});
  check_output(backward, "d_initial_state", {0, 0, 1, 4, 5, 6, 0, 7, 8});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d_backward: a short call keeps the final state's gradient") {
  const CausalConv1dBackwardArgs args{.x = tokens({4}),
                                      .weight = weight,
                                      .initial_state = states({1, 2, 3}),
                                      .dy = tokens({0}),
                                      .d_final_state = states({10, 20, 30})};
  check_output(args, "dx", {30});
  check_output(args, "d_initial_state", {0, 10, 20});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d_update: a padding row touches no slot") {
  const CausalConv1dUpdateArgs args{.x = tokens({1, 2}, 2),
                                    .weight = weight,
                                    .state = states({1, 2, 3, 4, 5, 6, 7, 8, 9}),
                                    .state_indices = indices({1, -1})};
  check_output(args, "y", {4561, 0});
  check_output(args, "state", {1, 2, 3, 5, 6, 1, 7, 8, 9});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d_update: a ring is read and written from its position") {
  const CausalConv1dUpdateArgs args{.x = tokens({6, 7}),
                                    .weight = weight,
                                    .state = states({1, 2, 3, 4, 5}, 5),
                                    .cache_seqlens = indices({14})};
  check_output(args, "y", {2346, 3467});
  check_output(args, "state", {7, 2, 3, 4, 6});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d_update: a state's negative zero survives") {
  check_output(
      CausalConv1dUpdateArgs{.x = tokens({-0.0}), .weight = weight, .state = states({1, -0.0, 3})},
      "state", {-0.0, 3, -0.0});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d: bias_first adds the bias first and flushes subnormals") {
  CausalConv1dArgs args{
      .x = tokens({1, 1}), .weight = floats({2, 1}, {1, 1}), .bias = floats({1}, {0x1p24})};
  check_output(args, "y", {0x1p24, 0x1p24 + 2});
  args.order = Order::bias_first;
  check_output(args, "y", {0x1p24, 0x1p24});
  args = {.x = tokens({0x1p-130, 0x1p-126}), .weight = floats({1, 1}, {-0.5})};
  check_output(args, "y", {-0x1p-131, -0x1p-127});
  args.order = Order::bias_first;
  check_output(args, "y", {0.0, -0.0});
}

// The results are an H200's, from fma.rn.ftz.f32 and mul.rn.ftz.f32.
TEST_CASE_FIXTURE(Digits, "causal_conv1d: bias_first rounds to 24 bits before it flushes") {
  // 2^-126 less 1, 1.5, 2 and 3 times 2^-151. IEEE rounds the first three up to 2^-126.
  const Values inputs = {-0x1p-76, -0x1.8p-76, -0x1p-75, -0x1.8p-75};
  const Values results = {0x1p-126, 0, 0, 0};
  for (const int64_t length : {1, 4, 100}) {  // A step, tiles and lines.
    for (size_t i = 0; i < inputs.size(); ++i) {
      const CausalConv1dArgs args{.x = tokens(Values(length, inputs[i])),
                                  .weight = floats({2, 1}, {0, 0x1p-75}),
                                  .bias = floats({1}, {0x1p-126}),
                                  .order = Order::bias_first};
      check_output(args, "y", Values(length, results[i]));
      check_output(update_of(args, states({0}, 1)), "y", Values(length, results[i]));
    }
  }
  const CausalConv1dArgs halved{.x = tokens({0x1.FFFFFEp-126, -0x1.FFFFFEp-126, 0x1p-125}),
                                .weight = floats({1, 1}, {1}),
                                .activation = Activation::silu,
                                .order = Order::bias_first};
  check_output(halved, "y", {0.0, -0.0, 0x1p-126});
}

TEST_CASE_FIXTURE(Digits, "causal_conv1d_backward: sums go by runs of 16, then chunks of 256") {
  // Beside 2^24 a lone 1 is rounded away, and two of them count only if they are added first.
  const auto check_sum = [&](int64_t first, int64_t second, double expected) {
    Values dy(600, 0);
    dy[0] = 0x1p24;
    dy[first] = dy[second] = 1;
    const CausalConv1dBackwardArgs args{.x = tokens(Values(600, 1)),
                                        .weight = floats({1, 1}, {1}),
                                        .bias = floats({1}, {0}),
                                        .dy = tokens(dy)};
    check_output(args, "d_weight", {expected});
    check_output(args, "d_bias", {expected});
  };
  check_sum(14, 15, 0x1p24);
  check_sum(16, 31, 0x1p24 + 2);
  check_sum(31, 32, 0x1p24);
  check_sum(256, 511, 0x1p24 + 2);
  check_sum(511, 512, 0x1p24);
}

TEST_CASE("causal_conv1d: 33 channels at an odd offset in a wider tensor") {
  Source source(1, false);
  for (const DType dtype : kFloatTypes) {
    CausalConv1dArgs args = conv_inputs(source, {2, 21, 33, 4, dtype});
    args.x = source.values(dtype, {2, 21, 51}).slice(2, 7, 40);
    CausalConv1dArgs dense = args;
    dense.x = source.keep(copy_of(args.x));
    Sample expected = outputs_of(dense, reference_setting());
    for (const Setting& setting : backend_settings()) {
      args.y = source.keep(blank(dtype, {2, 21, 37})).slice(2, 3, 36);
      CHECK_OK(run(call_of(args), setting));
      CHECK_BITS(args.y, expected.output("y"));
    }
  }
}

TEST_CASE("causal_conv1d: a batch stride of 2^31 elements does not wrap") {
  if constexpr (sizeof(void*) < 8) return skip("it needs 64-bit addresses");
  constexpr int64_t kStride = int64_t{1} << 31;
  constexpr auto kBytes = static_cast<size_t>(4 * kStride + (1 << 20));
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  Source source(2, false);
  for (const bool time_major : {false, true}) {
    const CausalConv1dArgs dense = conv_inputs(source, {3, 70, 64, 4, DType::bf16, time_major});
    Sample expected = outputs_of(dense, reference_setting());
    CausalConv1dArgs args = dense;
    args.x.data = memory;
    args.x.strides[0] = kStride;
    args.y = args.x;
    args.y.data = static_cast<std::byte*>(memory) + (1 << 16);
    copy_bits(dense.x, args.x);
    for (const Setting& setting : backend_settings()) {
      if (setting.context.backend == Backend::cuda) continue;  // It would copy the gaps.
      copy_bits(blank(DType::bf16, args.y.dims()), args.y);
      CHECK_OK(run(call_of(args), setting));
      CHECK_BITS(args.y, expected.output("y"));
    }
  }
  munmap(memory, kBytes);
}

TEST_CASE("causal_conv1d: lengths around every power of two to 4097") {
  if (backend_settings().size() == 1) return skip("it needs a backend beside the reference");
  Source source(3, false);
  const std::vector<Setting> settings(backend_settings().begin() + 1, backend_settings().end());
  for (int64_t power = 1; power <= 4096; power *= 2) {
    for (const int64_t tokens : {power - 1, power, power + 1}) {
      for (const bool time_major : {false, true}) {
        const ConvShape shape{1, tokens, power > 256 ? 2 : 32, 4, source.dtype(), time_major};
        CausalConv1dArgs args = conv_inputs(source, shape);
        args.initial_state = source.values(shape.dtype, {1, shape.channels, 3});
        Call forward = described(call_of(args));
        Call backward = described(call_of(backward_of(args, conv_tokens(source, shape))));
        for (Tensor* output : {forward.output("y"), backward.output("dx")}) {
          *output = args.x;
          output->data = nullptr;
        }
        Sample expected_forward = result_of(forward);
        Sample expected_backward = result_of(backward);
        for (const Setting& setting : settings) {
          INFO(setting.name, ", ", to_string(backward));
          CHECK_OK(outputs_fault(result_of(forward, setting).call, expected_forward.call));
          CHECK_OK(outputs_fault(result_of(backward, setting).call, expected_backward.call));
        }
      }
    }
  }
}

TEST_CASE("causal_conv1d: 16-bit SiLU is exact where its estimate is furthest off") {
  // Every float32 from 16 to 22, and its negative, is the bias of a channel whose input is 0.
  if (!is_available(Backend::simd)) return skip("it needs a SIMD target");
  constexpr uint32_t kFirst = 0x41800000;
  constexpr int64_t kCount = 0x300000;
  const Array z = blank(DType::f32, {kCount});
  const Array exact = blank(DType::f32, {1, 1, kCount});
  const Array memory = blank(DType::f32, {1, 1, kCount});
  const std::vector<float> zeros(kCount);
  const auto view = [&](const void* data, DType dtype) {
    return Tensor::contiguous(data, dtype, {1, 1, kCount});
  };
  for (const uint32_t sign : {0U, 0x80000000U}) {
    std::iota(static_cast<uint32_t*>(z.data), static_cast<uint32_t*>(z.data) + kCount,
              sign | kFirst);
    for (const Math math : kFlavours) {
      const auto silu = [&](const Tensor& y) {
        return call_of(CausalConv1dArgs{.x = view(zeros.data(), y.dtype),
                                        .weight = view(zeros.data(), y.dtype).select(0, 0),
                                        .bias = z,
                                        .y = y,
                                        .activation = Activation::silu,
                                        .math = math});
      };
      // Float32 outputs are never estimated, and the sweeps tie them to the reference.
      const Setting& fastest = backend_settings().back();
      CHECK_OK(run(silu(exact), fastest));
      for (const DType dtype : {DType::bf16, DType::f16}) {
        const Tensor expected = view(memory.data, dtype);
        const Tensor y = view(static_cast<uint16_t*>(memory.data) + kCount, dtype);
        CHECK_OK(run(call_of(ElementwiseArgs{.x = exact, .y = expected}), fastest));
        for (const Setting& setting : backend_settings()) {
          if (setting.context.backend != Backend::simd) continue;
          INFO(setting.name, ", ", to_string(silu(y)));
          CHECK_OK(run(silu(y), setting));
          CHECK_BITS(y, expected);
        }
      }
    }
  }
}

/// A valid call of three tokens in two packed sequences, with its state in place.
struct Valid : Digits {
  Tensor output(const Dims& shape) { return source.keep(blank(DType::f32, shape)); }

  const Tensor state = states({1, 2, 3, 4, 5, 6});
  CausalConv1dArgs forward{.x = tokens({1, 2, 3}),
                           .weight = weight,
                           .initial_state = state,
                           .cu_seqlens = indices({0, 1, 3}),
                           .y = output({1, 3, 1}),
                           .final_state = state};

  /// Whatever is wrong with the forward call's inputs is wrong with the backward call's too.
  void check_both_refuse(std::initializer_list<const char*> words) {
    CHECK_REFUSED(forward, words);
    CausalConv1dBackwardArgs backward = backward_of(forward, forward.x);
    backward.dx = forward.y;
    CHECK_REFUSED(backward, words);
  }
};

TEST_CASE_FIXTURE(Valid, "causal_conv1d: bad offsets") {
  const auto check = [&](const Tensor& offsets, std::initializer_list<const char*> words) {
    forward.cu_seqlens = offsets;
    check_both_refuse(words);
    const CausalConv1dStatesArgs args{
        .x = forward.x, .initial_state = state, .cu_seqlens = offsets, .final_state = state};
    CHECK_REFUSED(args, words);
  };
  check(indices({0, 4, 3}), {"cu_seqlens", "never fall", "3 after 4"});
  check(indices({0, -1, 3}), {"cu_seqlens", "never fall", "-1 after 0"});
  check(indices({0, 1, 4}), {"cu_seqlens", "last offset of 3", "got 4"});
  check(indices({0, 1, 2}), {"cu_seqlens", "last offset of 3", "got 2"});
  check(indices({1, 2, 3}), {"cu_seqlens", "first offset of 0", "got 1"});
  check(indices({}), {"cu_seqlens", "at least one offset"});
  check(indices({0, 3}), {"initial_state", "[1, 1, 3]", "got [2, 1, 3]"});
  forward.x = tokens({1, 2}, 2);
  check(indices({0, 1, 1}), {"cu_seqlens", "a batch of 1", "got 2"});
}

TEST_CASE_FIXTURE(Valid, "causal_conv1d: bad shapes, states and options") {
  SUBCASE("a state that is too short") {
    forward.initial_state = forward.final_state = state.slice(2, 0, 2);
    check_both_refuse({"initial_state", "at least 3", "got 2"});
  }
  SUBCASE("state_len") {
    forward.state_len = 2;
    CHECK_REFUSED(forward, {"state_len", "at least 3", "got 2"});
    forward.state_len = 4;
    CHECK_REFUSED(forward, {"initial_state", "[2, 1, 4]", "got [2, 1, 3]"});
  }
  SUBCASE("states of different lengths") {
    forward.final_state = output({2, 1, 4});
    CHECK_REFUSED(forward, {"final_state", "[2, 1, 3]", "got [2, 1, 4]"});
  }
  SUBCASE("weights") {
    forward.weight = weight.transpose(0, 1);
    check_both_refuse({"weight", "[W, D]", "got [1, 4]"});
    forward.weight = weight.slice(0, 0, 0);
    check_both_refuse({"weight", "at least 1", "got 0"});
  }
  SUBCASE("bias") {
    forward.bias = floats({2}, {1, 2});
    check_both_refuse({"bias", "[D] = [1]", "got [2]"});
  }
  SUBCASE("residual") {
    forward.residual = tokens({1, 2});
    check_both_refuse({"residual", "[1, 3, 1]", "got [1, 2, 1]"});
  }
  SUBCASE("seq_idx") {
    forward.seq_idx = ids({0, 0, 1});
    check_both_refuse({"cu_seqlens", "since seq_idx is given"});
    forward.cu_seqlens = {};
    forward.seq_idx = ids({0, 0});
    check_both_refuse({"seq_idx", "[1, 3]", "got [1, 2]"});
  }
  SUBCASE("bias_first in another flavour") {
    forward.order = Order::bias_first;
    forward.math = Math::portable;
    check_both_refuse({"math", "cuda_fast", "got portable"});
  }
  SUBCASE("y in place of x") {
    forward.y = forward.x;
    CHECK_REFUSED(forward, {"y", "no overlap with x"});
  }
}

TEST_CASE_FIXTURE(Valid, "causal_conv1d_update: bad slots, positions and states") {
  CausalConv1dUpdateArgs args{
      .x = tokens({1, 2}, 2), .weight = weight, .state = state, .y = output({2, 1, 1})};
  args.state_indices = indices({0, 2});
  CHECK_REFUSED(args, {"state_indices", "slots below 2", "got 2 at index 1"});
  args.state_indices = indices({1, 1});
  CHECK_REFUSED(args, {"state_indices", "distinct", "got 1 again"});
  args.state_indices = indices({1});
  CHECK_REFUSED(args, {"state_indices", "[2]", "got [1]"});
  args.state_indices = {};
  args.cache_seqlens = indices({3, -1});
  CHECK_REFUSED(args, {"cache_seqlens", "at least 0", "got -1"});
  args.cache_seqlens = {};
  args.state = state.slice(2, 0, 2);
  CHECK_REFUSED(args, {"state", "at least 3", "got 2"});
  args.state = state.slice(0, 0, 1);
  CHECK_REFUSED(args, {"state", "[2, 1, 3]", "got [1, 1, 3]"});
  args.state = {};
  CHECK_REFUSED(args, {"state", "got none"});
}

TEST_CASE_FIXTURE(Valid, "causal_conv1d_backward: gradients without their inputs") {
  CausalConv1dBackwardArgs args{.x = forward.x, .weight = weight, .dy = forward.x, .dx = forward.y};
  args.d_bias = output({1});
  CHECK_REFUSED(args, {"bias", "since d_bias is given"});
  args.d_bias = {};
  args.d_initial_state = output({1, 1, 3});
  CHECK_REFUSED(args, {"initial_state", "since d_initial_state is given"});
  args.initial_state = states({1, 2, 3});
  args.d_final_state = states({1, 2, 3, 4}, 4);
  CHECK_REFUSED(args, {"d_final_state", "[1, 1, 3]", "got [1, 1, 4]"});
  args.dy = source.keep(full(DType::bf16, {1, 3, 1}, 1));
  CHECK_REFUSED(args, {"dy", "f32", "got bf16"}, Code::invalid_dtype);
}

}  // namespace
}  // namespace lastbit::test
