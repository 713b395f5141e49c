#pragma once

// From a graph to its plan.

#include <optional>
#include <string>

#include "plan.hpp"

namespace lastbit::ggml {

/// Why lastbit cannot compute a node, if it cannot.
std::optional<std::string> why_declined(const ggml_tensor& node);

/// Adds the calls of a graph that has been surveyed.
void add_graph(const ggml_cgraph& nodes, Plan& plan);

}  // namespace lastbit::ggml
