#include "simd/memory/grid.hpp"

#include <algorithm>
#include <utility>

#include "simd/memory/transpose.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Dense rows of at least a vector of `kBytes`, in moves that may overlap.
template <size_t kBytes>
HWY_NOINLINE void move_rows(const Grid from, const Grid to, int64_t rows, int64_t bytes) {
  const hn::CappedTag<uint8_t, kBytes> d;
  const auto size = static_cast<int64_t>(hn::Lanes(d));
  const auto from_step = static_cast<int64_t>(from.row_step_bytes());
  const auto to_step = static_cast<int64_t>(to.row_step_bytes());
  const auto each_row = [&](const auto& pieces) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* source = static_cast<const uint8_t*>(from.data) + row * from_step;
      uint8_t* target = static_cast<uint8_t*>(to.data) + row * to_step;
      pieces([&](int64_t i) HWY_ATTR { hn::StoreU(hn::LoadU(d, source + i), d, target + i); });
    }
  };
  if (bytes == size) return each_row([](const auto& move) HWY_ATTR { move(0); });
  if (bytes <= 2 * size) {
    return each_row([&](const auto& move) HWY_ATTR { move(0), move(bytes - size); });
  }
  each_row([&](const auto& move) HWY_ATTR { cover(bytes, size, move); });
}

template <DType kFrom, DType kTo>
void convert_rows(const Grid from, const Grid to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto* source = from.element<Raw<kFrom>>(row);
    auto* target = to.element<Raw<kTo>>(row);
    if (columns < lanes()) {
      store_n<kTo>(load_n<kFrom>(source, columns), target, columns);
    } else if (kTo == DType::f32 || columns < pair_lanes()) {
      cover(columns, lanes(),
            [&](int64_t i) HWY_ATTR { store<kTo>(load<kFrom>(source + i), target + i); });
    } else {
      cover(columns, pair_lanes(), [&](int64_t i) HWY_ATTR {
        VF a, b;
        pair_of<kTo>(load<kFrom>(source + i), load<kFrom>(source + i + lanes()), a, b);
        store_pair<kTo>(a, b, target + i);
      });
    }
  }
}

void copy_dense_rows(const Grid& from, const Grid& to, int64_t rows, int64_t columns, bool stream) {
  if (from.row_step == columns && to.row_step == columns) columns *= std::exchange(rows, 1);
  const int64_t bytes = columns * size_of(to.dtype);
  if (from.dtype != to.dtype) {
    with_dtype(from.dtype, [&]<DType kFrom>() HWY_ATTR {
      with_dtype(to.dtype, [&]<DType kTo>() HWY_ATTR {
        if constexpr (kFrom != kTo) convert_rows<kFrom, kTo>(from, to, rows, columns);
      });
    });
  } else if (stream && (bytes >= 4 * kCacheLine || (bytes % kCacheLine == 0 && is_aligned(to)))) {
    for (int64_t row = 0; row < rows; ++row)
      stream_bytes(from.at(row).data, to.at(row).data, bytes);
  } else if (bytes >= 16) {
    (bytes >= 64 ? move_rows<64> : (bytes >= 32 ? move_rows<32> : move_rows<16>))(from, to, rows,
                                                                                  bytes);
  } else {
    (bytes >= 8 ? move_rows<8> : (bytes >= 4 ? move_rows<4> : move_rows<2>))(from, to, rows, bytes);
  }
}

/// Each row is one element of `from`, repeated.
void fill_rows(const Grid& from, const Grid& to, int64_t rows, int64_t columns) {
  with_dtype(to.dtype, [&]<DType kType>() HWY_ATTR {
    using T = Raw<kType>;
    const hn::Repartition<T, DF> d;
    const auto size = static_cast<int64_t>(hn::Lanes(d));
    T values[kMaxPairLanes];
    for (int64_t first = 0; first < rows; first += kMaxPairLanes) {
      const int64_t count = std::min(kMaxPairLanes, rows - first);
      copy(from.at(first).transposed().row(0), {values, to.dtype}, count);
      for (int64_t row = 0; row < count; ++row) {
        const auto value = hn::Set(d, values[row]);
        T* const target = to.element<T>(first + row);
        columns < size
            ? hn::StoreN(value, d, target, static_cast<size_t>(columns))
            : cover(
                  columns, size, [&](int64_t i) HWY_ATTR { hn::StoreU(value, d, target + i); });
      }
    }
  });
}

