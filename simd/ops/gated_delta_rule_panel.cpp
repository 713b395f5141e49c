// A token's correction u needs all of S^T k before any row can be updated. So one pass over the
// panel finishes a token (update, S^T q) and begins the next (decay, S^T k), and the half passes at
// a chunk's ends read and write the state wherever it lives.

#include "simd/ops/gated_delta_rule_panel.hpp"

#include <algorithm>

#include "math/dot.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Turns a token's v into u, given S^T k.
HWY_INLINE void correct(float beta, VF recalled_a, VF recalled_b, float* values) {
  const VF a = hn::Sub(hn::Load(df, values), recalled_a);
  const VF b = hn::Sub(hn::Load(df, values + lanes()), recalled_b);
  store_pair<DType::f32, true>(hn::Mul(splat(beta), a), hn::Mul(splat(beta), b), values);
}

template <bool kTransposed>
void begin_first_token(DeltaChunk chunk, Panel from, const float* upcoming, float* values,
                       float* work) {
  const VF decay = splat(chunk.decay[0]);
  const auto four_rows = [&](int64_t row, int64_t column, VF run) HWY_ATTR {
    VF a;
    VF b;
    VF c;
    VF d;
    load_four<kTransposed>(from, row, column, a, b, c, d);
    const auto decay_row = [&](VF& s, int64_t i) HWY_ATTR {
      s = hn::Mul(s, decay);
      hn::Store(s, df, work + (row + i) * block() + column);
    };
    decay_row(a, 0);
    decay_row(b, 1);
    decay_row(c, 2);
    decay_row(d, 3);
    return chain_four(run, a, b, c, d, chunk.k + row, chunk.rows - row);
  };
  VF recalled_a = hn::Zero(df);
  VF recalled_b = hn::Zero(df);
  for (int64_t first = 0; first < chunk.rows; first += kDotRun) {
    VF run_a = hn::Zero(df);
    VF run_b = hn::Zero(df);
    for (int64_t row = first; row < std::min(chunk.rows, first + kDotRun); row += 4) {
      prefetch_four(upcoming, row);
      run_a = four_rows(row, 0, run_a);
      run_b = four_rows(row, lanes(), run_b);
    }
    recalled_a = hn::Add(recalled_a, run_a);
    recalled_b = hn::Add(recalled_b, run_b);
  }
  correct(chunk.beta[0], recalled_a, recalled_b, values);
}

void finish_and_begin_tokens(DeltaChunk chunk, float* values, float* HWY_RESTRICT work) {
  for (int64_t t = 0; t + 1 < chunk.tokens; ++t, values += chunk.value_pitch) {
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

template <bool kTransposed>
void finish_last_token(DeltaChunk chunk, Panel to, float* values, const float* work) {
  const float* q = chunk.q + (chunk.tokens - 1) * chunk.key_pitch;
  const float* k = chunk.k + (chunk.tokens - 1) * chunk.key_pitch;
  values += (chunk.tokens - 1) * chunk.value_pitch;
  const auto four_rows = [&](int64_t row, int64_t column, VF u, VF run) HWY_ATTR {
    const auto updated = [&](int64_t i) HWY_ATTR {
      return hn::MulAdd(splat(k[row + i]), u, hn::Load(df, work + (row + i) * block() + column));
    };
    const VF a = updated(0);
    const VF b = updated(1);
    const VF c = updated(2);
    const VF d = updated(3);
    run = chain_four(run, a, b, c, d, q + row, chunk.rows - row);
    store_four<kTransposed>(a, b, c, d, to, row, column);
    return run;
  };
  const VF u_a = hn::Load(df, values);
  const VF u_b = hn::Load(df, values + lanes());
  VF y_a = hn::Zero(df);
  VF y_b = hn::Zero(df);
  for (int64_t first = 0; first < chunk.rows; first += kDotRun) {
    VF run_a = hn::Zero(df);
    VF run_b = hn::Zero(df);
    for (int64_t row = first; row < std::min(chunk.rows, first + kDotRun); row += 4) {
      run_a = four_rows(row, 0, u_a, run_a);
      run_b = four_rows(row, lanes(), u_b, run_b);
    }
    y_a = hn::Add(y_a, run_a);
    y_b = hn::Add(y_b, run_b);
  }
  store_pair<DType::f32, true>(y_a, y_b, values);
}

}  // namespace

void scan_panel(const DeltaChunk& chunk, Panel from, Panel to, const float* upcoming, float* values,
                float* work) {
  (from.transposed ? begin_first_token<true> : begin_first_token<false>)(chunk, from, upcoming,
                                                                         values, work);
  finish_and_begin_tokens(chunk, values, work);
  (to.transposed ? finish_last_token<true> : finish_last_token<false>)(chunk, to, values, work);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
