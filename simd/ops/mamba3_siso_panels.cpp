// What Mamba-3 does to its state. Its elements never meet, so a tile of them stays in registers
// through a whole chunk, while the runs of dot16 pass from tile to tile through the cache.

#include <algorithm>

#include "math/dot.hpp"
#include "simd/ops/mamba3_siso.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <bool kFromTransposed, bool kToTransposed>
void cross_panel(const MambaSpace& space, Crossing x, int64_t offset, Panel from, Panel to,
                 const float* upcoming) {
  const int64_t rows = space.rows;
  const auto four_rows = [&](int64_t row, int64_t column, VF run) HWY_ATTR {
    VF a;
    VF b;
    VF c;
    VF d;
    const auto update = [&](const auto& function) HWY_ATTR {
      a = function(a, row);
      b = function(b, row + 1);
      c = function(c, row + 2);
      d = function(d, row + 3);
    };
    const auto add_term = [&](const float* k, const float* values) HWY_ATTR {
      const VF v = hn::Load(df, values + offset + column);
      update([&](VF s, int64_t n) HWY_ATTR { return hn::Add(s, hn::Mul(v, splat(k[n]))); });
    };
    load_four<kFromTransposed>(from, row, column, a, b, c, d);
    if (x.four_part) {
      const VF v = hn::Load(df, x.opening_v + offset + column);
      update([&](VF s, int64_t n) HWY_ATTR {
        const VF term = hn::Mul(hn::Mul(v, splat(x.opening_k[n])), splat(x.dt));
        return hn::Add(s, hn::Mul(term, splat(x.rest)));
      });
    } else if (x.opening_k != nullptr) {
      add_term(x.opening_k, x.opening_v);
    }
    if (x.q != nullptr) {
      update([&](VF s, int64_t /*n*/) HWY_ATTR { return hn::Mul(s, splat(x.decay)); });
      run = chain_four(run, a, b, c, d, x.q + row, rows - row);
    }
    if (x.closing_k != nullptr) add_term(x.closing_k, x.closing_v);
    store_four<kToTransposed>(a, b, c, d, to, row, column);
    return run;
  };
  VF y_a = hn::Zero(df);
  VF y_b = hn::Zero(df);
  for (int64_t first = 0; first < rows; first += kDotRun) {
    VF run_a = hn::Zero(df);
    VF run_b = hn::Zero(df);
    for (int64_t row = first; row < std::min(rows, first + kDotRun); row += 4) {
      prefetch_four(upcoming, row);
      run_a = four_rows(row, 0, run_a);
      run_b = four_rows(row, lanes(), run_b);
    }
    y_a = hn::Add(y_a, run_a);
    y_b = hn::Add(y_b, run_b);
  }
  store_pair<DType::f32, true>(y_a, y_b, space.y + offset);
}

/// Whether every element is zero or between 2^-63 and 2^63 in size.
bool is_moderate(const float* rows, int64_t count, int64_t pitch, int64_t width) {
  VU largest = hn::Zero(du);
  VU smallest = hn::Not(largest);
  for (int64_t t = 0; t < count; ++t) {
    for (int64_t i = t * pitch; i < t * pitch + width; i += block()) {
      const VU a = hn::BitCast(du, hn::Abs(hn::Load(df, rows + i)));
      const VU b = hn::BitCast(du, hn::Abs(hn::Load(df, rows + i + lanes())));
      largest = hn::Max(largest, hn::Max(a, b));
      // Zeros wrap round to the top.
      smallest = hn::Min(smallest, hn::Min(hn::Sub(a, hn::Set(du, 1)), hn::Sub(b, hn::Set(du, 1))));
    }
  }
  return hn::ReduceMax(du, largest) <= to_bits(0x1p63F) &&
         hn::ReduceMin(du, smallest) >= to_bits(0x1p-63F);
}

/// If so, a fused multiply-add gives the bits of the product and the sum. Two 16-bit mantissas fit
/// in float32's, which leaves the exponents: those of float16 always do.
bool products_are_exact(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t begin,
                        int64_t end, int64_t width) {
  const auto fits = [&](DType dtype, const float* rows, int64_t pitch, int64_t count) HWY_ATTR {
    return dtype == DType::f16 || is_moderate(rows + begin * pitch, end - begin, pitch, count);
  };
  return args.K.dtype != DType::f32 && args.V.dtype != DType::f32 &&
         fits(args.K.dtype, space.k, space.key_pitch, space.rows) &&
         fits(args.V.dtype, space.v, space.value_pitch, width);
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
HWY_NOINLINE void scan_run(const Tile& tile, int64_t row, int64_t end) {
  for (; row + 4 < end; row += 4) scan_tile<4, kFused>(tile, row, false);
  if (row + 4 == end) return scan_tile<4, kFused>(tile, row, true);
  for (; row < end; ++row) scan_tile<1, false>(tile, row, row + 1 == end);
}

}  // namespace

void cross(const MambaSpace& space, const Crossing& crossing, int64_t column, Panel from, Panel to,
           const float* upcoming) {
  const auto pass = from.transposed
                        ? (to.transposed ? cross_panel<true, true> : cross_panel<true, false>)
                        : (to.transposed ? cross_panel<false, true> : cross_panel<false, false>);
  pass(space, crossing, column, from, to, upcoming);
}

void scan_tokens(const Mamba3SisoArgs& args, const MambaSpace& space, int64_t begin, int64_t end,
                 int64_t width) {
  if (begin == end) return;
  const auto scan =
      products_are_exact(args, space, begin, end, width) ? scan_run<true> : scan_run<false>;
  const int64_t keys = begin * space.key_pitch;
  const int64_t values = begin * space.value_pitch;
  fill_zeros(space.y + values, (end - begin) * space.value_pitch);
  fill_zeros(space.runs, (end - begin) * block());
  for (int64_t row = 0; row < space.rows; row += kDotRun) {
    for (int64_t column = 0; column < width; column += block()) {
      const Tile tile = {.state = own_panel(space, column).data,
                         .q = space.q + keys,
                         .k = space.k + keys,
                         .v = space.v + values + column,
                         .decay = space.decay + begin,
                         .runs = space.runs,
                         .y = space.y + values + column,
                         .tokens = end - begin,
                         .key_pitch = space.key_pitch,
                         .value_pitch = space.value_pitch};
      scan(tile, row, std::min(space.rows, row + kDotRun));
    }
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
