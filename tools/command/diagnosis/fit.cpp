#include "diagnosis/fit.hpp"

#include <algorithm>
#include <cmath>

namespace lastbit::cases {
namespace {

/// A fault can enlarge what the order of a sum leaves, as a forgotten scale or a chaotic state do.
constexpr double kSlack = 4;
/// Fewer differences than this can shrink by chance.
constexpr int64_t kFewestToExplain = 12;
constexpr int64_t kFewestToGiveUp = 32;
constexpr int64_t kFewestToConvince = 64;
constexpr int64_t kValuesBetweenClocks = 1 << 16;

}  // namespace

double Reading::tolerance() const {
  double tolerance = std::max(contents.tolerance.value_or(0), default_tolerance(actual().dtype()));
  for (const auto& [name, input] : contents.inputs) {
    if (is_float(input.dtype())) tolerance = std::max(tolerance, default_tolerance(input.dtype()));
  }
  return tolerance;
}

double Reading::reach() const {
  return kSlack * std::max(tolerance(), default_tolerance(DType::bf16)) * largest;
}

Errors Errors::of(const Comparison& comparison) {
  const auto non_finite = static_cast<double>(comparison.histogram.back());
  const double span = 2 * comparison.largest_magnitude;
  return {comparison.differing, comparison.squared_error + non_finite * span * span,
          non_finite > 0 ? INFINITY : comparison.max_abs_error, comparison.farthest_at};
}

Fit::Fit(const Reading& reading, const Errors& whole, MatchKind wanted)
    : reading_(&reading),
      actual_(&reading.actual()),
      whole_(whole),
      wanted_(wanted),
      size_(actual_->size()),
      largest_(reading.largest),
      reach_(reading.reach()) {}

bool Fit::count(Errors& errors, int64_t position, uint64_t given, uint64_t bits) const {
  const DType dtype = actual_->dtype();
  if (same_value(dtype, given, bits)) return false;
  const double difference = std::abs(value_of(dtype, given) - value_of(dtype, bits));
  const double error = std::isfinite(difference) ? difference : INFINITY;
  if (errors.differing++ == 0 || error > errors.farthest) {
    errors.farthest = error;
    errors.farthest_at = position;
  }
  errors.squares += std::isinf(error) ? 4 * largest_ * largest_ : error * error;
  errors.beyond_one_ulp |= std::max(given, bits) - std::min(given, bits) > 1;
  return true;
}

void Fit::add(int64_t position, uint64_t bits) {
  const uint64_t given = actual_->bits(position);
  const DType dtype = actual_->dtype();
  if (reading_->has_gaps &&
      (std::isnan(value_of(dtype, bits)) || std::isnan(value_of(dtype, given)))) {
    if (2 * ++excused_ > size_) throw Refuted{};
    return;
  }
  ++checked;
  count(before, position, given, reading_->baseline.bits(position));
  if (count(after, position, given, bits) &&
      (wanted_ == MatchKind::exact || after.farthest > reach_ || is_hopeless())) {
    throw Refuted{};
  }
  // A state in 16 bits is chaotic: one other rounding, and the two runs part for good.
  began_well_ |= before.differing == kFewestToConvince && 8 * after.differing <= before.differing;
}

void Fit::add_all(const Array& values, const Deadline& deadline) {
  for (int64_t i = 0; i < size_; ++i) {
    const int64_t position = (whole_.farthest_at + i) % size_;
    add(position, values.bits(position));
    if (i % kValuesBetweenClocks == kValuesBetweenClocks - 1 && deadline.has_passed()) return;
  }
}

bool Fit::is_hopeless() const {
  if (began_well_) return false;
  if (16 * after.squares > whole_.squares && 8 * after.differing > whole_.differing) return true;
  const bool is_typical = 16 * before.squares >= whole_.squares * ratio(checked, size_);
  return is_typical && after.differing >= kFewestToGiveUp && 4 * after.squares > before.squares &&
         2 * after.differing > before.differing;
}

bool Fit::explains() const {
  if (is_exact() && is_complete()) return before.differing > 0;
  if (before.differing < kFewestToExplain) {
    return before.differing > 2 && 1e4 * after.squares < before.squares;
  }
  return began_well_ || 16 * after.squares < before.squares ||
         8 * after.differing <= before.differing;
}

double Fit::score() const {
  const double squares = before.squares > 0 ? after.squares / before.squares : 1;
  return squares * ratio(after.differing, std::max<int64_t>(before.differing, 1));
}

std::optional<Match> Fit::match(double tolerance) const {
  if (is_exact()) return Match{MatchKind::exact, checked, excused_};
  if (after.farthest > tolerance * largest_) tolerance *= kSlack;
  if (after.farthest > tolerance * largest_) return std::nullopt;
  return Match{MatchKind::tolerance,     checked,        excused_,
               after.differing,          after.farthest, tolerance,
               after.farthest / largest_};
}

ModelTrial::ModelTrial(const Reading& reading, const Errors& whole)
    : reading_(reading),
      whole_(whole),
      subject_(reading.contents, reading.output),
      model_(model_of(subject_)) {}

ModelTrial::Outcome ModelTrial::run(Faults faults, MatchKind wanted, int64_t steps,
                                    const Deadline& deadline, bool must_mend_worst) const {
  Outcome outcome{Fit(reading_, whole_, wanted)};
  Fit& fit = outcome.fit;
  Arithmetic arithmetic(model_.dtype, model_.math, faults);
  arithmetic.limit(steps, deadline);
  const Emit emit = [&](int64_t position, double value) {
    if (reading_.finish) value = reading_.finish(position, value);
    fit.add(position, arithmetic.store(subject_.actual.dtype(), value));
  };
  try {
    const int64_t worst = model_.unit_of(whole_.farthest_at);
    model_.run(arithmetic, worst, emit);
    if (must_mend_worst && !fit.is_exact() && fit.after.squares >= fit.before.squares &&
        fit.before.farthest >= whole_.farthest) {
      throw Refuted{};
    }
    run_other_units(subject_, model_, arithmetic, worst, 1, emit);
  } catch (const Refuted&) {
    outcome.is_refuted = true;
  } catch (const Exhausted&) {
    outcome.is_refuted = false;
  }
  outcome.asked = arithmetic.asked();
  return outcome;
}

}  // namespace lastbit::cases
