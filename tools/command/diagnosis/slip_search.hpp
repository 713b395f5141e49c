#pragma once

// The search among slips. The model screens each on a small part, and the kernel then computes the
// whole output for the few that pass.

#include <list>

#include "diagnosis/slips.hpp"

namespace lastbit::cases {

/// How the kernel runs.
struct Kernel {
  Context context;
  int64_t max_bytes;
  double seconds;  // What the case took.
};

class SlipSearch {
 public:
  /// The reading must outlive the search.
  SlipSearch(const Reading& reading, const Errors& errors, const Kernel& kernel)
      : reading_(reading), errors_(errors), kernel_(kernel) {}

  void look_at(const std::vector<Slip>& slips, const Deadline& deadline);
  /// Runs the kernel for those of which the screen could tell nothing, until one comes near.
  void look_again(const Deadline& deadline);

  bool has_candidates() const { return !candidates_.empty(); }
  /// The slips that account for the output by themselves.
  Findings alone() const;
  /// The nearest slips, each with the variants that account for what it leaves.
  Findings with_variants(const Deadline& deadline) const;
  int64_t undecided() const { return std::ssize(waiting_); }

 private:
  struct Candidate {
    Slip slip;
    Fit fit;
    Reading reading;  // With the slip's result for its baseline, if `has_result`.
    bool has_result;
  };

  void judge(const Slip& slip, bool is_screened, const Deadline& deadline);
  Array result_of(const Slip& slip, const Reading& changed, const Deadline& deadline) const;
  std::optional<Finding> finding(const Candidate& candidate) const;

  const Reading& reading_;
  Errors errors_;
  Kernel kernel_;
  std::list<Candidate> candidates_;
  std::vector<Slip> waiting_;
  bool screen_is_blind_ = false;
};

}  // namespace lastbit::cases
