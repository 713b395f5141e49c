// Mamba-3 prefill. The state's elements never meet, so a tile of them stays in registers
// through a whole chunk, while the runs of dot16 pass from tile to tile through the cache.

#include <algorithm>
#include <utility>

#include "math/dot.hpp"
#include "simd/ops/mamba3_siso/parts.hpp"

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

/// A tile takes half of the registers.
constexpr int kTileRows = HWY_TARGET == HWY_AVX2 ? 4 : 8;

/// A panel with its parts of the chunk's buffers.
struct PanelChunk {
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

/// Takes the vectors `kVector` of the panel, counted from `row` on, through the chunk. They live in
/// a parameter pack, since vectors of unknown size cannot form an array.
template <bool kFused, int... kVector>
HWY_INLINE void scan_tile(PanelChunk c, int64_t row, bool begins_run, bool ends_run, Pacer& pacer,
                          std::integer_sequence<int, kVector...> /*vectors*/) {
  float* const state = c.state + row * block();
  constexpr int64_t kVectors = sizeof...(kVector);
  for (int64_t i = 0; i < kVectors * lanes(); i += kLineFloats) {
    prefetch(state + i, 4 * kVectors * lanes());  // The next tile.
  }
  c.q += row;
  c.k += row;
  const auto scan = [&](auto... s) HWY_ATTR {
    int64_t countdown = 1;
    for (int64_t t = 0; t < c.tokens; ++t) {
      pacer.step(countdown);
      const VF decay = splat(c.decay[t]);
      const VF v_a = hn::Load(df, c.v);
      const VF v_b = hn::Load(df, c.v + lanes());
      VF run_a = hn::Zero(df);
      VF run_b = hn::Zero(df);
      if (!begins_run) load_pair<DType::f32>(c.runs, run_a, run_b);
      const auto step = [&](VF& element, int n, VF v, VF& run) HWY_ATTR {
        const VF k = splat(c.k[n]);
        element =
            hn::Mul(kFused ? hn::MulAdd(v, k, element) : hn::Add(element, hn::Mul(v, k)), decay);
        run = hn::MulAdd(element, splat(c.q[n]), run);
      };
      ((kVector % 2 == 0 ? step(s, kVector / 2, v_a, run_a) : step(s, kVector / 2, v_b, run_b)),
       ...);
      if (ends_run) {
        run_a = hn::Add(hn::Load(df, c.y), run_a);
        run_b = hn::Add(hn::Load(df, c.y + lanes()), run_b);
      }
      store_pair<DType::f32, true>(run_a, run_b, ends_run ? c.y : c.runs);
      c.q += c.key_pitch;
      c.k += c.key_pitch;
      c.v += c.value_pitch;
      c.y += c.value_pitch;
      c.runs += block();
    }
    (hn::Store(s, df, state + kVector * lanes()), ...);
  };
  scan(hn::Load(df, state + kVector * lanes())...);
}

template <bool kFused>
HWY_NOINLINE HWY_FLATTEN void scan_panel(const PanelChunk& chunk, int64_t rows, Pacer& pacer) {
  constexpr auto kTile = std::make_integer_sequence<int, 2 * kTileRows>();
  int64_t row = 0;
  for (; row + kDotRun <= rows; row += kDotRun) {
    scan_tile<kFused>(chunk, row, true, false, pacer, kTile);
#pragma GCC unroll 1
    for (int64_t i = kTileRows; i + kTileRows < kDotRun; i += kTileRows) {
      scan_tile<kFused>(chunk, row + i, false, false, pacer, kTile);
    }
    scan_tile<kFused>(chunk, row + kDotRun - kTileRows, false, true, pacer, kTile);
  }
  for (; row < rows; ++row) {
    scan_tile<false>(chunk, row, row % kDotRun == 0, row + 1 == rows, pacer,
                     std::integer_sequence<int, 0, 1>());
  }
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
                 Pacer& pacer) {
  const auto scan =
      products_are_exact(args, space, count, width) ? scan_panel<true> : scan_panel<false>;
  fill_zeros(space.y, count * space.value_pitch);
  pacer.spread_over(count * (space.rows / kTileRows) * ceil_div(width, block()));
  for (int64_t column = 0; column < width; column += block()) {
    const PanelChunk chunk = {.state = own_panel(space, column),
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
