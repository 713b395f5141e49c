#include "simd/scan/sheets.hpp"

#include <algorithm>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// A transposed sheet as it lies in memory: a line for each of its columns.
struct Lines {
  Grid grid;
  int64_t count;
  int64_t length;
};

/// Calls body(line, first, is_whole) for the corner of each square, `width` elements wide.
template <class Body>
HWY_INLINE void for_each_square(const Lines& lines, int64_t width, const Body& body) {
  for (int64_t line = 0; line < lines.count; line += lanes()) {
    for (int64_t first = 0; first < lines.length; first += width) {
      line + lanes() <= lines.count&& first + width <= lines.length
          ? body(line, first, std::true_type())
          : body(line, first, std::false_type());
    }
  }
}

/// A square has a vector of each line. In bf16 that is a pair, whose lanes each hold two rows.
template <DType kType>
HWY_INLINE int64_t square_width() {
  return kType == DType::bf16 ? pair_lanes() : lanes();
}

template <DType kType>
HWY_FLATTEN void read_lines(const Lines lines, float* buffer) {
  const int64_t stride = lines.grid.row_step;
  for_each_square(
      lines, square_width<kType>(), [&](int64_t line, int64_t first, auto is_whole) HWY_ATTR {
        RowWalk reader(lines.grid.element<Raw<kType>>(line, first), stride);
        const int64_t count = std::min(square_width<kType>(), lines.length - first);
        float* const to = buffer + first * pair_lanes() + line;
        transpose_square(
            [&](int64_t i) HWY_ATTR {
              if (!is_whole && line + i >= lines.count) return hn::Zero(df);
              const Raw<kType>* from = reader.next(i);
              prefetch<Cache::second>(from,
                                      pair_lanes() * stride * size_of(kType));  // The next sheet.
              if constexpr (kType == DType::bf16) {
                return hn::BitCast(df, is_whole
                                           ? hn::LoadU(du16, from)
                                           : hn::LoadN(du16, from, static_cast<size_t>(count)));
              } else {
                return is_whole ? load<kType>(from) : load_n<kType>(from, count);
              }
            },
            [&](int64_t j, VF v) HWY_ATTR {
              if constexpr (kType == DType::bf16) {
                VF odd;
                unpack<kType>(hn::BitCast(du16, v), v, odd);
                j *= 2;
                hn::Store(odd, df, to + (j + 1) * pair_lanes());
              }
              hn::Store(v, df, to + j * pair_lanes());
            });
      });
}

template <DType kType>
HWY_FLATTEN void write_lines(const float* buffer, const Lines lines) {
  for_each_square(
      lines, square_width<kType>(), [&](int64_t line, int64_t first, auto is_whole) HWY_ATTR {
        RowWalk writer(lines.grid.element<Raw<kType>>(line, first), lines.grid.row_step);
        const int64_t count = std::min(square_width<kType>(), lines.length - first);
        const auto row = [&](int64_t j) HWY_ATTR {
          return is_whole || j < count ? hn::Load(df, buffer + (first + j) * pair_lanes() + line)
                                       : hn::Zero(df);
        };
        transpose_square(
            [&](int64_t j) HWY_ATTR {
              return kType == DType::bf16
                         ? hn::BitCast(df, pack<DType::bf16>(row(2 * j), row(2 * j + 1)))
                         : row(j);
            },
            [&](int64_t i, VF v) HWY_ATTR {
              if (!is_whole && line + i >= lines.count) return;
              Raw<kType>* const to = writer.next(i);
              if constexpr (kType == DType::bf16) {
                is_whole ? hn::StoreU(hn::BitCast(du16, v), du16, to)
                         : hn::StoreN(hn::BitCast(du16, v), du16, to, static_cast<size_t>(count));
              } else {
                is_whole ? store<kType>(v, to) : store_n<kType>(v, to, count);
              }
            });
      });
}

}  // namespace

void clear_share(const Tensor& y, const Share& share) {
  HWY_ALIGN const float zeros[kMaxPairLanes] = {};
  const int64_t head_sheets = ceil_div(y.width(), pair_lanes());
  for (int64_t sheet = share.begin; sheet < share.end; ++sheet) {
    const int64_t column = sheet % head_sheets * pair_lanes();
    store_rows(zeros, 0, token_rows(y, share.leg, sheet / head_sheets, column), share.leg.length(),
               std::min(pair_lanes(), y.width() - column));
  }
}

StateSheets::StateSheets(const Tensor& state, int row_axis, int64_t rows)
    : state_(state),
      rows_(rows),
      columns_(state.shape[5 - row_axis]),
      row_stride_(state.strides[row_axis]),
      column_stride_(state.strides[5 - row_axis]),
      transposed_(row_stride_ == 1 && column_stride_ != 1),
      viewable_(holds_working_state(state) && column_stride_ == 1) {}

void StateSheets::read(const SheetIndex& at, float* buffer) const {
  // Columns that pad the sheet are computed on too, and must not hold slow subnormals.
  const bool is_fresh = !state_.present() || at.slot < 0;
  if (is_fresh || at.column + pair_lanes() > columns_) fill_zeros(buffer, rows_ * pair_lanes());
  if (is_fresh) return;
  if (!transposed_) return load_rows(view(at), buffer, pair_lanes(), rows_, columns_at(at));
  with_dtype(state_.dtype, [&]<DType kType>() HWY_ATTR {
    read_lines<kType>({view(at).transposed(), columns_at(at), rows_}, buffer);
  });
}

void StateSheets::write(const float* buffer, const SheetIndex& at) const {
  if (!state_.present()) return;
  if (!transposed_) return store_rows(buffer, pair_lanes(), view(at), rows_, columns_at(at));
  with_dtype(state_.dtype, [&]<DType kType>() HWY_ATTR {
    write_lines<kType>(buffer, {view(at).transposed(), columns_at(at), rows_});
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
