// Mamba-3 prefill. The state's elements never meet, so a tile of them stays in registers
// through a whole chunk, while the runs of dot16 pass from tile to tile through the cache.

#include <algorithm>

#include "math/dot.hpp"
#include "simd/ops/mamba3_siso.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Whether every element, a bfloat16 value, is zero or between 2^-63 and 2^63 in size.
bool is_moderate(const float* rows, int64_t count, int64_t pitch, int64_t width) {
  VU16 largest = hn::Zero(du16);
  VU16 smallest = hn::Not(largest);
  for (int64_t i = 0; i < width; i += block()) {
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
    return dtype == DType::f16 || is_moderate(rows, count, pitch, size);
  };
  return args.K.dtype != DType::f32 && args.V.dtype != DType::f32 &&
         fits(args.K.dtype, space.earlier_k, space.key_pitch, space.rows) &&
         fits(args.V.dtype, space.earlier_v, space.value_pitch, width);
}

/// Four rows of a panel, or one, with their parts of the chunk's buffers.
struct Tile {
  float* state;
  const float* q;
  const float* k;
  const float* v;
  const float* decay;
  float* runs;
  float* y;
  int64_t tokens;
  int64_t key_pitch;
  int64_t value_pitch;
};

/// `ends_run` moves the runs into y and leaves them at zero.
template <int kRows, bool kFused>
HWY_INLINE void scan_tile(Tile tile, int64_t row, bool ends_run) {
  float* const state = tile.state + row * block();
  const auto at = [&](int64_t i) HWY_ATTR { return state + i % (2 * kRows) * lanes(); };
  VF a0 = hn::Load(df, at(0));
  VF b0 = hn::Load(df, at(1));
  VF a1 = hn::Load(df, at(2));
  VF b1 = hn::Load(df, at(3));
  VF a2 = hn::Load(df, at(4));
  VF b2 = hn::Load(df, at(5));
  VF a3 = hn::Load(df, at(6));
  VF b3 = hn::Load(df, at(7));
  for (int64_t t = 0; t < tile.tokens; ++t) {
    const float* q = tile.q + t * tile.key_pitch + row;
    const float* k = tile.k + t * tile.key_pitch + row;
    float* const runs = tile.runs + t * block();
    const VF decay = splat(tile.decay[t]);
    const VF v_a = hn::Load(df, tile.v + t * tile.value_pitch);
    const VF v_b = hn::Load(df, tile.v + t * tile.value_pitch + lanes());
    VF run_a = hn::Load(df, runs);
    VF run_b = hn::Load(df, runs + lanes());
    const auto step = [&](VF& a, VF& b, int64_t n) HWY_ATTR {
      const VF key = splat(k[n]);
      a = hn::Mul(kFused ? hn::MulAdd(v_a, key, a) : hn::Add(a, hn::Mul(v_a, key)), decay);
      b = hn::Mul(kFused ? hn::MulAdd(v_b, key, b) : hn::Add(b, hn::Mul(v_b, key)), decay);
      run_a = hn::MulAdd(a, splat(q[n]), run_a);
      run_b = hn::MulAdd(b, splat(q[n]), run_b);
    };
    step(a0, b0, 0);
    if constexpr (kRows == 4) {
      step(a1, b1, 1);
      step(a2, b2, 2);
      step(a3, b3, 3);
    }
    if (ends_run) {
      float* const y = tile.y + t * tile.value_pitch;
      store_pair<DType::f32, true>(hn::Add(hn::Load(df, y), run_a),
                                   hn::Add(hn::Load(df, y + lanes()), run_b), y);
      run_a = run_b = hn::Zero(df);
    }
    store_pair<DType::f32, true>(run_a, run_b, runs);
  }
  store_pair<DType::f32, true>(a0, b0, at(0));
  if constexpr (kRows == 4) {
    store_pair<DType::f32, true>(a1, b1, at(2));
    store_pair<DType::f32, true>(a2, b2, at(4));
    store_pair<DType::f32, true>(a3, b3, at(6));
  }
}

template <bool kFused>
HWY_NOINLINE void scan_run(const Tile& tile, int64_t row, int64_t end, Lookahead& lookahead) {
  for (; row + 4 <= end; row += 4) {
    lookahead.step();
    if (row + 4 == end) return scan_tile<4, kFused>(tile, row, true);
    scan_tile<4, kFused>(tile, row, false);
  }
  for (; row < end; ++row) scan_tile<1, false>(tile, row, row + 1 == end);
}

}  // namespace

void add_term(const MambaSpace& space, float dt, float rest, int64_t width) {
  const float* const k = space.earlier_k;
  const int64_t rows = space.rows;
  for (int64_t column = 0; column < width; column += block()) {
    float* const panel = own_panel(space, column);
    const VF v_a = hn::Load(df, space.last_v + column);
    const VF v_b = hn::Load(df, space.last_v + column + lanes());
    for (int64_t n = 0; n < rows; ++n) {
      float* const s = panel + n * block();
      const auto term = [&](VF v) HWY_ATTR {
        return hn::Mul(hn::Mul(hn::Mul(v, splat(k[n])), splat(dt)), splat(rest));
      };
      store_pair<DType::f32, true>(hn::Add(hn::Load(df, s), term(v_a)),
                                   hn::Add(hn::Load(df, s + lanes()), term(v_b)), s);
    }
  }
}

void scan_tokens(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t count, int64_t width,
                 Lookahead& lookahead) {
  const auto scan =
      products_are_exact(args, space, count, width) ? scan_run<true> : scan_run<false>;
  fill_zeros(space.y, count * space.value_pitch);
  fill_zeros(space.sums, count * block());
  lookahead.spread_over(space.rows / 4 * ceil_div(width, block()));
  for (int64_t row = 0; row < space.rows; row += kDotRun) {
    for (int64_t column = 0; column < width; column += block()) {
      const Tile tile = {.state = own_panel(space, column),
                         .q = space.q,
                         .k = space.earlier_k,
                         .v = space.earlier_v + column,
                         .decay = space.decay,
                         .runs = space.sums,
                         .y = space.y + column,
                         .tokens = count,
                         .key_pitch = space.key_pitch,
                         .value_pitch = space.value_pitch};
      scan(tile, row, std::min(space.rows, row + kDotRun), lookahead);
    }
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
