#pragma once

// The known ways in which a kernel departs from the specification. Only the models here compute
// them; the library's kernels know nothing of them.

#include <cstdint>

namespace lastbit::cases {

enum class Fault : uint8_t {
#define VARIANT(name, family, description) name,
#include "diagnosis/variant_list.inc"
#undef VARIANT
  count,
};

/// A set of faults, one bit each.
using Faults = uint64_t;
constexpr Faults bit_of(Fault fault) { return Faults{1} << static_cast<int>(fault); }

/// The end of the list. These join at most one other, which keeps the search short.
inline constexpr Faults kRare = ~(bit_of(Fault::pairwise_sum) - 1);

}  // namespace lastbit::cases
