#pragma once

#include "lastbit/choices.hpp"
#include "lastbit/export.h"

namespace lastbit {

/// One value of a function. Only `div_full` reads `divisor`. An unknown function gives NaN.
LASTBIT_API float evaluate(Function function, float x, float divisor = 1.0F);

}  // namespace lastbit
