#pragma once

// The float32 sigmoid of a 16-bit value, looked up by its bits.

#include <cstdint>

#include "simd/memory/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Each table is made once, on first use. Null in an embedded build, which cannot spare the memory,
/// and while another thread makes it.
const uint32_t* sigmoid_table(DType dtype, Math math);

/// The bits of the entries of keys that are kStep apart. Plain loads beat x86's gather instruction.
template <int kStep, class D>
HWY_INLINE hn::Vec<D> look_up(D d, const uint32_t* table, const uint16_t* keys) {
  if constexpr (HWY_HAVE_SCALABLE) {
    HWY_ALIGN uint32_t entries[kMaxLanes];
    for (size_t lane = 0; lane < hn::Lanes(d); ++lane) entries[lane] = table[keys[kStep * lane]];
    return hn::Load(d, entries);
  } else if constexpr (d.MaxBlocks() > 1) {
    const hn::Half<D> half;
    return hn::Combine(d, look_up<kStep>(half, table, keys + kStep * half.MaxLanes()),
                       look_up<kStep>(half, table, keys));
  } else {
    auto entries = hn::InsertLane(hn::Set(d, table[keys[0]]), 1, table[keys[kStep]]);
    entries = hn::InsertLane(entries, 2, table[keys[2 * kStep]]);
    return hn::InsertLane(entries, 3, table[keys[3 * kStep]]);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
