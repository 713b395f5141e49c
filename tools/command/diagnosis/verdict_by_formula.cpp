// Each unit of a model runs once exactly, and then with a right kernel's errors drawn at random.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <future>
#include <numbers>
#include <numeric>
#include <unordered_set>
#include <vector>

#include "cases/text.hpp"
#include "diagnosis/model.hpp"
#include "diagnosis/verdict.hpp"

namespace lastbit::cases {
namespace {

/// With so many, a right value passes its limit by chance about once in 10^9.
constexpr size_t kDraws = 16;
/// Where the sample ends.
constexpr int64_t kSampledValues = 1 << 15;
constexpr int64_t kSampledSteps = 1 << 21;
/// With kRoundingMargin, errors may on average be twice as large as the expected ones.
constexpr double kSpreadMargin = 2 / kRoundingMargin;
/// The most deviations that an error of one step can count for: the root of 12.
constexpr double kOneStep = 2 * std::numbers::sqrt3;

double nearest(DType dtype, double value) {
  return value_of(dtype, bits_of(dtype, static_cast<float>(value)));
}

bool same_number(double first, double second) {
  return first == second || (std::isnan(first) && std::isnan(second));
}

/// One output with its model.
struct Output {
  Subject subject;
  Model model = model_of(subject);
  const Array& reference;
  Faults reading = 0;  // Another form of the formula that is as right.

  /// Whether its roundings are so coarse that a small mistake shows only among many values. Those
  /// of float32 inputs are left out, since tf32 truncates.
  bool is_coarse() const {
    return size_of(reference.dtype()) < 4 ||
           (subject.contents.intermediates.has_value() && size_of(model.dtype) < 4);
  }

  /// Whether a NaN may have come from a later token of its chunk, since 0 * NaN is NaN.
  bool precedes_non_finite(int64_t position) const {
    constexpr int64_t kLongestChunk = 256;
    if (!model.chunked_axis) return false;
    const int64_t stride = reference.view.strides[*model.chunked_axis];
    const int64_t tokens = reference.view.shape[*model.chunked_axis];
    const int64_t reach = std::min(kLongestChunk, tokens - position / stride % tokens);
    for (int64_t i = 0; i < reach; ++i) {
      if (!std::isfinite(reference.value(position + i * stride))) return true;
    }
    return false;
  }
};

/// The values of one unit.
class Unit {
 public:
  struct Entry {
    int64_t position;
    double exact;
    double squares = 0;  // Of the errors that were drawn. Infinite if one overflowed.

    /// It grows with each draw, up to its final value.
    double deviation() const { return std::sqrt(squares / kDraws); }
  };

  Unit(const Output& output, int64_t index) : output_(output), index_(index) {
    Arithmetic exactly = Arithmetic::float64(output.reading);
    output.model.run(exactly, index, [&](int64_t position, double value) {
      entries.push_back({position, value});
    });
    steps = exactly.steps();
  }

  /// Calls `visit(entry's index, error)` for each value.
  template <class Visit>
  void draw(size_t number, const Visit& visit) {
    const auto seed = static_cast<int64_t>(static_cast<size_t>(index_) * kDraws + number);
    Arithmetic noisily =
        Arithmetic::noisy({seed, output_.subject.contents.intermediates}, output_.reading);
    const bool is_narrow = size_of(output_.reference.dtype()) < 4;
    size_t i = 0;
    output_.model.run(noisily, index_, [&](int64_t, double value) {
      Entry& entry = entries[i];
      const double error = (is_narrow ? noisily.narrowed(value) : value) - entry.exact;
      entry.squares += std::isnan(error) ? INFINITY : error * error;
      visit(i++, error);
    });
  }

