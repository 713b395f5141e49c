#include "diagnosis/explain.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "diagnosis/model.hpp"

namespace lastbit::cases {
namespace {

constexpr int kMostFaultsTogether = 3;

/// Runs every `stride`th unit but `done`. A large case's pages are released on the way.
void run_other_units(const Subject& subject, const Model& model, Arithmetic& arithmetic,
                     int64_t done, int64_t stride, const Emit& emit) {
  const bool is_large = subject.actual.bytes.size() > kStreamingChunkBytes;
  int64_t release_at = 0;
  for (int64_t unit = 0; unit < model.units; unit += stride) {
    if (unit != done) model.run(arithmetic, unit, emit);
    if (!is_large || unit < release_at) continue;
    release_at += model.units / 16;
    subject.actual.bytes.release_pages();
    for (const auto& input : subject.contents.inputs) input.second.bytes.release_pages();
  }
}

struct ErrorSums {
  Accuracy accuracy;
  double squares = 0;
  int64_t count = 0;

  void add(double value, double exact) {
    if (!std::isfinite(value)) {
      ++accuracy.non_finite;
      return;
    }
    accuracy.max_abs = std::max(accuracy.max_abs, std::abs(value - exact));
    squares += (value - exact) * (value - exact);
    ++count;
  }
  Accuracy finish() const {
    const double mean = squares / static_cast<double>(std::max<int64_t>(count, 1));
    return {accuracy.max_abs, std::sqrt(mean), accuracy.non_finite};
  }
};

/// Starts at the unit `focus`, where the specification is known to be wrong, so that a set of
/// faults that changes nothing there is rejected at once.
bool reproduces(const Subject& subject, const Model& model, int64_t focus, Arithmetic& arithmetic) {
  struct Mismatch {};
  const DType dtype = subject.actual.dtype();
  const Emit verify = [&](int64_t position, double value) {
    const uint32_t bits = arithmetic.store(dtype, value);
    if (!same_value(dtype, bits, subject.actual.bits(position))) throw Mismatch{};
  };
  try {
    model.run(arithmetic, focus, verify);
    run_other_units(subject, model, arithmetic, focus, 1, verify);
    return true;
  } catch (const Mismatch&) {
    return false;
  }
}

std::vector<Variant> named(Faults faults) {
  if (faults == 0) {
    return {{"backend_fault", "the specification's own arithmetic: lastbit's backend is wrong"}};
  }
  std::vector<Variant> variants;
  for (const Variant& variant : known_variants()) {
    if ((faults & 1) != 0) variants.push_back(variant);
    faults >>= 1;
  }
  return variants;
}

}  // namespace

void measure_against_float64(const Case& contents, const Array& reference,
                             const CheckOptions& options, TensorReport& report) {
  const Subject subject(contents, report.name);
  const Model model = model_of(subject);
  const DType dtype = reference.dtype();
  ErrorSums actual;
  ErrorSums ours;
  int64_t measured = 0;
  const Emit measure = [&](int64_t position, double exact) {
    ++measured;
    if (!std::isfinite(value_of(dtype, bits_of(dtype, static_cast<float>(exact))))) return;
    actual.add(subject.actual.value(position), exact);
    ours.add(reference.value(position), exact);
  };
  // The worst difference is part of any sample, and its unit shows what one costs.
  const int64_t focus = model.unit_of(std::max<int64_t>(report.comparison.worst.position, 0));
  Arithmetic arithmetic = Arithmetic::float64();
  model.run(arithmetic, focus, measure);
  const int64_t affordable = std::max<int64_t>(options.search_steps / (arithmetic.steps() + 8), 1);
  const int64_t stride = (model.units / affordable) | 1;  // Odd, so as to meet every channel.
  run_other_units(subject, model, arithmetic, focus, stride, measure);
  report.float64 = {actual.finish(), ours.finish(), measured};
}

void search_causes(const Case& contents, const CheckOptions& options, TensorReport& report) {
  const Subject subject(contents, report.name);
  const Model model = model_of(subject);
  const int64_t focus = model.unit_of(report.comparison.first.position);
  std::vector<std::vector<Variant>> causes;
  int64_t steps = 0;
  // A set that fails can be mended only by a fault that its run asked about before it failed.
  std::set<Faults> candidates = {0};
  for (int size = 0; size <= kMostFaultsTogether && causes.empty(); ++size) {
    std::set<Faults> larger;
    for (const Faults faults : candidates) {
      if (steps > options.search_steps) {
        report.search_cut_short = true;
        break;
      }
      Arithmetic arithmetic(model.dtype, model.math, faults);
      if (reproduces(subject, model, focus, arithmetic)) causes.push_back(named(faults));
      steps += arithmetic.steps();
      for (int index = 0; index < static_cast<int>(Fault::count); ++index) {
        const auto fault = static_cast<Fault>(index);
        if ((arithmetic.asked() & bit_of(fault)) == 0 || (faults & rivals_of(fault)) != 0) continue;
        larger.insert(faults | bit_of(fault));
      }
    }
    candidates = std::move(larger);
  }
  report.causes = causes;
}

}  // namespace lastbit::cases