/// Calls body(buffer, row, column, rows, columns) for each part of a rectangle, with a buffer of
/// dense rows for it.
template <class Body>
HWY_NOINLINE void for_each_part(DType dtype, int64_t rows, int64_t columns, const Body& body) {
  constexpr int64_t kArea = 2 * kMaxPairLanes * kMaxPairLanes;
  HWY_ALIGN float buffer[kArea];
  const int64_t width = std::min(columns, kArea / std::min(rows, kMaxPairLanes));
  const int64_t height = kArea / width;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t size = std::min(width, columns - column);
      body(Grid{buffer, dtype, size}, row, column, std::min(height, rows - row), size);
    }
  }
}

/// From dense rows to dense columns, where no transposition does it at once: with a conversion, or
/// with a few elements from or to each of many lines. Those lines pass through a buffer.
bool transpose_in_two_steps(const Grid& from, const Grid& to, int64_t rows, int64_t columns) {
  if (from.step != 1 || to.row_step != 1 || std::min(rows, columns) < 2) return false;
  const bool few_rows = rows < columns;
  const bool lines_abut = few_rows ? to.step == rows : from.row_step == columns;
  if (std::max(rows, columns) <= kMaxPairLanes / 2 || (from.dtype == to.dtype && lines_abut))
    return false;
  const auto by_rows = [&](const Grid& buffer, int64_t row, int64_t column, int64_t height,
                           int64_t width) HWY_ATTR {
    copy_grid(from.at(row, column), buffer, height, width);
    copy_grid(buffer, to.at(row, column), height, width);
  };
  const auto by_columns = [&](const Grid& buffer, int64_t column, int64_t row, int64_t width,
                              int64_t height) HWY_ATTR {
    copy_grid(from.at(row, column), buffer.transposed(), height, width);
    copy_grid(buffer.transposed(), to.at(row, column), height, width);
  };
  few_rows ? for_each_part(from.dtype, columns, rows, by_columns)
           : for_each_part(to.dtype, rows, columns, by_rows);
  return true;
}

template <DType kType, bool kEvenOdd>
void widen_rows(const Grid& from, float* tile, int64_t rows, int64_t columns) {
  const auto* first = static_cast<const Raw<kType>*>(from.data);
  const int64_t row_step = from.row_step;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += pair_lanes(), tile += pair_lanes()) {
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
    for (int64_t i = 0; i < columns; i += pair_lanes(), tile += pair_lanes()) {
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
    for (; i + pair_lanes() <= columns; i += pair_lanes()) {
      hn::Store(load<kType>(source + i), df, to + i);
      hn::Store(load<kType>(source + i + lanes()), df, to + i + lanes());
    }
    if (i == columns) continue;
    fill_zeros(to + i, pair_lanes());
    for (; i < columns; i += lanes()) hn::Store(load_n<kType>(source + i, columns - i), df, to + i);
  }
}

