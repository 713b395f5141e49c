// Lanes run along a row here, since the wanted rows are seldom neighbours.

#include <algorithm>
#include <cstring>

#include "simd/memory/registers.hpp"
#include "simd/ops/quantized_matmul/decoder.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using stored::Format;
using stored::kPanelRows;
using stored::Matrix;

constexpr int64_t kPiece = weights::kMostBlockTerms;

/// Copies whole blocks of a row, from byte `first` on, as a GGUF file has them.
template <WeightFormat kFormat>
HWY_INLINE void gather(const Matrix& matrix, int64_t row, int64_t first, int64_t bytes,
                       uint8_t* to) {
  constexpr Format kLayout = weights::format_of(kFormat);
  if (!matrix.is_packed(row))
    return copy({&matrix.at(row, first), DType::u8, matrix.step}, {to, DType::u8}, bytes);
  const Matrix gathered{to, 1, bytes, bytes, 1, kFormat, WeightLayout::gguf};
  const int lane = static_cast<int>(row % kPanelRows);
  for (int64_t at = 0; at < bytes; at += kLayout.bytes) {
    if (!matrix.is_dense() || weights::has_bit_list(kFormat)) {
      weights::Block(gathered, 0, at / kLayout.bytes)
          .assign(weights::Block(matrix, row, (first + at) / kLayout.bytes));
      continue;
    }
    const uint8_t* const block = &matrix.at(row - lane, kPanelRows * (first + at));
    unrolled<kLayout.bytes>([&](auto byte) LASTBIT_INLINED {
      constexpr weights::Cell kCell = weights::cell_of(kLayout, byte);
      if constexpr (kCell.first == byte)
        std::memcpy(to + at + byte, block + weights::packed_place(kLayout, lane, byte),
                    kCell.bytes);
    });
  }
}

template <WeightFormat kFormat>
HWY_INLINE void decode(uint8_t* bytes, float* to) {
  constexpr Format kLayout = weights::format_of(kFormat);
  const Matrix matrix{bytes, 1, kLayout.bytes, kLayout.bytes, 1, kFormat, WeightLayout::gguf};
  const weights::Block block(matrix, 0, 0);
  const hn::Rebind<uint8_t, DF> d;
  const auto read = [&](const weights::Bits& bits) HWY_ATTR {
    const VI all = hn::PromoteTo(di, hn::LoadU(d, bytes + bits.byte));
    return hn::And(hn::ShiftRightSame(all, bits.shift), hn::Set(di, (1 << bits.count) - 1));
  };
  for (int term = 0; term < kLayout.terms; term += static_cast<int>(lanes())) {
    const weights::Field field = weights::code_field(kFormat, term, false);
    VI codes = read(field.low);
    if constexpr (weights::has_bit_list(kFormat)) {
      const VI list = hn::Set(di, bytes[field.high.byte] | bytes[field.high.byte + 1] << 8);
      const VI fifth = hn::And(hn::Shr(list, hn::Iota(di, field.high.shift)), hn::Set(di, 1));
      codes = hn::Or(codes, hn::ShiftLeft<4>(fifth));
    } else if (field.high.count > 0) {
      codes = hn::Or(codes, hn::ShiftLeftSame(read(field.high), field.low.count));
    }
    if constexpr (weights::has_table(kFormat))
      codes = hn::BitCast(di, look_up(du8, kFormat, hn::BitCast(du8, codes), 0));
    const VI levels =
        hn::Sub(hn::ShiftRight<24>(hn::ShiftLeft<24>(codes)), hn::Set(di, kLayout.zero_code));
    VF values = hn::Mul(splat(block.scale(term / kLayout.group)), hn::ConvertTo(df, levels));
    if constexpr (kLayout.has_minimum())
      values = hn::Add(values, splat(block.minimum(term / kLayout.group)));
    hn::StoreU(values, df, to + term);
  }
}

template <WeightFormat kFormat>
HWY_NOINLINE void dequantize_row(const Matrix& matrix, int64_t row, int64_t terms, const Run& y) {
  constexpr Format kLayout = weights::format_of(kFormat);
  alignas(kCacheLine) Raw<DType::f32> gathered[kPiece];
  alignas(kCacheLine) float values[kPiece];
  auto* const bytes = reinterpret_cast<uint8_t*>(gathered);
  for (int64_t first = 0; first < terms; first += kPiece) {
    const int64_t count = std::min(kPiece, terms - first);
    const int64_t blocks = count / kLayout.terms;
    gather<kFormat>(matrix, row, first / kLayout.terms * kLayout.bytes, blocks * kLayout.bytes,
                    bytes);
    if constexpr (kLayout.is_float()) {
      load_floats({bytes, weights::dtype_of(kFormat)}, values, count);
    } else {
      for (int64_t i = 0; i < blocks; ++i)
        decode<kFormat>(bytes + i * kLayout.bytes, values + i * kLayout.terms);
    }
    store_floats(values, y + first, count);
  }
}

}  // namespace

Scratch scratch(const DequantizeArgs& /*args*/) { return {}; }

void run(const DequantizeArgs& a, const Launch& launch) {
  const Matrix matrix = weights::matrix_at(a.weight, 0, a.format, a.layout);
  decltype(&dequantize_row<WeightFormat::f32>) kernel = nullptr;
  weights::with_format(a.format, [&]<WeightFormat kFormat>() { kernel = dequantize_row<kFormat>; });
  for_each_index(launch, a.y.rows(), saturating_product(a.terms, 4), [&](int64_t r) HWY_ATTR {
    const int64_t row = a.rows.present() ? get_index(a.rows, r) : r;
    kernel(matrix, row, a.terms, run_at(a.y, offset_of(a.y, r), a.y.step()));
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