  Verdict::Value judged(const Entry& entry) const {
    const DType dtype = output_.reference.dtype();
    const double actual = output_.subject.actual.value(entry.position);
    const double exact = entry.exact;
    Verdict::Value value{entry.position, actual, exact};
    if (same_number(actual, output_.reference.value(entry.position))) return value;
    const double reach = std::isfinite(exact) ? kDeviations * entry.deviation() : 0;
    if (std::isfinite(actual) && std::isfinite(exact)) {
      value.error = std::abs(actual - exact);
      value.limit = reach + step_at({dtype}, std::min(std::abs(actual), std::abs(exact))) / 2;
      if (actual == nearest(dtype, exact)) value.limit = std::max(value.limit, value.error);
      return value;
    }
    // Another order can turn a NaN into an infinity, and an overflow into anything.
    // A rounding can turn an infinity's factor into zero.
    const bool may_be_nan =
        output_.precedes_non_finite(entry.position) ||
        (std::isinf(exact) && output_.subject.contents.intermediates.has_value());
    const bool is_right = std::isinf(reach) || (std::isnan(exact) && std::isinf(actual)) ||
                          (std::isnan(actual) && may_be_nan) ||
                          same_number(actual, nearest(dtype, exact + std::copysign(reach, exact)));
    value.error = is_right ? 0 : INFINITY;
    return value;
  }

  std::vector<Entry> entries;
  int64_t steps = 0;

 private:
  const Output& output_;
  int64_t index_;
};

/// How often a kernel's values are not correctly rounded, to which side, and how far.
struct Roundings {
  int64_t wrong = 0;
  double outward = 0;
  double distance = 0;

  void add(double value, double correct, double lastbits, double deviation, double step) {
    if (value == correct || value == lastbits || !std::isfinite(value)) return;
    ++wrong;
    const double error = outward_error(value, correct, deviation, step);
    outward += error;
    distance += std::abs(error);
  }
};

/// The units that get every draw. The draws are then as many right kernels, whose roundings set
/// the limits for the real one's.
class Sample {
 public:
  explicit Sample(const Output& output) : output_(output) {}

  bool is_full() const { return values_ >= kSampledValues || steps_ >= kSampledSteps; }

  void add(int64_t index) {
    Unit unit(output_, index);
    const size_t stride = unit.entries.size() / kSampledValues | 1;
    std::vector<std::array<double, kDraws>> errors((unit.entries.size() + stride - 1) / stride);
    for (size_t number = 0; number < kDraws; ++number) {
      unit.draw(number, [&](size_t i, double error) {
        if (i % stride == 0) errors[i / stride][number] = error;
      });
    }
    for (const Unit::Entry& entry : unit.entries) verdict_.consider(unit.judged(entry));
    for (size_t i = 0; i < errors.size() && output_.is_coarse(); ++i) {
      count(unit.entries[i * stride], errors[i]);
    }
    values_ += std::ssize(unit.entries);
    steps_ += unit.steps;
  }

  Verdict verdict() const {
    Verdict verdict = verdict_;
    const auto count = static_cast<double>(std::max<int64_t>(verdict.sampled, 1));
    double most = 0;
    double farthest = 0;
    for (const Roundings& kernel : drawn_) {
      most = std::max(most, static_cast<double>(kernel.wrong));
      farthest = std::max(farthest, kernel.distance);
      verdict.most_bias = std::max(verdict.most_bias, std::abs(kernel.outward) / count);
    }
    verdict.misrounded = actual_.wrong;
    const double by_chance = 3 * std::sqrt(most) + 2;
    verdict.most_misrounded = std::llround(most + by_chance);
    // Errors of several steps misround nearly every value, so the count stops growing with them.
    verdict.spread = actual_.distance / count;
    verdict.most_spread = (kSpreadMargin * farthest + kOneStep * by_chance) / count;
    verdict.bias = actual_.outward / count;
    verdict.most_bias +=
        kLeastBiasLimit + 2 / std::sqrt(count) + 7 / count;  // Chance, among few values.
    return verdict;
  }

 private:
  void count(const Unit::Entry& entry, const std::array<double, kDraws>& errors) {
    const DType dtype = output_.reference.dtype();
    const double correct = nearest(dtype, entry.exact);
    const double deviation = entry.deviation();
    if (!std::isfinite(correct) || !std::isfinite(deviation)) return;
    // A kernel rounds equal values alike, so they are one trial, and 16-bit inputs repeat often.
    if (!counted_.insert(entry.exact).second) return;
    const double lastbits = output_.reference.value(entry.position);
    const double step = step_at({dtype}, std::abs(correct));
    ++verdict_.sampled;
    actual_.add(output_.subject.actual.value(entry.position), correct, lastbits, deviation, step);
    for (size_t i = 0; i < drawn_.size(); ++i) {
      const double error = (i % 2 == 0 ? kRoundingMargin : -kRoundingMargin) * errors[i / 2];
      drawn_[i].add(nearest(dtype, entry.exact + error), correct, lastbits, deviation, step);
    }
  }

