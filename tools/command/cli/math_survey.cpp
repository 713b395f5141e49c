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

/// What the results of the inputs from `first` on add to a run's checksum.
uint64_t checksum_of(uint32_t first, const std::vector<uint32_t>& results) {
  uint64_t weighted = 0;
  uint64_t plain = 0;
  for (uint32_t i = 0, count = static_cast<uint32_t>(results.size()); i < count; ++i) {
    weighted += uint64_t{results[i]} * (first + i);
    plain += results[i];
  }
  return 2 * weighted + plain;
}

Tensor view_of(const std::vector<uint32_t>& bits) {
  return bits.empty() ? Tensor{} : Tensor::contiguous(bits.data(), DType::f32, {std::ssize(bits)});
}

/// On the calling thread alone.
RunResult survey_run(Function function, int run, const Context& context,
                     std::optional<Backend> model) {
  const size_t piece = context.backend == Backend::cuda ? kDevicePiece : kHostPiece;
  std::vector<uint32_t> got(piece);
  std::vector<uint32_t> expected(model ? piece : 0);
  std::vector<uint32_t> divisors(function == Function::div_full ? piece : 0);
  RunResult result;
  for (size_t done = 0; done < kInputsPerRun; done += piece) {
    const auto first = static_cast<uint32_t>(static_cast<size_t>(run) * kInputsPerRun + done);
    const auto compute = [&](std::vector<uint32_t>& values, Context where) {
      std::iota(values.begin(), values.end(), first);
      const Tensor x = view_of(values);
      where.threads = 1;
      require(
          elementwise({.x = x, .divisor = view_of(divisors), .y = x, .function = function}, where));
    };
    for (uint32_t i = 0; i < divisors.size(); ++i) divisors[i] = divisor_for(first + i);
    compute(got, context);
    result.checksum += checksum_of(first, got);
    if (model) compute(expected, {.backend = *model});
    if (!model || got == expected) continue;
    for (uint32_t i = 0; i < piece; ++i) {
      if (got[i] != expected[i] && result.differences++ == 0) {
        result.first = {first + i, got[i], expected[i]};
      }
    }
  }
  return result;
}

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
      const RunResult modelled = survey_run(function, runs[i], {.backend = *model}, std::nullopt);
      if (modelled.checksum == from_device[i]) return modelled;
    }
    return survey_run(function, runs[i], context, model);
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
