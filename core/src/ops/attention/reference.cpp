#include "backends.hpp"
#include "carver.hpp"
#include "ops/attention/portable.hpp"
#include "ops/attention/query.hpp"

namespace lastbit::detail {
namespace attend {
namespace {

/// `x` has room for a float for each key: first its score, then its weight.
void attend_portably(const Problem& p, int64_t b, int64_t h, int64_t m, float* x) {
  const int64_t g = h / p.group;
  const Span span = p.span_of(m);

  float top = first_top(p, h);
  for (int64_t n = span.begin; n < span.end; ++n) {
    const int64_t row = p.row_of(b, n);
    x[n] = -infinity();
    if (row < 0 || p.mask_hides(offset_of(p.mask, b, h, m, n))) continue;
    float product = 0;
    for (int64_t d = 0; d < p.depth(); ++d) {
      product = fma(get(p.q, b, h, m, d), cached(p.k, offset_of(p.k, b, g, row), d), product);
    }
    x[n] = score_of(p, product, b, h, m, n);
    top = x[n] > top ? x[n] : top;
  }

  uint64_t units = 0;
  for (int64_t n = span.begin; n < span.end; ++n) {
    x[n] = weight_of(x[n], top);
    units += units_of(x[n]);
  }
  const Denominator denominator(p, h, top, units);
  if (p.logsumexp.present()) put(denominator.logsumexp(), p.logsumexp, b, h, m);

  for (int64_t e = 0; e < p.channels(); ++e) {
    float sum = 0;
    for (int64_t n = span.begin; n < span.end; ++n) {
      if (x[n] != 0) sum = fma(x[n], cached(p.v, offset_of(p.v, b, g, p.row_of(b, n)), e), sum);
    }
    put(denominator.divide(sum), p.y, b, h, m, e);
  }
}

Workspace take_workspace(const Problem& p, const Recipe& r, Carver<>& carver) {
  return {carver.take(r.block), carver.take<Tally>(r.splits), carver.take(r.slots(), p.channels())};
}

}  // namespace
}  // namespace attend

Scratch reference::scratch(const AttentionArgs& args) {
  const attend::Problem p(args);
  Carver carver(nullptr);
  if (args.order == AttentionOrder::portable) {
    carver.take(p.keys);
  } else {
    attend::take_workspace(p, {args, p}, carver);
  }
  return {.per_worker = carver.bytes()};
}

void reference::run(const AttentionArgs& args, const Launch& launch) {
  const attend::Problem p(args);
  const int64_t heads = p.q.shape[1];
  const int64_t cost = saturating_product((p.keys + 1) * kScalarCost, p.depth() + p.channels() + 1);
  if (args.order != AttentionOrder::portable) {
    const attend::Recipe r(args, p);
    return for_each_range(launch, p.q.rows(), cost, [&](int64_t begin, int64_t end, int worker) {
      Carver carver(launch.worker_scratch(worker));
      const attend::Workspace space = attend::take_workspace(p, r, carver);
      for (int64_t row = begin; row < end; ++row) {
        attend::attend_in_blocks<attend::Alone>(attend::Query::of_row(p, r, row), {0, p.channels()},
                                                space);
      }
    });
  }
  for_each_range(launch, p.q.rows(), cost, [&](int64_t begin, int64_t end, int worker) {
    auto* const x = reinterpret_cast<float*>(launch.worker_scratch(worker));
    for (int64_t row = begin; row < end; ++row) {
      const int64_t head = row / p.queries();
      attend::attend_portably(p, head / heads, head % heads, row % p.queries(), x);
    }
  });
}

}  // namespace lastbit::detail
