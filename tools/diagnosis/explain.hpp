#pragma once

// What the models say of one output of a case that the operation has accepted.

#include "diagnosis/report.hpp"

namespace lastbit::cases {

/// Sets `report.float64`. A large output is sampled, in about `options.search_steps` steps.
void measure_against_float64(const Case& contents, const Array& reference,
                             const CheckOptions& options, TensorReport& report);

/// Sets `report.causes`, for an output that differs.
void search_causes(const Case& contents, const CheckOptions& options, TensorReport& report);

}  // namespace lastbit::cases
