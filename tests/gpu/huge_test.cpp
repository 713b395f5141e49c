// Tensors of more than 2^31 elements, made on the device by repeating a small call's.

#include <algorithm>
#include <string_view>

#include "gpu/device.hpp"
#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

constexpr int64_t kLeastElements = (int64_t{1} << 31) + (int64_t{1} << 24);
constexpr size_t kNeededBytes = size_t{20} << 30;

size_t bytes_of(const Tensor& tensor) {
  return static_cast<size_t>(tensor.size() * size_of(tensor.dtype));
}

/// `repeated` names the tensors whose first axis is the batch, the largest first. All tensors are
/// dense, and that axis is their outermost.
void check_repeated(const Call& small, std::initializer_list<std::string_view> repeated) {
  INFO(to_string(small));
  const Sample expected = result_of(small);
  const Sample got(small);
  Mirror mirror;
  Call call = mirror.on_device(got.call);
  const int64_t copies = kLeastElements / call.input(*repeated.begin())->size() + 1;
  std::vector<std::shared_ptr<std::byte>> memory;
  std::vector<const TensorField*> outputs;
  for (const TensorField& field : call.operation().tensors) {
    if (std::ranges::find(repeated, field.name) == repeated.end()) continue;
    Tensor& tensor = call.tensor(field);
    const size_t one = bytes_of(tensor);
    const size_t all = one * static_cast<size_t>(copies);
    std::byte* const data = memory.emplace_back(device_memory(all)).get();
    require(cudaMemcpyAsync(data, tensor.data, one, cudaMemcpyDefault, test_stream()));
    for (size_t done = one; done < all; done *= 2) {
      require(cudaMemcpyAsync(data + done, data, std::min(done, all - done), cudaMemcpyDefault,
                              test_stream()));
    }
    tensor.data = data;
    tensor.shape[0] *= copies;
    if (field.is_written()) outputs.push_back(&field);
  }
  if (call.operation().name == std::string_view("silu_pad_frames"))
    call.at<SiluPadFramesArgs>().batch *= copies;
  CHECK_OK(mirror.queue(call));
  require(cudaStreamSynchronize(test_stream()));
  REQUIRE_FALSE(outputs.empty());
  for (const TensorField* field : outputs) {
    const Tensor& part = got.call.tensor(*field);
    for (const int64_t copy : {int64_t{0}, copies / 2, copies - 1}) {
      const auto* from = static_cast<std::byte*>(call.tensor(*field).data) +
                         static_cast<size_t>(copy) * bytes_of(part);
      require(cudaMemcpy(part.data, from, bytes_of(part), cudaMemcpyDefault));
      CHECK_BITS(part, expected.call.tensor(*field));
    }
  }
}

CUDA_TEST_CASE("tensors of more than 2^31 elements") {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  require(cudaMemGetInfo(&free_bytes, &total_bytes));
  if (free_bytes < kNeededBytes) return skip("it needs 20 GiB of free device memory");
  Source source(1, true);
  const auto values = [&](const Dims& shape) { return source.values(DType::bf16, shape); };
  const auto outputs = [](const auto& args) { return described(call_of(args)); };
  for (const int64_t width : {64, 62}) {  // The tuned kernels, and those for any layout.
    const Tensor rows = values({7, 2 * width});
    const Tensor row = values({2 * width});
    check_repeated(
        outputs(ElementwiseArgs{.x = values({7, width + 64}), .function = Function::exp_fast}),
        {"x", "y"});
    check_repeated(outputs(SwigluArgs{.x = rows}), {"x", "y"});
    check_repeated(
        outputs(ResidualArgs{.branch = rows, .scale = row, .residual = values(rows.dims())}),
        {"branch", "residual", "y"});
    check_repeated(
        outputs(GdnGatingArgs{.a = rows, .b = values(rows.dims()), .A_log = row, .dt_bias = row}),
        {"a", "b", "g", "beta_out"});

    const Tensor heads = values({2, 3, 8, width});
    const Tensor table = values({1, 3, 1, 48});
    check_repeated(outputs(CastRopeArgs{.x = heads, .cos = table, .sin = table}), {"x", "y"});
    check_repeated(call_of(RmsRopeArgs{.q = heads, .cos = table, .sin = table, .eps = 1e-6}),
                   {"q"});
    check_repeated(
        outputs(SiluPadFramesArgs{
            .x = values({4, 2, 1, 60, width}), .batch = 2, .frames = 2, .padding = 1, .front = 1}),
        {"x", "y"});
  }

  for (const Tensor& x : {values({2, 100, 512}), values({2, 4, 1032}).transpose(1, 2)}) {
    const Tensor weight = values({4, x.width()});
    Tensor result = x;
    result.data = nullptr;
    check_repeated(call_of(CausalConv1dArgs{
                       .x = x, .weight = weight, .y = result, .activation = Activation::silu}),
                   {"x", "y"});
    check_repeated(
        call_of(CausalConv1dBackwardArgs{
            .x = x, .weight = weight, .dy = x, .dx = result, .activation = Activation::silu}),
        {"x", "dy", "dx"});
  }

  const ScanShape shape{
      .batch = 2, .tokens = 40, .key_width = 8, .value_width = 128, .dtype = DType::bf16};
  check_repeated(call_of(with_y(source, delta_inputs(source, shape))),
                 {"v", "q", "k", "g", "beta", "y"});
  Mamba3SisoArgs mamba = with_y(source, mamba_inputs(source, shape));
  mamba.Z = values(mamba.V.dims());
  check_repeated(call_of(mamba), {"V", "Q", "K", "ADT", "DT", "Trap", "Angles", "Z", "y"});
}

}  // namespace
}  // namespace lastbit::test
