// Google Benchmark sizes and runs the samples; the turns and the medians are ours.

#include "timer.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>

namespace lastbit::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMinRounds = 3;
constexpr double kSampleSeconds = 1e-3;

class Collector : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& reported) override {
    runs.insert(runs.end(), reported.begin(), reported.end());
  }

  std::vector<Run> runs;
};

double seconds_for(const Contender& contender, int64_t calls, Caches caches) {
  constexpr int64_t kMostTimed = kMostCallsInARow - 1;
  Clock::duration total{};
  for (int64_t done = 0; done < calls; done += kMostTimed) {
    if (contender.prepare) contender.prepare();
    if (caches == Caches::rewarmed) contender.repeat(1);
    const auto start = Clock::now();
    contender.repeat(std::min(kMostTimed, calls - done));
    total += Clock::now() - start;
  }
  return std::chrono::duration<double>(total).count();
}

/// One sample of each contender: of `iterations[i]` calls, or without those, of enough calls.
std::vector<Collector::Run> run_round(const std::vector<Contender>& contenders,
                                      const std::vector<int64_t>& iterations, Caches caches) {
  for (size_t index = 0; index < contenders.size(); ++index) {
    const auto sample = [&contender = contenders[index], caches](benchmark::State& state) {
      while (state.KeepRunningBatch(state.max_iterations)) {
        state.SetIterationTime(seconds_for(contender, state.max_iterations, caches));
      }
    };
    auto* registered = benchmark::RegisterBenchmark("contender", sample)->UseManualTime();
    if (iterations.empty()) {
      registered->MinTime(kSampleSeconds);
    } else {
      registered->Iterations(iterations[index]);
    }
  }
  Collector collector;
  benchmark::RunSpecifiedBenchmarks(&collector);
  benchmark::ClearRegisteredBenchmarks();
  return std::move(collector.runs);
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace

std::vector<double> median_seconds(const std::vector<Contender>& contenders, double seconds,
                                   Caches caches) {
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  std::vector<int64_t> iterations;
  std::vector<std::vector<double>> samples(contenders.size());
  while (samples.front().size() < kMinRounds || Clock::now() < deadline) {
    const auto runs = run_round(contenders, iterations, caches);
    iterations.resize(contenders.size());
    for (size_t index = 0; index < samples.size(); ++index) {
      const auto& run = runs.at(index);
      iterations[index] = run.iterations;
      samples[index].push_back(run.real_accumulated_time / static_cast<double>(run.iterations));
    }
  }
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

}  // namespace lastbit::bench
