#include "simd/memory/transpose.hpp"

#include <algorithm>
#include <cstdlib>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <class T>
void deinterleave(const T* from, int64_t lines, int64_t length, T* to, int64_t pitch) {
  const hn::Repartition<T, DF> d;
  cover(lines, static_cast<int64_t>(hn::Lanes(d)), [&](int64_t i) HWY_ATTR {
    auto a = hn::Zero(d), b = a, c = a, e = a;
    if (length == 2) hn::LoadInterleaved2(d, from + 2 * i, a, b);
    if (length == 3) hn::LoadInterleaved3(d, from + 3 * i, a, b, c);
    if (length == 4) hn::LoadInterleaved4(d, from + 4 * i, a, b, c, e);
    hn::StoreU(a, d, to + i);
    hn::StoreU(b, d, to + pitch + i);
    if (length > 2) hn::StoreU(c, d, to + 2 * pitch + i);
    if (length > 3) hn::StoreU(e, d, to + 3 * pitch + i);
  });
}

/// `length` is at least a vector of `kBytes`.
template <size_t kBytes, class T>
void interleave(const T* from, int64_t pitch, int64_t lines, int64_t length, T* to) {
  const hn::CappedTag<T, kBytes / sizeof(T)> d;
  cover(length, static_cast<int64_t>(hn::Lanes(d)), [&](int64_t i) HWY_ATTR {
    const auto get = [&](int64_t line) HWY_ATTR { return hn::LoadU(d, from + line * pitch + i); };
    if (lines == 2) hn::StoreInterleaved2(get(0), get(1), d, to + 2 * i);
    if (lines == 3) hn::StoreInterleaved3(get(0), get(1), get(2), d, to + 3 * i);
    if (lines == 4) hn::StoreInterleaved4(get(0), get(1), get(2), get(3), d, to + 4 * i);
  });
}

/// `kTilePitch` is the pitch of the side that is not whole, or 0 if that is not a constant.
template <int kSquares, Whole kWhole, int64_t kTilePitch, class T>
HWY_NOINLINE void transpose_part(const T* from, int64_t from_pitch, int64_t lines, int64_t length,
                                 T* to, int64_t to_pitch, bool stream) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr bool kLoads = kWhole == Whole::loads;
  if (kTilePitch != 0) (kLoads ? to_pitch : from_pitch) = kTilePitch;
  cover(kLoads ? lines : length, kSide, [&](int64_t outer) HWY_ATTR {
    cover(kLoads ? length : lines, kSquares * kSide, [&](int64_t inner) HWY_ATTR {
      const int64_t i = kLoads ? outer : inner;
      const int64_t j = kLoads ? inner : outer;
      transpose_squares<kSquares, kWhole>(from + i * from_pitch + j, from_pitch,
                                          to + j * to_pitch + i, to_pitch, stream);
    });
  });
}

/// `deinterleave` for lines shorter than a square's. Each is read with the start of the next.
template <class T>
HWY_NOINLINE void spread_short(const T* from, int64_t lines, int64_t length, T* to, int64_t pitch) {
  cover(lines - 1, kWideSquares * 16 / sizeof(T), [&](int64_t i) HWY_ATTR {
    transpose_squares<kWideSquares, Whole::stores>(from + i * length, length, to + i, pitch, false,
                                                   length);
  });
  for (int64_t j = 0; j < length; ++j) to[j * pitch + lines - 1] = from[(lines - 1) * length + j];
}

/// The reverse. What is written beyond a line, the next one overwrites.
template <class T>
HWY_NOINLINE void join_short(const T* from, int64_t pitch, int64_t lines, int64_t length, T* to) {
  cover(length - 1, 16 / sizeof(T), [&](int64_t j) HWY_ATTR {
    transpose_squares<1, Whole::loads>(from + j, pitch, to + j * lines, lines, false, lines);
  });
  for (int64_t i = 0; i < lines; ++i) to[(length - 1) * lines + i] = from[i * pitch + length - 1];
}

/// to[j * to_pitch + i] = from[i * from_pitch + j]. False if the shape is too small for vectors.
template <class T>
bool transpose(const T* from, int64_t from_pitch, int64_t lines, int64_t length, T* to,
               int64_t to_pitch, bool stream) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int64_t kWide = kWideSquares * kSide;
  const int64_t vector = lanes() * 4 / int64_t{sizeof(T)};
  if (lines < 2 || length < 2) return false;
  const bool streams = stream && lines * int64_t{sizeof(T)} % kCacheLine == 0;
  auto* part = transpose_part<1, Whole::loads, 0, T>;
  if (length <= kMaxInterleaved && from_pitch == length && lines >= vector) {
    return deinterleave(from, lines, length, to, to_pitch), true;
  }
  if (lines <= kMaxInterleaved && to_pitch == lines && length >= kSide) {
    return (length >= vector ? interleave<4 * kMaxLanes, T> : interleave<16, T>)(from, from_pitch,
                                                                                 lines, length, to),
           true;
  }
  if (lines < kSide || length < kSide) {
    if (from_pitch == length && 2 * length >= kSide && lines > kWide) {
      return spread_short(from, lines, length, to, to_pitch), true;
    }
    if (to_pitch != lines || 2 * lines < kSide || length <= kSide) return false;
    return join_short(from, from_pitch, lines, length, to), true;
  }
  if (to_pitch == kMaxPairLanes && length >= kWide) {
    part = transpose_part<kWideSquares, Whole::loads, kMaxPairLanes, T>;
  } else if (from_pitch == kMaxPairLanes && lines >= kWide) {
    part = transpose_part<kWideSquares, Whole::stores, kMaxPairLanes, T>;
  } else if (lines >= kWide && (length < kWide || std::abs(to_pitch) >= std::abs(from_pitch))) {
    part = transpose_part<kWideSquares, Whole::stores, 0, T>;
  } else if (length >= kWide) {
    part = transpose_part<kWideSquares, Whole::loads, 0, T>;
  }
  part(from, from_pitch, lines, length, to, to_pitch, streams);
  return true;
}

}  // namespace

bool transpose(const Grid& from, const Grid& to, int64_t rows, int64_t columns, bool stream) {
  if (from.dtype != to.dtype || from.step != 1 || to.row_step != 1) return false;
  stream = stream && is_aligned(to.transposed());
  return with_dtype(from.dtype, [&]<DType kType>() HWY_ATTR {
    return transpose(static_cast<const Raw<kType>*>(from.data), from.row_step, rows, columns,
                     static_cast<Raw<kType>*>(to.data), to.step, stream);
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
