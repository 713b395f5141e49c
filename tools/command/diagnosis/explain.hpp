#pragma once

// What the models say of one output of a case that the operation has accepted.

#include "diagnosis/slip_search.hpp"

namespace lastbit::cases {

/// Sets `report.float64`, if there is time for any value. A large output is sampled.
void measure_against_float64(const Case& contents, const Array& reference, const Deadline& deadline,
                             TensorReport& report);

/// Searches the outputs of one case. What explained one is tried early on the next.
class CauseSearch {
 public:
  CauseSearch(const Case& contents, const Kernel& kernel) : contents_(contents), kernel_(kernel) {}

  /// Sets the report's causes, match and untried candidates, for an output that differs.
  void explain(const Array& reference, const Deadline& deadline, TensorReport& report);

 private:
  const Case& contents_;
  Kernel kernel_;
  Findings earlier_;
};

}  // namespace lastbit::cases
