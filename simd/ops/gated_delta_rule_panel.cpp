// A token's correction u needs all of S^T k before any row can be updated. So one pass over the
// panel finishes a token (update, S^T q) and begins the next (decay, S^T k), and the half passes at
// a chunk's ends read and write the state wherever it lives.

#include <algorithm>

#include "math/dot.hpp"
#include "simd/ops/gated_delta_rule.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Turns a token's v into u, given S^T k.
HWY_INLINE void correct(float beta, VF recalled_a, VF recalled_b, float* values) {
  const VF a = hn::Sub(hn::Load(df, values), recalled_a);
  const VF b = hn::Sub(hn::Load(df, values + lanes()), recalled_b);
  store_pair<DType::f32, true>(hn::Mul(splat(beta), a), hn::Mul(splat(beta), b), values);
}

/// dot16 down both vectors of a panel. row(i, a, b) gives the elements of a row.
template <class Row>
HWY_INLINE void dot_rows(int64_t rows, const float* factors, VF& total_a, VF& total_b,
                         const Row& row) {
  total_a = total_b = hn::Zero(df);
  for (int64_t first = 0; first < rows; first += kDotRun) {
    VF run_a = hn::Zero(df);
    VF run_b = run_a;
    const int64_t end = std::min(rows, first + kDotRun);
    for (int64_t i = first; i < end; ++i) {
      VF a;
      VF b;
      row(i, a, b);
      run_a = hn::MulAdd(a, splat(factors[i]), run_a);
      run_b = hn::MulAdd(b, splat(factors[i]), run_b);
    }
    total_a = hn::Add(total_a, run_a);
    total_b = hn::Add(total_b, run_b);
  }
}

HWY_FLATTEN void begin_first_token(DeltaChunk chunk, PanelRoute route, float* values) {
  const VF decay = splat(chunk.decay[0]);
  VF recalled_a;
  VF recalled_b;
  dot_rows(chunk.rows, chunk.k, recalled_a, recalled_b, [&](int64_t i, VF& a, VF& b) HWY_ATTR {
    for (int64_t byte = 0; byte < 4 * block(); byte += kCacheLine) {
      prefetch_at(route.from.data, route.upcoming + i * 4 * block() + byte);
    }
    load_pair<DType::f32>(route.from.data + i * route.from.stride, a, b);
    a = hn::Mul(a, decay);
    b = hn::Mul(b, decay);
    store_pair<DType::f32, true>(a, b, route.work + i * block());
  });
  correct(chunk.beta[0], recalled_a, recalled_b, values);
}

void finish_and_begin_tokens(DeltaChunk chunk, float* values, float* HWY_RESTRICT work,
                             Lookahead& lookahead) {
  for (int64_t t = 0; t + 1 < chunk.tokens; ++t, values += chunk.value_pitch) {
    lookahead.step();
    const float* q = chunk.q + t * chunk.key_pitch;
    const float* k = chunk.k + t * chunk.key_pitch;
    const float* next_k = k + chunk.key_pitch;
    const VF decay = splat(chunk.decay[t + 1]);
    const VF u_a = hn::Load(df, values);
    const VF u_b = hn::Load(df, values + lanes());
    VF y_a = hn::Zero(df);
    VF y_b = y_a;
    VF recalled_a = y_a;
    VF recalled_b = y_a;
    const auto run = [&](int64_t first, int64_t count) HWY_ATTR {
      VF y_run_a = hn::Zero(df);
      VF y_run_b = y_run_a;
      VF run_a = y_run_a;
      VF run_b = y_run_a;
      HWY_UNROLL(16)
      for (int64_t i = 0; i < count; ++i) {
        const int64_t row = first + i;
        float* const s = work + row * block();
        VF a = hn::MulAdd(splat(k[row]), u_a, hn::Load(df, s));
        VF b = hn::MulAdd(splat(k[row]), u_b, hn::Load(df, s + lanes()));
        y_run_a = hn::MulAdd(a, splat(q[row]), y_run_a);
        y_run_b = hn::MulAdd(b, splat(q[row]), y_run_b);
        a = hn::Mul(a, decay);
        b = hn::Mul(b, decay);
        run_a = hn::MulAdd(a, splat(next_k[row]), run_a);
        run_b = hn::MulAdd(b, splat(next_k[row]), run_b);
        store_pair<DType::f32, true>(a, b, s);
      }
      y_a = hn::Add(y_a, y_run_a);
      y_b = hn::Add(y_b, y_run_b);
      recalled_a = hn::Add(recalled_a, run_a);
      recalled_b = hn::Add(recalled_b, run_b);
    };
    int64_t first = 0;
    for (; first + kDotRun <= chunk.rows; first += kDotRun) run(first, kDotRun);
    if (first < chunk.rows) run(first, chunk.rows - first);
    correct(chunk.beta[t + 1], recalled_a, recalled_b, values + chunk.value_pitch);
    store_pair<DType::f32, true>(y_a, y_b, values);
  }
}

/// `chunk` begins at its last token.
HWY_FLATTEN void finish_last_token(DeltaChunk chunk, PanelRoute route, float* values) {
  const VF u_a = hn::Load(df, values);
  const VF u_b = hn::Load(df, values + lanes());
  VF y_a;
  VF y_b;
  dot_rows(chunk.rows, chunk.q, y_a, y_b, [&](int64_t i, VF& a, VF& b) HWY_ATTR {
    load_pair<DType::f32>(route.work + i * block(), a, b);
    a = hn::MulAdd(splat(chunk.k[i]), u_a, a);
    b = hn::MulAdd(splat(chunk.k[i]), u_b, b);
    store_pair<DType::f32, true>(a, b, route.to.data + i * route.to.stride);
  });
  store_pair<DType::f32, true>(y_a, y_b, values);
}

}  // namespace

void scan_panel(const DeltaChunk& chunk, const PanelRoute& route, float* values,
                Lookahead& lookahead) {
  begin_first_token(chunk, route, values);
  finish_and_begin_tokens(chunk, values, route.work, lookahead);

  DeltaChunk last = chunk;
  last.q += (chunk.tokens - 1) * chunk.key_pitch;
  last.k += (chunk.tokens - 1) * chunk.key_pitch;
  float* const y = values + (chunk.tokens - 1) * chunk.value_pitch;
  finish_last_token(last, route, y);
  // A NaN in the state shows in y, so the stores above need not look for one.
  if (HWY_UNLIKELY(any_nan(hn::Load(df, y), hn::Load(df, y + lanes())))) {
    make_canonical(route.to.data, route.to.stride, chunk.rows, block());
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
