// Mamba-3 prefill: one head through the tokens of a chunk.

#include <algorithm>

#include "simd/ops/mamba3_siso/parts.hpp"
#include "simd/scan/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Whether every element, a bfloat16 value, is zero or between 2^-63 and 2^63 in size.
bool is_moderate(const float* rows, int64_t count, int64_t pitch, int64_t width) {
  VU16 largest = hn::Zero(du16);
  VU16 smallest = hn::Not(largest);
  for (int64_t i = 0; i < width; i += pair_lanes()) {
    for (const float* row = rows + i; row < rows + count * pitch; row += pitch) {
      const VU16 bits = top_halves(hn::BitCast(du, hn::Load(df, row)),
                                   hn::BitCast(du, hn::Load(df, row + lanes())));
      const VU16 doubled = hn::Add(bits, bits);  // Without the sign.
      largest = hn::Max(largest, doubled);
      smallest = hn::Min(smallest, hn::Sub(doubled, hn::Set(du16, 1)));  // Zeros wrap to the top.
    }
  }
  return hn::ReduceMax(du16, largest) <= to_bits(0x1p63F) >> 15 &&
         hn::ReduceMin(du16, smallest) >= to_bits(0x1p-63F) >> 15;
}

/// If so, a fused multiply-add gives the bits of the product and the sum. Two 16-bit mantissas fit
/// in float32's, which leaves the exponents: those of float16 always do.
bool products_are_exact(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t count,
                        int64_t width) {
  const auto fits = [&](DType dtype, const float* rows, int64_t pitch, int64_t size) HWY_ATTR {
    return dtype == DType::f16 || (dtype == DType::bf16 && is_moderate(rows, count, pitch, size));
  };
  return fits(args.K.dtype, space.earlier_k, space.key_pitch, space.rows) &&
         fits(args.V.dtype, space.earlier_v, space.value_pitch, width);
}

template <bool kFused>
struct AddThenDecay {
  static HWY_INLINE VF next(VF element, VF v, VF k, VF decay) {
    return hn::Mul(kFused ? hn::MulAdd(v, k, element) : hn::Add(element, hn::Mul(v, k)), decay);
  }
};

}  // namespace

void add_term(const MambaSpace& space, float dt, float rest, int64_t width) {
  const float* const k = space.earlier_k;
  const int64_t rows = space.rows;
  for (int64_t column = 0; column < width; column += pair_lanes()) {
    float* const sheet = own_sheet(space, column);
    const VF v_a = hn::Load(df, space.last_v + column);
    const VF v_b = hn::Load(df, space.last_v + column + lanes());
    for (int64_t n = 0; n < rows; ++n) {
      float* const s = sheet + n * pair_lanes();
      const auto term = [&](VF v) HWY_ATTR {
        return hn::Mul(hn::Mul(hn::Mul(v, splat(k[n])), splat(dt)), splat(rest));
      };
      store_pair<DType::f32, true>(hn::Add(hn::Load(df, s), term(v_a)),
                                   hn::Add(hn::Load(df, s + lanes()), term(v_b)), s);
    }
  }
}

void scan_tokens(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t count, int64_t width,
                 Pacer& pacer) {
  const auto scan = products_are_exact(args, space, count, width) ? scan_tiles<AddThenDecay<true>>
                                                                  : scan_tiles<AddThenDecay<false>>;
  fill_zeros(space.y, count * space.value_pitch);
  pacer.spread_over(count * (space.rows / kTileRows) * ceil_div(width, pair_lanes()));
  for (int64_t column = 0; column < width; column += pair_lanes()) {
    const SheetChunk chunk = {.state = own_sheet(space, column),
                              .q = space.q,
                              .k = space.earlier_k,
                              .v = space.earlier_v + column,
                              .decay = space.decay,
                              .runs = space.sums,
                              .y = space.y + column,
                              .tokens = count,
                              .key_pitch = space.key_pitch,
                              .value_pitch = space.value_pitch};
    scan(chunk, space.rows, pacer);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
