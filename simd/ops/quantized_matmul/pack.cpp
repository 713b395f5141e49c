// Packing, for `pack_weights` and for products whose weights are not packed yet.

#include <algorithm>
#include <cstring>

#include "carver.hpp"
#include "ops/matmul/common.hpp"
#include "simd/memory/transpose.hpp"
#include "simd/ops/quantized_matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using stored::Format;
using stored::kPanelRows;
using stored::Matrix;

template <int kBytes>
HWY_INLINE void move_cells(const uint8_t* from, int64_t from_pitch, uint8_t* to, int64_t to_pitch) {
  for (int64_t row = 0; row < kPanelRows; ++row)
    std::memcpy(to + row * to_pitch, from + row * from_pitch, kBytes);
}

/// Packs one block of each row, or with `kUnpack` does the reverse.
template <WeightFormat kFormat, bool kUnpack>
HWY_INLINE void move_block(uint8_t* rows, int64_t pitch, uint8_t* packed) {
  constexpr Format kLayout = weights::format_of(kFormat);
  constexpr int kCell = weights::cell_of(kLayout, kLayout.scale_at).bytes;
  for (int byte = 0; byte < kLayout.bytes; byte += kCell) {
    if (byte == kLayout.first_word) byte = kLayout.words_end;
    if (byte == kLayout.bytes) break;
    uint8_t* const cells = packed + kPanelRows * byte;
    kUnpack ? move_cells<kCell>(cells, kCell, rows + byte, pitch)
            : move_cells<kCell>(rows + byte, pitch, cells, kCell);
  }
  const hn::CappedTag<uint8_t, 16 * kWideSquares> d;
  cover(kLayout.words_end - kLayout.first_word, 16, [&](int64_t offset) HWY_ATTR {
    const int64_t byte = kLayout.first_word + offset;
    for (int64_t row = 0; row < kPanelRows; row += 4 * kWideSquares) {
      const auto line = [&](int64_t i) { return rows + (row + i) * pitch + byte; };
      const auto cells = [&](int64_t i) { return packed + kPanelRows * (byte + 4 * i) + 4 * row; };
      const auto get = [&](int64_t i) HWY_ATTR {
        return kUnpack ? hn::LoadU(d, cells(i)) : load_blocks(d, line(i), 4 * pitch);
      };
      const auto put = [&](auto v, int64_t i) HWY_ATTR {
        kUnpack ? store_blocks(v, d, line(i), 4 * pitch) : hn::StoreU(v, d, cells(i));
      };
      auto a = get(0), b = get(1), c = get(2), e = get(3);
      transpose_words(d, a, b, c, e);
      put(a, 0), put(b, 1), put(c, 2), put(e, 3);
    }
  });
  if constexpr (weights::has_bit_list(kFormat)) {
    for (int64_t row = 0; row < kPanelRows; ++row) {
      uint8_t* const word = kUnpack ? rows + row * pitch + kLayout.first_word
                                    : packed + kPanelRows * kLayout.first_word + 4 * row;
      uint32_t bits = 0;
      std::memcpy(&bits, word, 4);
      bits = weights::move_bit_list(bits, kUnpack);
      std::memcpy(word, &bits, 4);
    }
  }
}

/// The same for `bytes` of each row. Those of a float format must be aligned.
template <bool kUnpack>
void move_panel(WeightFormat format, uint8_t* rows, int64_t pitch, int64_t bytes, uint8_t* packed) {
  if (weights::format_of(format).is_float()) {
    const DType dtype = weights::dtype_of(format);
    const Grid lines{rows, dtype, pitch / size_of(dtype)};
    const Grid cells{packed, dtype, 1, kPanelRows};
    return copy_grid(kUnpack ? cells : lines, kUnpack ? lines : cells, kPanelRows,
                     bytes / size_of(dtype));
  }
  weights::with_format(format, [&]<WeightFormat kFormat>() HWY_ATTR {
    constexpr Format kLayout = weights::format_of(kFormat);
    if constexpr (!kLayout.is_float()) {
      for (int64_t byte = 0; byte < bytes; byte += kLayout.bytes)
        move_block<kFormat, kUnpack>(rows + byte, pitch, packed + kPanelRows * byte);
    }
  });
}

