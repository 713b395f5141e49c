#pragma once

#include "lastbit/gated_delta_rule.hpp"

namespace lastbit::onnxruntime {

/// The gated delta rule without its delta: each token adds k v to the state. `beta` is not read.
void scan_without_delta(GatedDeltaRuleArgs args, const Context& context);

}  // namespace lastbit::onnxruntime
