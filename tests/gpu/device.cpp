#include "gpu/device.hpp"

#include <stdexcept>

namespace lastbit::test {
namespace {

void transfer(void* to, const void* from, size_t bytes) {
  require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, test_stream()));
  require(cudaStreamSynchronize(test_stream()));
}

size_t bytes_of(const Span& span) { return static_cast<size_t>(span.end - span.begin); }

std::string sample_fault(Sample& sample, const Call& expected, bool from_graph) {
  sample.remember();
  Mirror mirror;
  const Call call = mirror.on_device(sample.call);
  std::string fault;
  const auto queue = [&] { fault = mirror.queue(call).message(); };
  if (from_graph) {
    Graph(queue).replay();
  } else {
    queue();
  }
  mirror.download();
  if (fault.empty()) fault = sample.stray_writes();
  if (fault.empty()) fault = outputs_fault(sample.call, expected);
  if (fault.empty() && mirror.saw_bad_indices()) fault = "good indices were reported as bad";
  return fault.empty() ? fault : fault + "\non the device: " + to_string(sample.call);
}

}  // namespace

void require(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

std::shared_ptr<std::byte> device_memory(size_t bytes) {
  void* memory = nullptr;
  require(cudaMalloc(&memory, bytes));
  return {static_cast<std::byte*>(memory), cudaFree};
}

cudaStream_t test_stream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

Graph::Graph(const std::function<void()>& queue) {
  require(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
  queue();
  cudaGraph_t recorded = nullptr;
  require(cudaStreamEndCapture(test_stream(), &recorded));
  const std::shared_ptr<CUgraph_st> owner(recorded, cudaGraphDestroy);
  cudaGraphExec_t ready = nullptr;
  require(cudaGraphInstantiate(&ready, recorded, 0));
  graph_.reset(ready, cudaGraphExecDestroy);
}

void Graph::replay() const { require(cudaGraphLaunch(graph_.get(), test_stream())); }

Mirror::Mirror() : error_(device_memory(sizeof(int32_t))) {
  require(cudaMemsetAsync(error_.get(), 0, sizeof(int32_t), test_stream()));
}

const Mirror::Block& Mirror::block_of(const Tensor& tensor) {
  const Span span = guarded_span(tensor.data);
  for (const Block& block : blocks_) {
    if (block.host.begin == span.begin) return block;
  }
  blocks_.push_back({span, device_memory(bytes_of(span))});
  transfer(blocks_.back().device.get(), span.begin, bytes_of(span));
  return blocks_.back();
}

Call Mirror::on_device(Call call) {
  for (const TensorField& field : call.operation().tensors) {
    Tensor& tensor = call.tensor(field);
    tensor.device = Device::cuda;
    if (tensor.size() == 0) continue;
    const Block& block = block_of(tensor);
    tensor.data = block.device.get() + (static_cast<std::byte*>(tensor.data) - block.host.begin);
  }
  size_t bytes = 0;
  if (call.scratch_size({}, bytes).ok() && bytes > scratch_bytes_) {
    scratch_bytes_ = bytes;
    scratch_ = device_memory(bytes + 1);
    require(cudaMemsetAsync(scratch_.get(), 0xFF, bytes + 1, test_stream()));
  }
  return call;
}

Status Mirror::queue(const Call& call) const {
  return call.run({.scratch = scratch_ == nullptr ? nullptr : scratch_.get() + 1,
                   .scratch_bytes = scratch_bytes_,
                   .stream = test_stream(),
                   .device_error = reinterpret_cast<int32_t*>(error_.get())});
}

void Mirror::upload(const Tensor& tensor) {
  const Block& block = block_of(tensor);
  transfer(block.device.get(), block.host.begin, bytes_of(block.host));
}

void Mirror::download() const {
  for (const Block& block : blocks_)
    transfer(block.host.begin, block.device.get(), bytes_of(block.host));
}

bool Mirror::saw_bad_indices() const {
  int32_t error = 0;
  transfer(&error, error_.get(), sizeof error);
  return error != 0;
}

std::string device_fault(const Call& call, Random& random) {
  const Sample expected = result_of(call);
  Sample plain(call);
  std::string fault = sample_fault(plain, expected.call, true);
  if (!fault.empty()) return fault;
  const Layout layout = random.pick({Layout::same, Layout::padded, Layout::irregular});
  Sample moved(call, layout, random, random.chance(0.5));
  return sample_fault(moved, expected.call, false);
}

void sweep_on_device(Generator generator, bool large, int calls) {
  for (int seed = 0; seed < calls; ++seed) {
    INFO("seed ", seed, ", large ", large);
    Source source(static_cast<uint64_t>(seed), large);
    if (!CHECK_OK(device_fault(generator(source), source))) return;
  }
}

}  // namespace lastbit::test
