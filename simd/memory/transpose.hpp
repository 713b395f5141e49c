#pragma once

#include <algorithm>
#include <cstdint>

#include "simd/memory/grid.hpp"
#include "simd/memory/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// As many squares as a vector has room for.
inline constexpr int kWideSquares = HWY_HAVE_SCALABLE ? 1 : HWY_MAX_BYTES / 16;

/// The side on which a transposition moves whole vectors. It should be the tensor's: its lines may
/// all fall in one cache set, so each is best visited once.
enum class Whole : uint8_t { loads, stores };

/// Transposes `kSquares` neighbouring squares whose rows have 128 bits. Only the first
/// `whole_lines` are moved on the whole side.
template <int kSquares, Whole kWhole, class T>
HWY_INLINE void transpose_squares(const T* from, int64_t from_pitch, T* to, int64_t to_pitch,
                                  bool stream, int64_t whole_lines = 16 / sizeof(T)) {
  constexpr int64_t kSide = 16 / sizeof(T);
  const hn::CappedTag<T, kSquares * kSide> d;
  const auto get = [&](int64_t line) HWY_ATTR {
    return kWhole == Whole::loads
               ? hn::LoadU(d, from + std::min(line, whole_lines - 1) * from_pitch)
               : load_blocks(d, from + line * from_pitch, kSide * from_pitch);
  };
  const auto put = [&](auto v, int64_t line) HWY_ATTR {
    if constexpr (kWhole == Whole::stores) {
      if (line < whole_lines) write(v, d, to + line * to_pitch, stream);
    } else {
      store_blocks(v, d, to + line * to_pitch, kSide * to_pitch);
    }
  };
  const auto finish = [&](auto a, auto b, auto c, auto e, int64_t line) HWY_ATTR {
    transpose_words(d, a, b, c, e);
    put(a, line);
    put(b, line + 1);
    put(c, line + 2);
    put(e, line + 3);
  };
  if constexpr (sizeof(T) == 4) {
    finish(get(0), get(1), get(2), get(3), 0);
  } else {
    static_assert(sizeof(T) == 2);
    auto v0 = get(0), v1 = get(1), v2 = get(2), v3 = get(3);
    auto v4 = get(4), v5 = get(5), v6 = get(6), v7 = get(7);
    zip<T>(d, v0, v1);
    zip<T>(d, v2, v3);
    zip<T>(d, v4, v5);
    zip<T>(d, v6, v7);
    finish(v0, v2, v4, v6, 0);
    finish(v1, v3, v5, v7, 4);
  }
}

/// `copy_grid` from dense rows to dense columns of the same dtype. False, with nothing written, if
/// the grids are otherwise or too small for vectors.
bool transpose(const Grid& from, const Grid& to, int64_t rows, int64_t columns, bool stream);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
