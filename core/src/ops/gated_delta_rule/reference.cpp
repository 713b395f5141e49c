#include "ops/gated_delta_rule/common.hpp"

#include "backends.hpp"
#include "carver.hpp"
#include "checker.hpp"
#include "element.hpp"
#include "math/dot.hpp"
#include "ops/scan.hpp"

namespace lastbit::detail {
namespace {

using Args = GatedDeltaRuleArgs;

struct Space {
  const Args& a;
  Carver<sizeof(float)> carver;
  float* q = carver.take(a.k.width());
  float* k = carver.take(a.k.width());
  float* decay = carver.take(a.gk.present() ? a.k.width() : 0);
  float* state = carver.take(holds_working_state(a.final_state) ? 0 : a.k.width(), a.v.width());
};

void read_row(const Args& a, const Tensor& x, int64_t b, int64_t t, int64_t head, float* row) {
  const int64_t group = head / (a.v.shape[2] / x.shape[2]);
  for (int64_t i = 0; i < x.width(); ++i) row[i] = get(x, b, t, group, i);
  if (!a.l2norm) return;
  const auto element = [&](int64_t i) { return row[i]; };
  const float norm = l2_norm(dot32(x.width(), element, element));
  for (int64_t i = 0; i < x.width(); ++i) row[i] = row[i] / norm;
}

void scan_head(const Args& a, const Leg& leg, int64_t head, const Space& space) {
  const int64_t b = leg.batch;
  const int64_t width = a.k.width();
  const float scale = scale_of(a);
  float* const q = space.q;
  float* const k = space.k;
  const auto query = [&](int64_t i) { return q[i] * scale; };
  const auto key = [&](int64_t i) { return k[i]; };
  const WorkingState state(a.final_state, leg.to, head, width, a.v.width(), space.state);
  state.read(a.initial_state, leg.from, head);
  for (int64_t t = leg.begin; t < leg.end; ++t) {
    read_row(a, a.q, b, t, head, q);
    read_row(a, a.k, b, t, head, k);
    const float decay = a.g.present() ? exp(math_of(a), get(a.g, b, t, head)) : 0.0F;
    for (int64_t i = 0; a.gk.present() && i < width; ++i) {
      space.decay[i] = exp(math_of(a), get(a.gk, b, t, head, i));
    }
    const float beta = get(a.beta, b, t, head);
    for (int64_t j = 0; j < a.v.width(); ++j) {
      const auto column = [&](int64_t i) { return state(i, j); };
      for (int64_t i = 0; i < width; ++i) state(i, j) *= a.g.present() ? decay : space.decay[i];
      const float u = beta * (get(a.v, b, t, head, j) - dot16(width, column, key));
      for (int64_t i = 0; i < width; ++i) state(i, j) = fma(k[i], u, state(i, j));
      put(dot16(width, column, query), a.y, b, t, head, j);
    }
  }
  state.write(a.final_state, leg.to, head);
}

}  // namespace

bool unusual::before(Checker& c, const Args& a) {
  if (!a.g.present() && !a.gk.present()) return c.fail("g", "a tensor, or gk", "none");
  return magnitude(static_cast<float>(a.scale.value_or(1))) < infinity() ||
         c.fail("scale", "a number that is finite in float32", "an infinity or NaN");
}

Scratch reference::scratch(const Args& args) { return {0, Space{args, nullptr}.carver.bytes()}; }

void reference::run(const Args& args, const Launch& launch) {
  scan_each_head(launch, Serving::of(args, args.initial_state), args.cu_seqlens, args.y,
                 args.k.width(), [&](const Leg& leg, int64_t head, std::byte* scratch) {
                   scan_head(args, leg, head, {args, scratch});
                 });
}

}  // namespace lastbit::detail
