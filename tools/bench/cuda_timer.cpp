#include "cuda_timer.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace lastbit::bench {
namespace {

constexpr size_t kMinRounds = 5;

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

Owned<cudaStream_t> new_stream() {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreate(&stream));
  return {stream, cudaStreamDestroy};
}

Owned<cudaEvent_t> new_event() {
  cudaEvent_t event = nullptr;
  require(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

}  // namespace

void require(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

std::shared_ptr<std::byte> allocate_on_device(size_t bytes) {
  void* memory = nullptr;
  require(cudaMalloc(&memory, bytes));
  return {static_cast<std::byte*>(memory), cudaFree};
}

DeviceWork as_graph(const DeviceWork& work) {
  const auto stream = new_stream();
  require(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  work(stream.get());
  cudaGraph_t graph = nullptr;
  require(cudaStreamEndCapture(stream.get(), &graph));
  const Owned<cudaGraph_t> owned_graph(graph, cudaGraphDestroy);
  cudaGraphExec_t ready = nullptr;
  require(cudaGraphInstantiate(&ready, graph, 0));
  return [replay = Owned<cudaGraphExec_t>(ready, cudaGraphExecDestroy)](cudaStream_t on) {
    require(cudaGraphLaunch(replay.get(), on));
  };
}

std::vector<double> median_device_seconds(const std::vector<DeviceWork>& contenders,
                                          double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto stream = new_stream();
  std::vector<Owned<cudaEvent_t>> marks(contenders.size() + 1);
  std::ranges::generate(marks, new_event);
  std::vector<std::vector<double>> samples(contenders.size());
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  while (samples.front().size() < kMinRounds || Clock::now() < deadline) {
    contenders.back()(stream.get());  // Untimed: the device is busy while the round is queued.
    require(cudaEventRecord(marks[0].get(), stream.get()));
    for (size_t i = 0; i < contenders.size(); ++i) {
      contenders[i](stream.get());
      require(cudaEventRecord(marks[i + 1].get(), stream.get()));
    }
    require(cudaStreamSynchronize(stream.get()));
    for (size_t i = 0; i < contenders.size(); ++i) {
      float milliseconds = 0;
      require(cudaEventElapsedTime(&milliseconds, marks[i].get(), marks[i + 1].get()));
      samples[i].push_back(milliseconds * 1e-3);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

}  // namespace lastbit::bench
