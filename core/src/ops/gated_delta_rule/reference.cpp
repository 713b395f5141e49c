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

void scan_head(const Args& a, int64_t index, int64_t head, const Space& space) {
  const auto [b, begin, end] = sequence_at(a.cu_seqlens, a.v, index);
  const int64_t slot = a.state_indices.present() ? get_index(a.state_indices, index) : index;
  if (slot < 0) {
    for (int64_t t = begin; t < end; ++t) {
      for (int64_t j = 0; j < a.v.width(); ++j) put(0.0F, a.y, b, t, head, j);
    }
    return;
  }
  const int64_t width = a.k.width();
  const float scale = scale_of(a);
  float* const q = space.q;
  float* const k = space.k;
  const auto query = [&](int64_t i) { return q[i] * scale; };
  const auto key = [&](int64_t i) { return k[i]; };
  const WorkingState state(a.final_state, slot, head, width, a.v.width(), space.state);
  state.read(a.initial_state, slot, head);
  for (int64_t t = begin; t < end; ++t) {
    read_row(a, a.q, b, t, head, q);
    read_row(a, a.k, b, t, head, k);
    const float decay = exp(math_of(a), get(a.g, b, t, head));
    const float beta = get(a.beta, b, t, head);
    for (int64_t j = 0; j < a.v.width(); ++j) {
      const auto column = [&](int64_t i) { return state(i, j); };
      for (int64_t i = 0; i < width; ++i) state(i, j) = state(i, j) * decay;
      const float u = beta * (get(a.v, b, t, head, j) - dot16(width, column, key));
      for (int64_t i = 0; i < width; ++i) state(i, j) = fma(k[i], u, state(i, j));
      put(dot16(width, column, query), a.y, b, t, head, j);
    }
  }
  state.write(a.final_state, slot, head);
}

}  // namespace

bool unusual::before(Checker& c, const Args& a) {
  return magnitude(static_cast<float>(a.scale.value_or(1))) < infinity() ||
         c.fail("scale", "a number that is finite in float32", "an infinity or NaN");
}

Scratch reference::scratch(const Args& args) { return {0, Space{args, nullptr}.carver.bytes()}; }

void reference::run(const Args& args, const Launch& launch) {
  const int64_t heads = args.v.shape[2];
  const int64_t count = sequence_count(args.cu_seqlens, args.v) * heads;
  const int64_t cost = head_work(args.cu_seqlens, args.v, args.k.width()) * kScalarCost;
  for_each_range(launch, count, cost, [&](int64_t begin, int64_t end, int worker) {
    const Space space{args, launch.worker_scratch(worker)};
    for (int64_t i = begin; i < end; ++i) scan_head(args, i / heads, i % heads, space);
  });
}

}  // namespace lastbit::detail