template <DType kType>
void store_dense_rows(const float* from, int64_t pitch, Grid to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += pitch) {
    auto* target = to.element<Raw<kType>>(row);
    int64_t i = 0;
    for (; i + pair_lanes() <= columns; i += pair_lanes()) {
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
  if (rows <= 0 || columns <= 0) return;
  if (from.step == 1 && to.step == 1 && (columns > 1 || rows == 1)) {
    return copy_dense_rows(from, to, rows, columns, stream);
  }
  const Grid turned_from = from.transposed();
  const Grid turned_to = to.transposed();
  if (from.row_step == 1 && to.row_step == 1 && rows > 1) {
    return copy_dense_rows(turned_from, turned_to, columns, rows, stream);
  }
  if (from.step == 0 && to.step == 1 && columns > 1) return fill_rows(from, to, rows, columns);
  if (from.row_step == 0 && to.row_step == 1 && rows > 1)
    return fill_rows(turned_from, turned_to, columns, rows);
  if (transpose(from, to, rows, columns, stream) ||
      transpose(turned_from, turned_to, columns, rows, stream) ||
      transpose_in_two_steps(from, to, rows, columns) ||
      transpose_in_two_steps(turned_from, turned_to, columns, rows)) {
    return;
  }
  if (columns >= rows) {
    for (int64_t row = 0; row < rows; ++row) copy(from.row(row), to.row(row), columns);
  } else {
    for (int64_t i = 0; i < columns; ++i) copy(turned_from.row(i), turned_to.row(i), rows);
  }
}

void copy_box(Box from, Box to, int64_t planes, int64_t rows, int64_t columns, bool stream) {
  const auto both = [&](const auto& holds) { return holds(from) && holds(to); };
  if (planes == 1 ||
      both([&](const Box& box) { return box.plane_step == rows * box.grid.row_step; })) {
    return copy_grid(from.grid, to.grid, planes * rows, columns, stream);
  }
  if (rows == 1 ||
      both([&](const Box& box) { return box.grid.row_step == columns * box.grid.step; })) {
    return copy_grid(from.swapped().grid, to.swapped().grid, planes, rows * columns, stream);
  }
  // Each grid must have both sides' dense axes, and otherwise be as large as it can.
  const bool needs_planes = from.plane_step == 1 || to.plane_step == 1;
  const bool needs_rows = from.grid.row_step == 1 || to.grid.row_step == 1;
  if (!needs_rows && (needs_planes || planes > rows)) {
    from = from.swapped(), to = to.swapped();
    std::swap(planes, rows);
  }
  for (int64_t plane = 0; plane < planes; ++plane) {
    copy_grid(from.plane(plane), to.plane(plane), rows, columns, stream);
  }
}

void widen_grid(const Grid& from, DType order, float* tile, int64_t rows, int64_t columns) {
  with_dtype(from.dtype, [&]<DType kType>() HWY_ATTR {
    (order == DType::bf16 ? widen_rows<kType, true> : widen_rows<kType, false>)(from, tile, rows,
                                                                                columns);
  });
}

void narrow_grid(const float* tile, DType order, const Grid& to, int64_t rows, int64_t columns,
                 bool stream) {
  with_dtype(to.dtype, [&]<DType kType>() HWY_ATTR {
    (order == DType::bf16 ? narrow_rows<kType, true> : narrow_rows<kType, false>)(tile, to, rows,
                                                                                  columns, stream);
  });
}

void load_rows(const Grid& from, float* to, int64_t pitch, int64_t rows, int64_t columns) {
  if (from.step == 1) {
    return with_dtype(from.dtype, [&]<DType kType>() HWY_ATTR {
      load_dense_rows<kType>(from, to, pitch, rows, columns);
    });
  }
  for (int64_t row = 0; columns % pair_lanes() != 0 && row < rows; ++row) {
    fill_zeros(to + row * pitch + columns / pair_lanes() * pair_lanes(), pair_lanes());
  }
  copy_grid(from, {to, DType::f32, pitch}, rows, columns);
}

void store_rows(const float* from, int64_t pitch, const Grid& to, int64_t rows, int64_t columns) {
  if (to.step == 1) {
    return with_dtype(to.dtype, [&]<DType kType>() HWY_ATTR {
      store_dense_rows<kType>(from, pitch, to, rows, columns);
    });
  }
  if (to.row_step == 1 && std::min(rows, columns) > 1) {
    return for_each_part(to.dtype, rows, columns,
                         [&](const Grid& buffer, int64_t row, int64_t column, int64_t height,
                             int64_t width) HWY_ATTR {
                           store_rows(from + row * pitch + column, pitch, buffer, height, width);
                           copy_grid(buffer, to.at(row, column), height, width);
                         });
  }
  for (int64_t row = 0; row < rows; ++row) store_floats(from + row * pitch, to.row(row), columns);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
