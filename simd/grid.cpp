#include "simd/grid.hpp"

#include <algorithm>

#include "simd/blocks.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Calls body(first) for pieces of `size` that cover `count`; the last may overlap its neighbour.
template <class Body>
HWY_INLINE void cover(int64_t count, int64_t size, const Body& body) {
  for (int64_t first = 0; first < count; first += size) body(std::min(first, count - size));
}

/// The side on which a transposition moves whole vectors. It should be the tensor's: its lines may
/// all fall in one cache set, so each is best visited once.
enum class Whole : uint8_t { loads, stores };

/// Transposes `kSquares` neighbouring squares whose rows have 128 bits.
template <int kSquares, Whole kWhole, class T>
HWY_INLINE void transpose_squares(const T* from, int64_t from_pitch, T* to, int64_t to_pitch,
                                  bool stream) {
  constexpr int64_t kSide = 16 / sizeof(T);
  const hn::CappedTag<T, kSquares * kSide> d;
  const auto get = [&](int64_t line) HWY_ATTR {
    const T* source = from + line * from_pitch;
    return kWhole == Whole::loads ? hn::LoadU(d, source)
                                  : load_blocks(d, source, kSide * from_pitch);
  };
  const auto put = [&](auto v, int64_t line) HWY_ATTR {
    if constexpr (kWhole == Whole::stores) {
      write(v, d, to + line * to_pitch, stream);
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

template <class T>
void interleave(const T* from, int64_t pitch, int64_t lines, int64_t length, T* to) {
  const hn::Repartition<T, DF> d;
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

/// to[j * to_pitch + i] = from[i * from_pitch + j]. False if the shape is too small for vectors.
template <class T>
bool transpose(const T* from, int64_t from_pitch, int64_t lines, int64_t length, T* to,
               int64_t to_pitch, bool stream) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int kSquares = HWY_HAVE_SCALABLE ? 1 : HWY_MAX_BYTES / 16;
  constexpr int64_t kWide = kSquares * kSide;
  const int64_t vector = lanes() * 4 / int64_t{sizeof(T)};
  if (lines < 2 || length < 2) return false;
  if (length <= kMaxInterleaved && from_pitch == length && lines >= vector) {
    deinterleave(from, lines, length, to, to_pitch);
  } else if (lines <= kMaxInterleaved && to_pitch == lines && length >= vector) {
    interleave(from, from_pitch, lines, length, to);
  } else if (lines < kSide || length < kSide) {
    return false;
  } else if (to_pitch == kMaxBlock && length >= kWide) {
    transpose_part<kSquares, Whole::loads, kMaxBlock>(from, from_pitch, lines, length, to, to_pitch,
                                                      false);
  } else if (from_pitch == kMaxBlock && lines >= kWide) {
    stream = stream && lines * int64_t{sizeof(T)} % kCacheLine == 0;
    transpose_part<kSquares, Whole::stores, kMaxBlock>(from, from_pitch, lines, length, to,
                                                       to_pitch, stream);
  } else {
    transpose_part<1, Whole::loads, 0>(from, from_pitch, lines, length, to, to_pitch, false);
  }
  return true;
}

/// The rows of `from` and the columns of `to` are dense.
bool transpose(const Grid& from, const Grid& to, int64_t rows, int64_t columns, bool stream) {
  if (from.dtype != to.dtype || from.step != 1 || to.row_step != 1) return false;
  stream = stream && is_aligned(to.transposed());
  if (from.dtype == DType::f32) {
    return transpose(static_cast<const float*>(from.data), from.row_step, rows, columns,
                     static_cast<float*>(to.data), to.step, stream);
  }
  return transpose(static_cast<const uint16_t*>(from.data), from.row_step, rows, columns,
                   static_cast<uint16_t*>(to.data), to.step, stream);
}

void copy_rows(const Grid& from, const Grid& to, int64_t rows, int64_t columns, bool stream) {
  for (int64_t row = 0; row < rows; ++row) {
    if (stream && from.dtype == to.dtype && from.step == 1 && to.step == 1) {
      stream_bytes(from.at(row).data, to.at(row).data, columns * size_of(to.dtype));
    } else {
      copy(from.row(row), to.row(row), columns);
    }
  }
}

template <DType kType, bool kEvenOdd>
void widen_rows(const Grid& from, float* tile, int64_t rows, int64_t columns) {
  const auto* first = static_cast<const Raw<kType>*>(from.data);
  const int64_t row_step = from.row_step;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += block(), tile += block()) {
      const Raw<kType>* source = first + row * row_step + i;
      VF a = load<kType>(source);
      VF b = load<kType>(source + lanes());
      if constexpr (kEvenOdd && kType == DType::bf16) {
        load_pair<kType>(source, a, b);
      } else if constexpr (kEvenOdd) {
        const VF even = hn::ConcatEven(df, b, a);
        b = hn::ConcatOdd(df, b, a);
        a = even;
      }
      store_pair<DType::f32, true>(a, b, tile);
    }
  }
}

template <DType kType, bool kEvenOdd>
void narrow_rows(const float* tile, const Grid& to, int64_t rows, int64_t columns, bool stream) {
  auto* first = static_cast<Raw<kType>*>(to.data);
  const int64_t row_step = to.row_step;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += block(), tile += block()) {
      Raw<kType>* target = first + row * row_step + i;
      const VF a = hn::LoadU(df, tile);
      const VF b = hn::LoadU(df, tile + lanes());
      if constexpr (kEvenOdd == (kType == DType::bf16)) {
        store_pair<kType>(a, b, target, stream);
      } else if constexpr (kEvenOdd) {
        store_pair<kType>(hn::InterleaveWholeLower(df, a, b), hn::InterleaveWholeUpper(df, a, b),
                          target, stream);
      } else {
        store_pair<kType>(hn::ConcatEven(df, b, a), hn::ConcatOdd(df, b, a), target, stream);
      }
    }
  }
}