  const Output& output_;
  Verdict verdict_;
  Roundings actual_;
  std::array<Roundings, 2 * kDraws> drawn_;  // Each draw with both signs.
  std::unordered_set<double> counted_;
  int64_t values_ = 0;
  int64_t steps_ = 0;
};

/// A value past its limit. Limits only grow with the draws, so those end once all values pass.
std::optional<Verdict::Value> failure_in(const Output& output, int64_t index) {
  Unit unit(output, index);
  auto open = unit.entries.begin();
  for (size_t number = 0;; ++number) {
    while (open != unit.entries.end() && unit.judged(*open).passed()) ++open;
    if (open == unit.entries.end()) return std::nullopt;
    if (number == kDraws) return unit.judged(*open);
    unit.draw(number, [](size_t, double) {});
  }
}

/// That of the first of the `wanted` units that has one, on any number of threads.
std::optional<Verdict::Value> first_failure(const Output& output, const std::vector<bool>& wanted,
                                            int threads) {
  const int64_t units = output.model.units;
  const int64_t batch = std::clamp<int64_t>(units / threads / 16, 1, 1024);
  std::atomic<int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  const auto work = [&] {
    while (!has_failed) {
      const int64_t begin = next.fetch_add(batch);
      if (begin >= units) break;
      for (int64_t index = begin; index < std::min(begin + batch, units); ++index) {
        if (!wanted[static_cast<size_t>(index)] || !failure_in(output, index)) continue;
        has_failed = true;
        return index;
      }
    }
    return units;
  };
  std::vector<std::future<int64_t>> others;
  const int64_t workers = std::min<int64_t>(threads, std::ranges::count(wanted, true));
  while (std::ssize(others) + 1 < workers) others.push_back(std::async(work));
  int64_t first = work();
  for (auto& other : others) first = std::min(first, other.get());
  return first < units ? failure_in(output, first) : std::nullopt;
}

/// Steps of it, around the end, visit each of `count` places once and spread evenly.
int64_t spreading_stride(int64_t count) {
  auto stride = static_cast<int64_t>(0.618 * static_cast<double>(count));
  while (std::gcd(stride, count) != 1) ++stride;
  return stride;
}

Verdict judge(const Output& output, int64_t focus, int threads) {
  const Model& model = output.model;
  const Array& actual = output.subject.actual;
  std::vector<bool> open(static_cast<size_t>(model.units));
  for (int64_t i = 0, size = actual.size(); i < size; ++i) {
    const double lastbits = output.reference.value(i);
    if (same_number(actual.value(i), lastbits)) continue;
    if (std::abs(actual.value(i) - lastbits) < model.harmless_share * std::abs(lastbits)) continue;
    open[static_cast<size_t>(model.unit_of(i))] = true;
  }
  Sample sample(output);
  const int64_t stride = spreading_stride(model.units);
  int64_t index = model.unit_of(focus);
  for (int64_t taken = 0; taken < model.units && !sample.is_full(); ++taken) {
    sample.add(index);
    open[static_cast<size_t>(index)] = false;
    index = (index + stride) % model.units;
  }
  Verdict verdict = sample.verdict();
  if (!verdict.failure(actual.view.dims()).empty()) return verdict;
  verdict.tightest = first_failure(output, open, threads).value_or(verdict.tightest);
  return verdict;
}

}  // namespace

Verdict judge_by_formula(const Case& contents, const std::string& output, const Array& reference,
                         int64_t focus, int threads) {
  try {
    Output judged{.subject = {contents, output}, .reference = reference};
    const Verdict verdict = judge(judged, focus, threads);
    const auto passes = [&](const Verdict& one) {
      return one.failure(reference.view.dims()).empty();
    };
    if (passes(verdict)) return verdict;
    // A product with quantised weights need not round its activations as lastbit does.
    const Array* const weight = judged.subject.find("weight");
    if (weight == nullptr || weight->dtype() != DType::u8) return verdict;
    judged.reading = bit_of(Fault::unrounded_activations);
    const Verdict other = judge(judged, focus, threads);
    return passes(other) || other.tightest.use() < verdict.tightest.use() ? other : verdict;
  } catch (const Exhausted&) {
    fail(output, ": a head's state is too large for the exact result; give a tolerance");
  }
}

}  // namespace lastbit::cases
