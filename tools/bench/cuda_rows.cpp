// The rows of `--backend cuda`: the CPU's workloads at a GPU's sizes, on device tensors.

#include <algorithm>

#include "cuda_timer.hpp"
#include "measure.hpp"
#include "verify.hpp"

namespace lastbit::bench {
namespace {

constexpr size_t kCopyBytes = size_t{1} << 30;
/// A sample of a large row takes turns among copies of its tensors, so that no cache can help.
constexpr size_t kLeastBytesInTurn = size_t{1} << 30;
constexpr int kDecodingSteps = 200;
constexpr size_t kReplicaAlignment = 4096;

/// Copies of a problem's tensors on the device.
class Replicas {
 public:
  Replicas(const Problem& problem, const std::byte* begin, const std::byte* end, bool large) {
    const auto bytes = static_cast<size_t>(end - begin);
    const size_t apart = (bytes / kReplicaAlignment + 1) * kReplicaAlignment;
    const size_t count = large ? std::max<size_t>(2, kLeastBytesInTurn / apart + 1) : 1;
    memory_ = allocate_on_device(count * apart);
    for (std::byte* base = memory_.get(); calls_.size() < count; base += apart) {
      require(cudaMemcpy(base, calls_.empty() ? begin : memory_.get(), bytes, cudaMemcpyDefault));
      Call& call = calls_.emplace_back(problem.call);
      for (const TensorField& field : call.operation().tensors) {
        Tensor& tensor = call.tensor(field);
        if (!tensor.present()) continue;
        tensor.data = base + (static_cast<std::byte*>(tensor.data) - begin);
        tensor.device = Device::cuda;
      }
    }
    if (!large) calls_.resize(kDecodingSteps, Call(calls_.front()));
    require(calls_.front().scratch_size({}, scratch_bytes_));
    scratch_ = allocate_on_device(scratch_bytes_);
  }

  double calls() const { return static_cast<double>(calls_.size()); }

  void queue(cudaStream_t stream) const {
    const Context context{
        .scratch = scratch_.get(), .scratch_bytes = scratch_bytes_, .stream = stream};
    for (const Call& call : calls_) require(call.run(context));
  }

 private:
  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<std::byte> scratch_;
  size_t scratch_bytes_ = 0;
  std::vector<Call> calls_;
};

class DeviceBench {
 public:
  explicit DeviceBench(const Options& options) : options_(options) {
    int device = 0;
    require(cudaGetDevice(&device));
    require(cudaGetDeviceProperties(&card_, device));
  }

  Result measure(const Row& row) {
    const Workload& workload = *row.workload;
    const bool large = workload.is_large();
    Result result = describe(row, {});
    result.backend = name_of(Backend::cuda);
    result.target = card_.name;
    result.threads = 0;

    arena_.clear();
    const Problem problem(row, arena_);
    const Replicas replicas(problem, arena_.begin(), arena_.allocate(0), large);
    result.bytes = problem.bytes_moved();
    // Offloading keeps strides and alignment, so this runs the kernels that are timed.
    result.verified_values = verify(problem, options_.context);

    const bool scan = workload.is_scan();
    double limit_work = 2.0 * kCopyBytes;
    const DeviceWork limit = [&](cudaStream_t stream) {
      if (scan) {
        limit_work = queue_at_peak(stream, card_.multiProcessorCount);
      } else {
        require(cudaMemcpyAsync(copied_.get() + kCopyBytes, copied_.get(), kCopyBytes,
                                cudaMemcpyDeviceToDevice, stream));
      }
    };
    const auto seconds = median_device_seconds(
        {as_graph([&](cudaStream_t stream) { replicas.queue(stream); }), limit},
        options_.seconds / (large ? 1 : 5));
    result.seconds = seconds[0] / replicas.calls();
    if (!large) return result;

    const double work = scan ? workload.lane_operations : static_cast<double>(result.bytes);
    const double least = seconds[1] * work / limit_work;
    result.limit_seconds = least;
    const double target = row.has_default_math() ? row.target() : workload.precise_target;
    result.checks.push_back(scan ? Check{"ms", result.seconds * 1e3, target, true}
                                 : Check{"of limit", least / result.seconds, target});
    return result;
  }

 private:
  const Options& options_;
  cudaDeviceProp card_{};
  Arena arena_;
  std::shared_ptr<std::byte> copied_ = allocate_on_device(2 * kCopyBytes);
};

}  // namespace

std::function<Result(const Row&)> device_bench(const Options& options) {
  return std::bind_front(&DeviceBench::measure, std::make_shared<DeviceBench>(options));
}

}  // namespace lastbit::bench
