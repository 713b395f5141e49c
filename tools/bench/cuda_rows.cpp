// The rows of `--backend cuda`: the CPU's workloads at a GPU's sizes, on device tensors.

#include <algorithm>
#include <cstdio>

#include "cuda_timer.hpp"
#include "lastbit/names.hpp"
#include "measure.hpp"
#include "verify.hpp"

namespace lastbit::bench {
namespace {

constexpr size_t kCopyBytes = size_t{1} << 30;
/// A sample of a large row takes turns among copies of its tensors, so that no cache can help.
constexpr size_t kLeastBytesInTurn = size_t{1} << 30;
constexpr int kDecodingSteps = 200;
constexpr size_t kReplicaAlignment = 4096;
constexpr double kPreciseTarget = 0.7;
/// What the causal-conv1d package reaches in bf16 on its own layout.
constexpr double kChannelFirstTarget = 0.94;

struct DeviceShape {
  std::string_view op;
  std::string_view variant;
  Workload::Shape shape;
  double target;  // The least share of the copy's bandwidth or, for a scan, the most milliseconds.
  int64_t batch = 1;
};

constexpr DeviceShape kLargeShapes[] = {
    {"swiglu", "", {16384, 8192}, 0.85},
    {"residual", "", {32768, 2048}, 0.85},
    {"cast_rope", "", {4, 8192, 32, 64}, 0.85},
    {"rms_rope", "", {4, 8192, 32, 64}, 0.85},
    {"silu_pad_frames", "", {17, 128, 256, 256}, 0.85},
    {"gdn_gating", "", {65536, 32}, 0.5},
    {"causal_conv1d", "BTD", {8, 4096, 4096}, 0.85},
    {"causal_conv1d", "BDT", {8, 4096, 4096}, 0.85},
    {"causal_conv1d_backward", "BTD", {8, 4096, 4096}, 0.6},
    {"causal_conv1d_backward", "BDT", {8, 4096, 4096}, 0.6},
    {"mamba3_siso", "", {2048, 32, 128, 64}, 1, 2},
    {"gated_delta_rule", "", {2048, 16, 32, 128}, 1.5, 2},
};

const DeviceShape* large_shape(const Workload& workload) {
  const auto* found = std::ranges::find_if(kLargeShapes, [&](const DeviceShape& entry) {
    return entry.op == workload.op && entry.variant == workload.variant;
  });
  return workload.size == Size::large && found != std::end(kLargeShapes) ? found : nullptr;
}

double least_share(const Row& row, const DeviceShape& large) {
  if (row.math == Math::cuda_precise) return kPreciseTarget;
  const bool channel_first = large.op == "causal_conv1d" && large.variant == "BDT";
  return channel_first && row.dtype == DType::bf16 ? kChannelFirstTarget : large.target;
}

/// Large rows in each dtype and, for swiglu and the convolution, in both CUDA flavours; decoding
/// rows in bf16.
std::vector<Row> device_rows() {
  std::vector<Row> rows;
  for (Row row : all_rows()) {
    const Workload& workload = *row.workload;
    const std::string_view op = workload.op;
    const bool is_step = workload.size == Size::decode && workload.variant != kFixedCost;
    if (is_step ? row.dtype != DType::bf16 : large_shape(workload) == nullptr) continue;
    if (row.math && row.math != default_math(op, row.dtype)) continue;
    rows.push_back(row);
    if (!is_step && row.dtype == DType::bf16 && (op == "swiglu" || op == "causal_conv1d")) {
      row.math = Math::cuda_precise;
      rows.push_back(row);
    }
  }
  return rows;
}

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
      Call& call = calls_.emplace_back(problem.call());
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

  Result measure(Row row) {
    Workload workload = *row.workload;
    const DeviceShape* large = large_shape(workload);
    if (large != nullptr) {
      workload.shape = large->shape;
      workload.batch = large->batch;
    }
    row.workload = &workload;
    Result result = describe(row, {});
    result.backend = name_of(Backend::cuda);
    result.target = card_.name;
    result.threads = 0;

    const Problem problem = build(row, arena_);
    const Replicas replicas(problem, arena_.begin(), arena_.allocate(0), large != nullptr);
    result.bytes = problem.bytes_moved();
    // Offloading keeps strides and alignment, so this runs the kernels that are timed.
    result.verified_values = verify(problem, options_.context, arena_);

    const bool scan = problem.lane_operations > 0;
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
        options_.seconds / (large != nullptr ? 1 : 5));
    result.seconds = seconds[0] / replicas.calls();
    if (large == nullptr) return result;

    const double work = scan ? problem.lane_operations : static_cast<double>(result.bytes);
    const double least = seconds[1] * work / limit_work;
    result.limit_seconds = least;
    result.checks.push_back(
        scan ? Check{"ms", result.seconds * 1e3, large->target, true}
             : Check{"of limit", least / result.seconds, least_share(row, *large)});
    return result;
  }

 private:
  const Options& options_;
  cudaDeviceProp card_{};
  Arena arena_;
  std::shared_ptr<std::byte> copied_ = allocate_on_device(2 * kCopyBytes);
};

}  // namespace

void measure_cuda(const Options& options, Report& report) {
  std::vector<Row> rows = device_rows();
  std::erase_if(rows, [&](const Row& row) { return !options.selects(row); });
  if (rows.empty()) throw std::runtime_error("no row matches the selection; --list names them all");
  DeviceBench bench(options);
  for (const Row& row : rows) {
    const std::string name = describe(row, {}).name();
    try {
      if (options.list) {
        std::puts(name.c_str());
      } else {
        report.add(bench.measure(row));
      }
    } catch (const Mismatch& mismatch) {
      throw Mismatch(name + ": " + mismatch.what());
    }
  }
}

}  // namespace lastbit::bench
