#pragma once

#include <vector>

#include "diagnosis/report.hpp"
#include "diagnosis/variants.hpp"

namespace lastbit::cases {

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

}  // namespace lastbit::cases