/// Moves `count` bytes between a dense buffer and a matrix, from a place counted as in `at`.
template <bool kWrite>
void move_bytes(const Matrix& matrix, int64_t row, int64_t place, int64_t count, uint8_t* buffer) {
  while (count > 0) {
    const int64_t piece = std::min(count, matrix.row_bytes - place % matrix.row_bytes);
    const Run there{&matrix.at(row, place), DType::u8, matrix.step};
    const Run here{buffer, DType::u8};
    copy(kWrite ? here : there, kWrite ? there : here, piece);
    place += piece, buffer += piece, count -= piece;
  }
}

struct Panels {
  int64_t bytes;
  Carver<> carver;
  uint8_t* moved = carver.take<uint8_t>(kPanelRows, bytes);
  uint8_t* spare = carver.take<uint8_t>(kPanelRows, bytes);
};

}  // namespace

void pack_panel(const Matrix& matrix, int64_t row, int64_t first, int64_t bytes, uint8_t* to,
                uint8_t* spare) {
  if (matrix.is_packed(row))
    return move_bytes<false>(matrix, row, kPanelRows * first, kPanelRows * bytes, to);
  const Format format = weights::format_of(matrix.format);
  const int64_t rows = std::min<int64_t>(kPanelRows, matrix.rows - row);
  uint8_t* const corner = &matrix.at(row, first);
  const auto place = reinterpret_cast<uintptr_t>(corner) | static_cast<uintptr_t>(matrix.row_step);
  if (rows == kPanelRows && matrix.step == 1 && (!format.is_float() || place % format.bytes == 0))
    return move_panel<false>(matrix.format, corner, matrix.row_step, bytes, to);
  for (int64_t i = 0; i < rows; ++i)
    move_bytes<false>(matrix, row + i, first, bytes, spare + i * bytes);
  std::fill(spare + rows * bytes, spare + kPanelRows * bytes, 0);
  move_panel<false>(matrix.format, spare, bytes, bytes, to);
}

Scratch scratch(const PackWeightsArgs& a) {
  return {0, Panels{a.weight.width(), nullptr}.carver.bytes()};
}

void run(const PackWeightsArgs& a, const Launch& launch) {
  const int64_t bytes = a.weight.width();
  const int64_t rows = a.weight.shape[a.weight.rank - 2];
  const int64_t panels = ceil_div(rows, kPanelRows);
  const auto move = [&](int64_t index, const Panels& buffers) HWY_ATTR {
    const auto matrix = [&](const Tensor& t) {
      return weights::matrix_at(t, product::matrix_offset(t, index / panels), a.format,
                                WeightLayout::gguf);
    };
    const int64_t row = index % panels * kPanelRows;
    const int64_t size = std::min<int64_t>(kPanelRows, rows - row) * bytes;
    if (size < kPanelRows * bytes) {
      move_bytes<false>(matrix(a.weight), row, 0, size, buffers.moved);
    } else if (a.unpack) {
      move_bytes<false>(matrix(a.weight), row, 0, size, buffers.spare);
      move_panel<true>(a.format, buffers.moved, bytes, bytes, buffers.spare);
    } else {
      pack_panel(matrix(a.weight), row, 0, bytes, buffers.moved, buffers.spare);
    }
    move_bytes<true>(matrix(a.packed), row, 0, size, buffers.moved);
  };
  for_each_range(launch, a.weight.rows() / rows * panels, kPanelRows * bytes,
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   const Panels buffers{bytes, launch.worker_scratch(worker)};
                   for (int64_t index = begin; index < end; ++index) move(index, buffers);
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
