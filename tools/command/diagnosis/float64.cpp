#include <algorithm>
#include <cmath>

#include "diagnosis/explain.hpp"

namespace lastbit::cases {
namespace {

/// Below what a slow machine does, so that a sample spreads over the whole output.
constexpr double kStepsPerSecond = 5e7;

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

}  // namespace

void measure_against_float64(const Case& contents, const Array& reference, const Deadline& deadline,
                             TensorReport& report) {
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
  arithmetic.limit(kAnySteps, deadline);
  try {
    model.run(arithmetic, focus, measure);
    const double affordable = std::max(
        kStepsPerSecond * deadline.seconds_left() / static_cast<double>(arithmetic.steps() + 8),
        1.);
    const auto stride = static_cast<int64_t>(static_cast<double>(model.units) / affordable);
    run_other_units(subject, model, arithmetic, focus, stride | 1,
                    measure);  // Odd meets every channel.
  } catch (const Exhausted&) {
    if (measured == 0) return;
  }
  report.float64 = {actual.finish(), ours.finish(), measured};
}

}  // namespace lastbit::cases
