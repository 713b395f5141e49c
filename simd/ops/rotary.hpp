#pragma once

// What the two RoPE kernels share: a token's cos and sin, and the walk over a head.

#include <cstddef>
#include <cstdint>

#include "ops/rotary.hpp"
#include "simd/copy.hpp"

namespace lastbit::detail::simd {

/// The floats in which one of a token's tables is kept; a vector may be read from any of its
/// values.
constexpr int64_t table_length(const Tensor& cos) {
  return round_up(2 * rotary_half(cos), kMaxBlock) + kMaxBlock;
}
constexpr int64_t tables_bytes(const Tensor& cos) {
  return 2 * table_length(cos) * int64_t{sizeof(float)};
}

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

struct Rotation {
  int64_t half;
  float* cos;
  float* sin;

  Rotation(const Tensor& table, std::byte* scratch)
      : half(rotary_half(table)),
        cos(reinterpret_cast<float*>(scratch)),
        sin(cos + table_length(table)) {
    for (int64_t i = 0; i < 2 * table_length(table); i += lanes())
      hn::Store(hn::Zero(df), df, cos + i);
  }

  void load(const Tensor& cos_table, const Tensor& sin_table, int64_t batch, int64_t token) const {
    if (half == 0) return;
    copy(run_at(cos_table, rotary_row(cos_table, batch, token), cos_table.step()),
         {cos, DType::f32}, 2 * half);
    copy(run_at(sin_table, rotary_row(sin_table, batch, token), sin_table.step()),
         {sin, DType::f32}, 2 * half);
  }
};

/// Stores two vectors, each in order, for the price of one check and one packing.
template <DType kType>
HWY_INLINE void store_two(VF a, VF b, Raw<kType>* a_to, Raw<kType>* b_to) {
  if (HWY_UNLIKELY(any_nan(a, b))) {
    store<kType>(a, a_to);
    store<kType>(b, b_to);
  } else if constexpr (kType == DType::bf16) {
    const VU16 packed = hn::ConcatOdd(du16, hn::BitCast(du16, rounded_bf16_bits(b)),
                                      hn::BitCast(du16, rounded_bf16_bits(a)));
    hn::StoreU(hn::LowerHalf(dhalf, packed), dhalf, a_to);
    hn::StoreU(hn::UpperHalf(dhalf, packed), dhalf, b_to);
  } else {
    store<kType, true>(a, a_to);
    store<kType, true>(b, b_to);
  }
}

/// One head, from x to y, which may be the same. rotate(c, low, high) changes the channels from c
/// and c + half in place; the channels past the rotary width go through keep(value).
template <DType kIn, DType kOut, class Rotate, class Keep>
HWY_INLINE void rotate_head(const Raw<kIn>* x, Raw<kOut>* y, int64_t half, int64_t width,
                            const Rotate& rotate, const Keep& keep) {
  int64_t c = 0;
  for (; c + lanes() <= half; c += lanes()) {
    VF low = load<kIn>(x + c);
    VF high = load<kIn>(x + c + half);
    rotate(c, low, high);
    store_two<kOut>(low, high, y + c, y + c + half);
  }
  if (c < half) {
    VF low = load_n<kIn>(x + c, half - c);
    VF high = load_n<kIn>(x + c + half, half - c);
    rotate(c, low, high);
    store_n<kOut>(low, y + c, half - c);
    store_n<kOut>(high, y + c + half, half - c);
  }
  for (c = 2 * half; c + block() <= width; c += block()) {
    if constexpr (kIn == kOut) {
      VF a;
      VF b;
      load_pair<kIn>(x + c, a, b);
      store_pair<kOut>(keep(a), keep(b), y + c);
    } else {
      store_two<kOut>(keep(load<kIn>(x + c)), keep(load<kIn>(x + c + lanes())), y + c,
                      y + c + lanes());
    }
  }
  for (; c < width; c += lanes())
    store_n<kOut>(keep(load_n<kIn>(x + c, width - c)), y + c, width - c);
}

/// Asks for all the lines of a head that is `ahead` elements on.
template <class T>
HWY_INLINE void prefetch_head(const T* head, int64_t width, int64_t ahead) {
  const auto first = reinterpret_cast<uintptr_t>(head) + static_cast<uintptr_t>(ahead) * sizeof(T);
  const uintptr_t end = first + static_cast<uintptr_t>(width) * sizeof(T);
  for (uintptr_t line = first & ~uintptr_t{kCacheLine - 1}; line < end; line += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(line));  // NOLINT(performance-no-int-to-ptr)
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
