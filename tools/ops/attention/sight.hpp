#pragma once

// What the models of all attention's orders share: what one query reads, with the faults of that.

#include <cstdint>
#include <numbers>

#include "diagnosis/model.hpp"
#include "ops/attention/common.hpp"

namespace lastbit::cases {

struct Sight {
  /// `unit` counts the rows of `q`.
  Sight(const Subject& subject, Arithmetic& a, int64_t unit)
      : args(subject.call.at<AttentionArgs>()),
        p(args),
        b(unit / p.queries() / p.q.shape[1]),
        h(unit / p.queries() % p.q.shape[1]),
        m(unit % p.queries()),
        g(h / p.group),
        span(p.span_of(m)),
        scale(detail::scale_or_default(args.scale, p.depth())) {
    const int64_t key_heads = p.k.shape[1];
    if (p.group > 1 && key_heads > 1 && a.has(Fault::alternating_heads)) g = h % key_heads;
    if (a.has(Fault::dropped_scale)) scale = 1;
    if (a.has(Fault::dropped_log2e)) scale *= std::numbers::ln2;
    if (!args.causal) return;
    const int64_t lead = p.keys - p.queries();
    if (lead != 0 && a.has(Fault::causal_other_corner)) {
      span = p.span_of(m - p.offset + (p.offset == 0 ? lead : 0));
    }
    if (a.has(Fault::causal_hides_diagonal)) span.end = p.span_of(m - 1).end;
    if (a.has(Fault::causal_shows_next)) span.end = p.span_of(m + 1).end;
  }

  /// Where a row of `k` or `v` begins, in row-major order.
  int64_t start_of(const Array& cache, int64_t row) const {
    return ((b * p.k.shape[1] + g) * p.k.shape[2] + row) * cache.view.width();
  }

  const AttentionArgs& args;
  detail::attend::Problem p;
  int64_t b, h, m, g;
  detail::attend::Span span;
  double scale;
};

/// Emits one query's outputs in a GPU order. It has float32's roundings in any arithmetic.
void attend_in_blocks(const Subject& subject, Arithmetic& a, int64_t unit, const Emit& emit);

}  // namespace lastbit::cases
