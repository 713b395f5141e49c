#include "cli/math_survey.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>

#include "cases/text.hpp"

namespace lastbit::cases::cli {
namespace {

/// A CPU works on pieces that stay in its cache; a GPU's are worth the trip there.
constexpr size_t kHostPiece = size_t{1} << 13;
constexpr size_t kDevicePiece = size_t{1} << 22;

class Worker {
 public:
  Worker(Function function, const Context& context, std::optional<Backend> model)
      : function_(function),
        context_(context),
        model_(model),
        piece_(context.backend == Backend::cuda ? kDevicePiece : kHostPiece),
        got_(piece_),
        expected_(model ? piece_ : 0),
        divisors_(function == Function::div_full ? piece_ : 0) {
    context_.threads = 1;
  }

  RunResult run(int index) {
    RunResult result;
    for (size_t done = 0; done < kInputsPerRun; done += piece_) {
      const auto first = static_cast<uint32_t>(static_cast<size_t>(index) * kInputsPerRun + done);
      for (uint32_t i = 0; i < divisors_.size(); ++i) divisors_[i] = divisor_for(first + i);
      compute(first, got_, context_);
      result.checksum += checksum(first);
      if (!model_) continue;
      compute(first, expected_, {.backend = *model_, .threads = 1});
      if (got_ != expected_) count_differences(first, result);
    }
    return result;
  }

 private:
  void compute(uint32_t first, std::vector<uint32_t>& values, const Context& context) const {
    const auto view = [](const std::vector<uint32_t>& bits) {
      return bits.empty() ? Tensor{}
                          : Tensor::contiguous(bits.data(), DType::f32, {std::ssize(bits)});
    };
    std::iota(values.begin(), values.end(), first);
    require(elementwise(
        {.x = view(values), .divisor = view(divisors_), .y = view(values), .function = function_},
        context));
  }

  uint64_t checksum(uint32_t first) const {
    uint64_t weighted = 0;
    uint64_t plain = 0;
    for (uint32_t i = 0; i < piece_; ++i) {
      weighted += uint64_t{got_[i]} * (first + i);
      plain += got_[i];
    }
    return 2 * weighted + plain;
  }

  void count_differences(uint32_t first, RunResult& result) const {
    for (uint32_t i = 0; i < piece_; ++i) {
      if (got_[i] != expected_[i] && result.differences++ == 0) {
        result.first = {first + i, got_[i], expected_[i]};
      }
    }
  }

  Function function_;
  Context context_;
  std::optional<Backend> model_;
  size_t piece_;
  std::vector<uint32_t> got_;
  std::vector<uint32_t> expected_;
  std::vector<uint32_t> divisors_;
};

}  // namespace

std::vector<int> sample_of_runs(int count) {
  // A run is a top byte: around 1, where exp underflows and overflows, subnormals, infinities and
  // NaNs, the first large angles, and where a reciprocal underflows.
  std::vector<int> runs = {0x3F, 0xC2, 0x42, 0x00, 0x7F, 0xBF, 0x47, 0x7E, 0x80, 0xFF};
  constexpr int kOddStep = 157;
  for (int i = 0; i < kMathRuns; ++i) {
    const int run = i * kOddStep % kMathRuns;
    if (!contains(runs, run)) runs.push_back(run);
  }
  runs.resize(static_cast<size_t>(count));
  std::sort(runs.begin(), runs.end());
  return runs;
}

std::vector<RunResult> survey(Function function, const std::vector<int>& runs,
                              const Context& context, std::optional<Backend> model) {
  std::vector<RunResult> results(runs.size());
  std::atomic<size_t> next = 0;
  std::vector<uint64_t> from_device;
#ifdef LASTBIT_CLI_WITH_CUDA
  if (context.backend == Backend::cuda && model) from_device = device_checksums(function, runs);
#endif
  const auto run = [&](size_t i) {
    // A GPU's results are fetched only if their checksum is not the model's.
    if (!from_device.empty()) {
      const RunResult modelled = Worker(function, {.backend = *model}, std::nullopt).run(runs[i]);
      if (modelled.checksum == from_device[i]) return modelled;
    }
    return Worker(function, context, model).run(runs[i]);
  };
  const auto work = [&] {
    for (size_t i = next++; i < runs.size(); i = next++) results[i] = run(i);
  };
  const auto threads =
      static_cast<size_t>(context.threads > 0 ? context.threads : default_threads());
  std::vector<std::future<void>> helpers(std::min(threads, runs.size()) - 1);
  for (std::future<void>& helper : helpers) helper = std::async(std::launch::async, work);
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return results;
}

}  // namespace lastbit::cases::cli
