// A token's correction u needs all of S^T k before any row can be updated. So one pass over the
// sheet finishes a token (update, S^T q) and begins the next (decay, S^T k), and the half passes at
// a chunk's ends read and write the state wherever it lives.

#include <algorithm>

#include "math/dot.hpp"
#include "simd/ops/gated_delta_rule/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Tokens by which the prefetches of v and y lead.
constexpr int64_t kLead = 3;

/// A token's u, given S^T k in `a` and `b`. The arithmetic around it hides its loads.
HWY_INLINE void correct(const DeltaChunk& chunk, int64_t t, VF& a, VF& b) {
  const void* const row = chunk.v.at(t).data;
  with_dtype(chunk.v.dtype, [&]<DType kType>() HWY_ATTR {
    const auto* const v = static_cast<const Raw<kType>*>(row);
    prefetch_pair(v, kLead * chunk.v.row_step * int64_t{sizeof *v});
    a = hn::Mul(splat(chunk.beta[t]), hn::Sub(load<kType>(v), a));
    b = hn::Mul(splat(chunk.beta[t]), hn::Sub(load<kType>(v + lanes()), b));
  });
}

HWY_INLINE void store_y(const DeltaChunk& chunk, int64_t t, VF low, VF high) {
  void* const row = chunk.y.at(t).data;
  with_dtype(chunk.y.dtype, [&]<DType kType>() HWY_ATTR {
    auto* const y = static_cast<Raw<kType>*>(row);
    prefetch_pair(y, kLead * chunk.y.row_step * int64_t{sizeof *y});
    VF a;
    VF b;
    pair_of<kType>(low, high, a, b);
    store_pair<kType>(a, b, y);
  });
}

/// dot16 down both vectors of a sheet. row(i, a, b) gives the elements of a row.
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

/// Here and below, u is the correction of the token that has begun.
template <bool kByKey>
HWY_INLINE void begin_first_token(const DeltaChunk& chunk, SheetRoute route, VF& u_a, VF& u_b) {
  const VF common = splat(chunk.decay[0]);
  dot_rows(chunk.rows, chunk.k, u_a, u_b, [&](int64_t i, VF& a, VF& b) HWY_ATTR {
    for (int64_t byte = 0; byte < 4 * pair_lanes(); byte += kCacheLine) {
      prefetch<Cache::second>(route.from.data, route.upcoming + i * 4 * pair_lanes() + byte);
    }
    load_pair<DType::f32>(route.from.element<float>(i), a, b);
    const VF decay = kByKey ? splat(chunk.decay[i]) : common;
    a = hn::Mul(a, decay);
    b = hn::Mul(b, decay);
    store_pair<DType::f32, true>(a, b, route.work + i * pair_lanes());
  });
  correct(chunk, 0, u_a, u_b);
}

template <bool kByKey>
HWY_INLINE void finish_and_begin_tokens(const DeltaChunk& chunk, float* HWY_RESTRICT work, VF& u_a,
                                        VF& u_b, Pacer& pacer) {
  const int64_t rows = chunk.rows;
  int64_t countdown = 1;
  for (int64_t t = 0; t + 1 < chunk.tokens; ++t) {
    pacer.step(countdown);
    const float* q = chunk.q + t * chunk.key_pitch;
    const float* k = chunk.k + t * chunk.key_pitch;
    const float* next_k = k + chunk.key_pitch;
    const float* decays = chunk.decay + (t + 1) * (kByKey ? chunk.key_pitch : 1);
    const VF common = splat(*decays);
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
        float* const s = work + row * pair_lanes();
        VF a = hn::MulAdd(splat(k[row]), u_a, hn::Load(df, s));
        VF b = hn::MulAdd(splat(k[row]), u_b, hn::Load(df, s + lanes()));
        y_run_a = hn::MulAdd(a, splat(q[row]), y_run_a);
        y_run_b = hn::MulAdd(b, splat(q[row]), y_run_b);
        const VF decay = kByKey ? splat(decays[row]) : common;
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
    for (; first + kDotRun <= rows; first += kDotRun) run(first, kDotRun);
    if (first < rows) run(first, rows - first);
    u_a = recalled_a;
    u_b = recalled_b;
    correct(chunk, t + 1, u_a, u_b);
    store_y(chunk, t, y_a, y_b);
  }
}

HWY_INLINE void finish_last_token(const DeltaChunk& chunk, SheetRoute route, VF u_a, VF u_b) {
  const int64_t t = chunk.tokens - 1;
  const float* const k = chunk.k + t * chunk.key_pitch;
  VF y_a;
  VF y_b;
  dot_rows(chunk.rows, chunk.q + t * chunk.key_pitch, y_a, y_b,
           [&](int64_t i, VF& a, VF& b) HWY_ATTR {
             load_pair<DType::f32>(route.work + i * pair_lanes(), a, b);
             a = hn::MulAdd(splat(k[i]), u_a, a);
             b = hn::MulAdd(splat(k[i]), u_b, b);
             store_pair<DType::f32, true>(a, b, route.to.element<float>(i));
           });
  store_y(chunk, t, y_a, y_b);
  // A NaN in the state shows in y, so the stores above need not look for one.
  if (HWY_UNLIKELY(any_nan(y_a, y_b))) {
    make_canonical(route.to.element<float>(0), route.to.row_step, chunk.rows, pair_lanes());
  }
}

template <bool kByKey>
HWY_NOINLINE HWY_FLATTEN void scan_tokens(const DeltaChunk& chunk, const SheetRoute& route,
                                          Pacer& pacer) {
  for (int64_t t = 0; t < std::min(kLead, chunk.tokens); ++t) prefetch(chunk.v.at(t).data, 0);
  VF u_a;
  VF u_b;
  begin_first_token<kByKey>(chunk, route, u_a, u_b);
  finish_and_begin_tokens<kByKey>(chunk, route.work, u_a, u_b, pacer);
  finish_last_token(chunk, route, u_a, u_b);
}

}  // namespace

void scan_sheet(const DeltaChunk& chunk, const SheetRoute& route, Pacer& pacer) {
  (chunk.decays_by_key ? scan_tokens<true> : scan_tokens<false>)(chunk, route, pacer);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
