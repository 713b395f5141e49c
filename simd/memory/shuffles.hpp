#pragma once

// Shuffles within the 128-bit blocks of vectors: what transpositions are made of.

#include <cstdint>

#include "simd/memory/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Interleaves the lanes of type Lane in each 128 bits: the low ones to `a`, the high ones to `b`.
template <class Lane, class D>
HWY_INLINE void zip(D d, hn::Vec<D>& a, hn::Vec<D>& b) {
  const hn::Repartition<Lane, D> dl;
  const auto low = hn::InterleaveLower(dl, hn::BitCast(dl, a), hn::BitCast(dl, b));
  b = hn::BitCast(d, hn::InterleaveUpper(dl, hn::BitCast(dl, a), hn::BitCast(dl, b)));
  a = hn::BitCast(d, low);
}

/// A vector's 128-bit blocks, from or to places `step` apart.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* from, int64_t step) {
  if constexpr (d.MaxBlocks() == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    constexpr auto kBlocks = static_cast<int64_t>(half.MaxBlocks());
    return hn::Combine(d, load_blocks(half, from + kBlocks * step, step),
                       load_blocks(half, from, step));
  }
}

template <class D>
HWY_INLINE void store_blocks(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t step) {
  if constexpr (d.MaxBlocks() == 1) {
    hn::StoreU(v, d, to);
  } else {
    const hn::Half<D> half;
    constexpr auto kBlocks = static_cast<int64_t>(half.MaxBlocks());
    store_blocks(hn::LowerHalf(half, v), half, to, step);
    store_blocks(hn::UpperHalf(half, v), half, to + kBlocks * step, step);
  }
}

/// Transposes the squares of 32-bit words that the four vectors hold in each 128-bit block.
template <class D>
HWY_INLINE void transpose_words(D d, hn::Vec<D>& a, hn::Vec<D>& b, hn::Vec<D>& c, hn::Vec<D>& e) {
  zip<uint32_t>(d, a, b);
  zip<uint32_t>(d, c, e);
  zip<uint64_t>(d, a, c);
  zip<uint64_t>(d, b, e);
  const auto second = c;
  c = b;
  b = second;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
