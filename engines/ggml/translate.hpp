#pragma once

// From a node to the library's calls.

#include "plan.hpp"

namespace lastbit::ggml {

/// Adds the calls that compute `node` to `plan`, or throws a Refusal. It also answers ggml's
/// `supports_op`, where `data` and `buffer` may be null, so it decides by types, shapes, strides
/// and parameters alone. Views and empty nodes never reach a translation. The node may have the
/// memory of one of its sources, if ggml counts its operation among those that can run in place.
using Translation = void(const ggml_tensor& node, Plan& plan);

Translation translate;

}  // namespace lastbit::ggml
