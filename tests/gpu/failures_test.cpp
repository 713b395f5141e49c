#include <sys/mman.h>

#include <string_view>

#include "gpu/device.hpp"
#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

bool mentions(const Status& status, std::string_view text) {
  return std::string_view(status.message()).find(text) != std::string_view::npos;
}

/// Returns whether the call has any indices.
bool spoil_indices(const Call& call, Random& random) {
  bool found = false;
  for (const TensorField& field : call.operation().tensors) {
    const Tensor& indices = call.tensor(field);
    if (field.role != Role::index || indices.size() == 0) continue;
    found = true;
    const bool wide = indices.dtype == DType::i64;
    for (int64_t count = random.between(1, 3); count > 0; --count) {
      const int64_t place = random.between(0, indices.size() - 1);
      const auto other =
          static_cast<int64_t>(value_at(indices, random.between(0, indices.size() - 1)));
      const int64_t value =
          random.pick<int64_t>({-1, other, other % 1000 + 1, random.between(-50, 5000),
                                wide ? INT64_MAX - 1024 : INT32_MAX, wide ? INT64_MIN : INT32_MIN});
      set_bits(indices, place, static_cast<uint64_t>(value));
    }
  }
  return found;
}

bool has_work(const Call& call) {
  for (const TensorField& field : call.operation().tensors) {
    if (field.is_written() && call.tensor(field).size() > 0) return true;
  }
  return false;
}

CUDA_TEST_CASE(
    "bad indices on the device are reported, and nothing outside the outputs is written") {
  for (const char* name : {"causal_conv1d", "causal_conv1d_states", "causal_conv1d_update",
                           "causal_conv1d_backward", "mamba3_siso", "gated_delta_rule",
                           "selective_scan", "rope", "expert_matmul", "dequantize"}) {
    const Generator generator = find_generator(*find_operation(name));
    REQUIRE(generator != nullptr);
    int refusals = 0;
    for (uint64_t seed = 0; seed < 400; ++seed) {
      Source source(seed, seed % 16 == 0);
      Sample sample(generator(source));
      if (!has_work(sample.call) || !spoil_indices(sample.call, source)) continue;
      INFO("seed ", seed, ": ", to_string(sample.call));
      const bool refused = !run(Sample(sample.call).call, reference_setting()).ok();
      refusals += refused ? 1 : 0;
      sample.remember();
      Mirror mirror;
      CHECK_OK(mirror.queue(mirror.on_device(sample.call)));
      mirror.download();
      CHECK_OK(sample.stray_writes());
      REQUIRE(mirror.saw_bad_indices() == refused);
    }
    CHECK(refusals > 10);
  }
}

CUDA_TEST_CASE("lack of device memory is a status, and the next call works") {
  size_t free_bytes = 0;
  size_t bytes = 0;
  require(cudaMemGetInfo(&free_bytes, &bytes));
  bytes *= 2;
  void* const untouchable =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(untouchable != MAP_FAILED);
  const Tensor huge =
      Tensor::contiguous(untouchable, DType::f32, {static_cast<int64_t>(bytes / 4)});
  const Status status = elementwise({.x = huge, .y = huge}, {.backend = Backend::cuda});
  munmap(untouchable, bytes);
  CHECK(status.code() == Code::out_of_memory);
  CHECK(mentions(status, "elementwise: allocating device memory"));
  CHECK(cudaGetLastError() == cudaSuccess);

  const Array y = blank(DType::f32, {5});
  const Array x = full(DType::f32, {5}, 3);
  CHECK_OK(elementwise({.x = x, .y = y}, {.backend = Backend::cuda}));
  CHECK_BITS(y, x);
}

CUDA_TEST_CASE("another CUDA error is a status too") {
  const Array x = full(DType::f32, {5}, 3);
  Status status;
  CHECK_THROWS(Graph([&] {  // Offloading allocates, which a capture forbids.
    status = elementwise({.x = x, .y = x, .function = Function::exp_fast},
                         {.backend = Backend::cuda, .stream = test_stream()});
  }));
  cudaGetLastError();
  CHECK(status.code() == Code::device_error);
  CHECK(mentions(status, "cudaErrorStreamCapture"));
  CHECK_BITS(x, full(DType::f32, {5}, 3));
}

CUDA_TEST_CASE("device tensors need the caller's scratch, and the CUDA backend") {
  const Array x = full(DType::f32, {1, 8, 4}, 1);
  const Array weight = full(DType::f32, {4, 4}, 1);
  const Sample sample(
      described(call_of(CausalConv1dBackwardArgs{.x = x, .weight = weight, .dy = x})));
  Mirror mirror;
  const Call call = mirror.on_device(sample.call);
  CHECK(mentions(call.run(), "scratch: expected at least"));
  CHECK(mentions(call.run({.backend = Backend::scalar}), "backend: expected cuda"));
}

CUDA_TEST_CASE("keys too wide for the device are refused with the limit") {
  Source source(0, false);
  const Sample sample(described(call_of(delta_inputs(source, {.key_width = 9000}))));
  const Status status = sample.call.run({.backend = Backend::cuda});
  CHECK(status.code() == Code::invalid_argument);
  CHECK(mentions(status, "k: expected on this GPU a last axis of at most"));
  CHECK(mentions(status, "got 9000"));
}

}  // namespace
}  // namespace lastbit::test
