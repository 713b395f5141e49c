#pragma once

// Tensors in the shapes that kernel authors have them in. What the operation accepts stays as it
// is.

#include <optional>
#include <vector>

#include "cases/case.hpp"

namespace lastbit::cases {

/// Gives weights and tables their axes of length 1, and turns nn.Conv1d's [D, 1, W] into [W, D].
void reshape_inputs(Case& contents);
/// Gives outputs whose axes are merged or split, such as flat ones, the shape that they should
/// have.
void reshape_outputs(Case& contents);

/// In `shape`, if that only merges or splits neighbouring axes.
std::optional<Array> regrouped(const Array& array, const Dims& shape);

/// For each axis of a file's tensor, which of lastbit's it is.
using Layout = std::vector<int>;
Tensor in_layout(const Tensor& ours, const Layout& layout);
Tensor from_layout(const Tensor& theirs, const Layout& layout);

}  // namespace lastbit::cases