template <DType kType>
void load_dense_rows(Grid from, float* to, int64_t pitch, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, to += pitch) {
    const auto* source = from.element<Raw<kType>>(row);
    int64_t i = 0;
    for (; i + block() <= columns; i += block()) {
      hn::Store(load<kType>(source + i), df, to + i);
      hn::Store(load<kType>(source + i + lanes()), df, to + i + lanes());
    }
    if (i == columns) continue;
    fill_zeros(to + i, block());
    for (; i < columns; i += lanes()) hn::Store(load_n<kType>(source + i, columns - i), df, to + i);
  }
}

template <DType kType>
void store_dense_rows(const float* from, int64_t pitch, Grid to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += pitch) {
    auto* target = to.element<Raw<kType>>(row);
    int64_t i = 0;
    for (; i + block() <= columns; i += block()) {
      VF a, b;
      pair_of<kType>(hn::LoadU(df, from + i), hn::LoadU(df, from + i + lanes()), a, b);
      store_pair<kType>(a, b, target + i);
    }
    for (; i < columns; i += lanes())
      store_n<kType>(hn::LoadU(df, from + i), target + i, columns - i);
  }
}

}  // namespace

void copy_grid(const Grid& from, const Grid& to, int64_t rows, int64_t columns, bool stream) {
  if (rows <= 0 || transpose(from, to, rows, columns, stream) ||
      transpose(from.transposed(), to.transposed(), columns, rows, stream)) {
    return;
  }
  if (columns >= rows || (from.step == 1 && to.step == 1)) {
    copy_rows(from, to, rows, columns, stream);
  } else {
    copy_rows(from.transposed(), to.transposed(), columns, rows, stream);
  }
}

void widen_grid(const Grid& from, DType order, float* tile, int64_t rows, int64_t columns) {
  with_dtype(from.dtype, [&](auto type) HWY_ATTR {
    constexpr DType kType = decltype(type)::value;
    (order == DType::bf16 ? widen_rows<kType, true> : widen_rows<kType, false>)(from, tile, rows,
                                                                                columns);
  });
}

void narrow_grid(const float* tile, DType order, const Grid& to, int64_t rows, int64_t columns,
                 bool stream) {
  with_dtype(to.dtype, [&](auto type) HWY_ATTR {
    constexpr DType kType = decltype(type)::value;
    (order == DType::bf16 ? narrow_rows<kType, true> : narrow_rows<kType, false>)(tile, to, rows,
                                                                                  columns, stream);
  });
}

void load_rows(const Grid& from, float* to, int64_t pitch, int64_t rows, int64_t columns) {
  if (from.step == 1) {
    return with_dtype(from.dtype, [&](auto type) HWY_ATTR {
      load_dense_rows<decltype(type)::value>(from, to, pitch, rows, columns);
    });
  }
  for (int64_t row = 0; columns % block() != 0 && row < rows; ++row) {
    fill_zeros(to + row * pitch + columns / block() * block(), block());
  }
  copy_grid(from, {to, DType::f32, pitch}, rows, columns);
}

void store_rows(const float* from, int64_t pitch, const Grid& to, int64_t rows, int64_t columns) {
  if (to.step == 1) {
    return with_dtype(to.dtype, [&](auto type) HWY_ATTR {
      store_dense_rows<decltype(type)::value>(from, pitch, to, rows, columns);
    });
  }
  for (int64_t row = 0; row < rows; ++row) store_floats(from + row * pitch, to.row(row), columns);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
