#pragma once

// How well a candidate cause accounts for a wrong output.

#include <functional>
#include <string>

#include "diagnosis/model.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases {

/// A case as a faulty kernel may have understood it, and one of its outputs.
struct Reading {
  Case contents;
  std::string output;
  Array baseline;  // What the output is without the candidate.
  double largest;  // The magnitude that tolerances are shares of.
  /// What becomes of a value before it is stored.
  std::function<double(int64_t position, double value)> finish{};
  /// Whether NaN stands for values that lie outside the case's tensors, and so cannot be judged.
  bool has_gaps = false;

  const Array& actual() const { return contents.outputs.at(output); }
  /// The error that another order of sums may leave, as a share of `largest`.
  double tolerance() const;
  /// Beyond this error a candidate is not worth a closer look.
  double reach() const;
};

/// The differences between an output and values that should equal it.
struct Errors {
  int64_t differing = 0;
  double squares = 0;
  double farthest = 0;  // Infinite if a side is not finite.
  int64_t farthest_at = 0;
  bool beyond_one_ulp = false;

  static Errors of(const Comparison& comparison);
};

/// Thrown at the first value that rules a candidate out.
struct Refuted {};

/// Compares a candidate's values with the output as they come, in any order.
class Fit {
 public:
  /// `whole` is what the baseline leaves. The reading must outlive the calls of `add`.
  Fit(const Reading& reading, const Errors& whole, MatchKind wanted);

  void add(int64_t position, uint64_t bits);
  /// Adds all of `values`, from the baseline's worst on, or as many as there is time for.
  void add_all(const Array& values, const Deadline& deadline);

  bool is_complete() const { return checked + excused_ == size_; }
  bool is_exact() const { return after.differing == 0; }
  /// Whether the candidate removes far more of the error than chance could.
  bool explains() const;
  /// The share of the error that is left; smaller is better.
  double score() const;
  /// Unset if the error is well past `tolerance`.
  std::optional<Match> match(double tolerance) const;

  int64_t checked = 0;
  Errors before;  // Of the baseline, on the checked values.
  Errors after;

 private:
  bool count(Errors& errors, int64_t position, uint64_t given, uint64_t bits) const;
  bool is_hopeless() const;

  const Reading* reading_;
  const Array* actual_;
  Errors whole_;
  MatchKind wanted_;
  int64_t size_;
  double largest_;
  double reach_;
  int64_t excused_ = 0;
  bool began_well_ = false;
};

/// A cause that has stood its trial.
struct Finding {
  std::vector<Variant> cause;
  Match match;
  double score;  // As Fit::score.
  Faults faults = 0;
  std::string slip{};  // Its key, if the cause has one.
};

/// Among hundreds of variants, some would mend so few values by chance.
inline constexpr int64_t kTooFewToMend = 4;

using Findings = std::vector<Finding>;

/// A first look at a candidate: a few milliseconds of a model.
inline constexpr int64_t kScreenSteps = int64_t{1} << 19;
inline constexpr int64_t kAnySteps = INT64_MAX;

/// A reading's model, run against the output.
class ModelTrial {
 public:
  ModelTrial(const Reading& reading, const Errors& whole);
  ModelTrial(const ModelTrial&) = delete;
  ModelTrial& operator=(const ModelTrial&) = delete;

  struct Outcome {
    Fit fit;
    bool is_refuted = false;
    Faults asked = 0;

    bool is_open() const { return !is_refuted && !fit.is_complete(); }
  };

  /// Starts where the baseline is worst. With `must_mend_worst`, no gain there refutes.
  Outcome run(Faults faults, MatchKind wanted, int64_t steps, const Deadline& deadline,
              bool must_mend_worst = false) const;

 private:
  const Reading& reading_;
  Errors whole_;
  Subject subject_;
  Model model_;
};

}  // namespace lastbit::cases
