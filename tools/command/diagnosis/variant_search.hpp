#pragma once

// The search among the variants of variant_list.inc, which the models compute.

#include <array>
#include <set>

#include "diagnosis/fit.hpp"

namespace lastbit::cases {

/// Each call goes on where the last one stopped, so candidates can get a first look, and later more
/// steps.
class VariantSearch {
 public:
  static constexpr size_t kMostTogether = 3;

  /// The reading must outlive the search.
  VariantSearch(const Reading& reading, const Errors& errors);

  /// The smallest sets, of up to `most` variants, that give every bit. One that has given wrong
  /// values their bits within `steps` may take half of the remaining time.
  Findings exact(size_t most, int64_t steps, const Deadline& deadline);
  /// The variants, or with `most` = 2 also pairs, that leave least of the error. Call `exact`
  /// first.
  Findings within_tolerance(size_t most, int64_t steps, const Deadline& deadline);
  /// Gives one set all the steps that it needs.
  std::optional<Finding> confirm(Faults faults, const Deadline& deadline) const;

  /// The sets that were neither ruled out nor found.
  int64_t undecided() const;

 private:
  void extend(Faults faults, Faults asked, size_t size);
  std::optional<Finding> finding(Faults faults, const ModelTrial::Outcome& outcome) const;

  const Reading& reading_;
  Errors errors_;
  ModelTrial trial_;
  std::array<std::set<Faults>, kMostTogether + 1> waiting_;  // By size.
  std::set<Faults> seen_;
  Faults relevant_ = 0;  // What the specification's own run asked about.
  int64_t unranked_ = 0;
};

}  // namespace lastbit::cases
