#pragma once

// NumPy has no bf16, so authors save it through float32. These functions undo that, and never
// change a value.

#include <optional>

#include "cases/case.hpp"

namespace lastbit::cases {

/// A float32 array in a 16-bit dtype, if that holds every value.
std::optional<Array> narrowed(const Array& array, DType dtype);
/// The 16-bit dtype that a float32 array's values fit and fill. Small integers fill none.
std::optional<DType> widened_from(const Array& array);

/// Narrows the inputs that a kernel of that dtype has in it. Refuses activations that do not fit.
void narrow_inputs(Case& contents, DType dtype);
/// Narrows the outputs that the inputs would give in 16 bits.
void narrow_outputs(Case& contents);
/// Does both where the outputs leave no doubt, and returns the names of the tensors that changed.
Texts narrow_if_evident(Case& contents);

}  // namespace lastbit::cases
