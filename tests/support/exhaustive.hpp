#pragma once

#include <functional>
#include <string>

#include "support/expect.hpp"

namespace lastbit::test {

inline constexpr DType kHalfTypes[] = {DType::f16, DType::bf16};

/// [1024, 64]: every bit pattern of a 16-bit dtype, in ascending order.
Array every_pattern(DType dtype);

/// `make` returns a described call whose outputs map its argument, which is shaped as
/// `every_pattern`, element by element. Each backend must give the reference's bits for every
/// pattern, in order, shuffled, and in a row of its own: a shortcut that is wrong for one value
/// could otherwise hide behind a neighbour that sends the whole vector down the exact path.
std::string every_pattern_fault(DType dtype, const std::function<Call(const Tensor&)>& make);

}  // namespace lastbit::test
