#include "backends.hpp"
#include "carver.hpp"
#include "checker.hpp"
#include "math/dot.hpp"
#include "ops/scan.hpp"
#include "ops/selective_scan/common.hpp"

namespace lastbit::detail {
namespace {

using namespace selective;

/// Channels never meet, so one at a time goes through all the tokens.
struct Space {
  const Args& a;
  Carver<sizeof(float)> carver;
  float* rates = carver.take(a.B.width());
  float* state = carver.take(a.B.width());
};

void scan_channel(const Args& a, const Leg& leg, int64_t head, int64_t p, const Space& space) {
  const int64_t entries = a.B.width();
  const int64_t group = head / (a.x.shape[2] / a.B.shape[2]);
  const bool resumes = a.initial_state.present() && leg.from >= 0;
  const bool has_one_rate = stride_of(a.A, 2) == 0;
  float* const state = space.state;
  for (int64_t n = 0; n < entries; ++n) {
    space.rates[n] = rate_of(a, head, p, n);
    state[n] = resumes ? get(a.initial_state, leg.from, head, p, n) : 0.0F;
  }
  for (int64_t t = leg.begin; t < leg.end; ++t) {
    const float x = get(a.x, leg.batch, t, head, p);
    const float step = step_of(a, given_step(a, leg.batch, t, head, p), bias_of(a, head, p));
    float decay = 0;
    for (int64_t n = 0; n < entries; ++n) {
      if (n == 0 || !has_one_rate) decay = exp(math_of(a), step * space.rates[n]);
      state[n] = fma(state[n], decay, (step * x) * get(a.B, leg.batch, t, group, n));
    }
    float y = dot16(
        entries, [&](int64_t n) { return state[n]; },
        [&](int64_t n) { return get(a.C, leg.batch, t, group, n); });
    if (a.D.present()) y = fma(of_channel(a.D, head, p), x, y);
    if (a.z.present()) y = y * silu(math_of(a), get(a.z, leg.batch, t, head, p));
    put(y, a.y, leg.batch, t, head, p);
  }
  for (int64_t n = 0; a.final_state.present() && n < entries; ++n) {
    put(state[n], a.final_state, leg.to, head, p, n);
  }
}

}  // namespace

bool unusual::before(Checker& c, const Args& a) {
  if (is_nan(least_step(a))) return c.fail("dt_min", "a number", "NaN");
  if (is_nan(largest_step(a))) return c.fail("dt_max", "a number", "NaN");
  return least_step(a) <= largest_step(a) || c.fail("dt_max", "at least dt_min", "less");
}

Scratch reference::scratch(const Args& args) { return {0, Space{args, nullptr}.carver.bytes()}; }

void reference::run(const Args& args, const Launch& launch) {
  scan_each_head(launch, Serving::of(args, args.initial_state), args.cu_seqlens, args.y,
                 args.B.width(), [&](const Leg& leg, int64_t head, std::byte* scratch) {
                   for (int64_t p = 0; p < args.x.width(); ++p) {
                     scan_channel(args, leg, head, p, {args, scratch});
                   }
                 });
}

}  // namespace lastbit::detail
