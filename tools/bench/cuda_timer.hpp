#pragma once

// Timing on a GPU, with its own clock.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace lastbit::bench {

void require(cudaError_t error);

std::shared_ptr<std::byte> allocate_on_device(size_t bytes);

/// Queues some work.
using DeviceWork = std::function<void(cudaStream_t)>;

/// Records the work once as a CUDA graph, and returns its replay: the host's time then stays out.
DeviceWork as_graph(const DeviceWork& work);

/// The median time of each. They take turns for about `seconds`, and at least five rounds.
std::vector<double> median_device_seconds(const std::vector<DeviceWork>& contenders,
                                          double seconds);

/// In cuda_peak.cu: queues independent multiply-adds on every lane, and returns how many.
double queue_at_peak(cudaStream_t stream, int processors);

}  // namespace lastbit::bench
