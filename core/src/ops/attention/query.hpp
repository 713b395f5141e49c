#pragma once

// The definition of the GPU orders: the whole loop for one query. The reference runs it alone, and
// in CUDA the threads of a warp share it.

#include <cstdint>

#include "ops/attention/running.hpp"

namespace lastbit::detail::attend {

/// Those who share a query: which of how many this is, and how they wait for each other.
struct Alone {
  static constexpr int kSize = 1;
  static constexpr int index() { return 0; }
  static constexpr void meet() {}
};

/// Slots that are rows of floats, of which one thread has every `step`th from `first` up to `end`.
struct FloatSlots {
  const Recipe& r;
  float* values;
  int64_t pitch;
  int64_t first;
  int64_t end;
  int64_t step;

  LASTBIT_HOST_DEVICE float& at(int slot, int64_t e) const { return values[slot * pitch + e]; }
  template <class Function>
  LASTBIT_HOST_DEVICE void set(int slot, const Function& value_of) const {
    for (int64_t e = first; e < end; e += step) at(slot, e) = value_of(e);
  }

  LASTBIT_HOST_DEVICE void clear(int i) const {
    set(i, [](int64_t /*e*/) { return 0.0F; });
  }
  LASTBIT_HOST_DEVICE void scale(int i, float a) const {
    set(i, [&](int64_t e) { return r.times(at(i, e), a); });
  }
  LASTBIT_HOST_DEVICE void blend(int i, float a, int j, float b) const {
    set(i, [&](int64_t e) { return r.fused(at(i, e), a, r.times(at(j, e), b)); });
  }
};

/// Query `m` of head `h`, and what it sees.
struct Query {
  const Problem& p;
  const Recipe& r;
  int64_t b, h, m;
  int64_t g = h / p.group;
  Span span = p.span_of(m);

  /// The rows of `q` are counted in row-major order.
  static LASTBIT_HOST_DEVICE Query of_row(const Problem& p, const Recipe& r, int64_t row) {
    const int64_t head = row / p.queries();
    return {p, r, head / p.q.shape[1], head % p.q.shape[1], row % p.queries()};
  }

  LASTBIT_HOST_DEVICE int64_t mask_place(int64_t n) const { return offset_of(p.mask, b, h, m, n); }
  LASTBIT_HOST_DEVICE bool hides(int64_t n) const {
    return n < span.begin || n >= span.end || (r.mask_hides && p.mask_hides(mask_place(n)));
  }
  /// From the first to the last key that it sees in the block from `first` on, counted within it.
  LASTBIT_HOST_DEVICE Span seen_in(int64_t first) const {
    Span seen{span.begin > first ? span.begin - first : 0,
              span.end < first + r.block ? span.end - first : r.block};
    if (!r.mask_hides || seen.size() <= 0) return seen;
    const uint8_t* const flags = &raw_at<DType::u8>(p.mask, mask_place(first));
    const int64_t step = p.mask.strides[3];
    while (seen.begin < seen.end && flags[seen.begin * step] == 0) ++seen.begin;
    while (seen.begin < seen.end && flags[(seen.end - 1) * step] == 0) --seen.end;
    return seen;
  }

  LASTBIT_HOST_DEVICE float score_of(float product, int64_t n) const {
    return r.has_bias ? r.score(product, r.bias(p.mask, mask_place(n))) : r.score(product);
  }
  LASTBIT_HOST_DEVICE float score(int64_t n) const {
    if (hides(n)) return -infinity();
    const float product = dot(
        r, Terms::of_channels(p.depth()), [&](int64_t d) { return get(p.q, b, h, m, d); },
        [&](int64_t d) { return get(p.k, b, g, n, d); }, 0);
    return score_of(product, n);
  }

  /// Continues the sums from `slot` on with the `weights` of `count` keys from `first` on.
  LASTBIT_HOST_DEVICE void add_values(const float* weights, int64_t first, int64_t count,
                                      const FloatSlots& slots, int slot,
                                      int64_t first_channel = 0) const {
    const Terms terms = Terms::of_keys(r.accumulators() > 1 ? kRun : count);
    for (int i = 0; i < r.accumulators(); ++i, weights += kRun, first += kRun) {
      slots.set(slot + i, [&](int64_t e) {
        const auto value = [&](int64_t j) {
          return hides(first + j) ? 0.0F : get(p.v, b, g, first + j, first_channel + e);
        };
        return dot(
            r, terms, [&](int64_t j) { return round_to(r.dtype, weights[j]); }, value,
            slots.at(slot + i, e));
      });
    }
  }

  LASTBIT_HOST_DEVICE void store(Outcome outcome, const FloatSlots& slots,
                                 int64_t first_channel = 0) const {
    for (int64_t e = slots.first; e < slots.end; e += slots.step) {
      put(slots.at(outcome.slot, e), p.y, b, h, m, first_channel + e);
    }
    if (p.logsumexp.present() && first_channel + slots.first == 0) {
      put(outcome.logsumexp, p.logsumexp, b, h, m);
    }
  }
};

/// NaNs count for nothing.
LASTBIT_HOST_DEVICE float largest(const float* scores, int count) {
  float top = -infinity();
  for (int j = 0; j < count; ++j) top = scores[j] > top ? scores[j] : top;
  return top;
}

struct Workspace {
  float* block;    // A float for each key: first its score, then its weight.
  Tally* tallies;  // One for each split.
  float* slots;    // For each slot, a float for each of the channels.
};

template <class Crew>
LASTBIT_HOST_DEVICE void attend_in_blocks(const Query& query, Span channels, Workspace space) {
  const Recipe& r = query.r;
  const FloatSlots slots{r,          space.slots, channels.size(), Crew::index(), channels.size(),
                         Crew::kSize};
  float* const x = space.block;
  const auto set_keys = [&](const auto& value_of) {
    Crew::meet();
    for (int j = Crew::index(); j < r.block; j += Crew::kSize) x[j] = value_of(j);
    Crew::meet();
  };
  for (int slot = 0; slot < r.slots(); ++slot) slots.clear(slot);
  for (int split = 0; split < r.splits; ++split) {
    Running running;
    const Walk walk = r.walk(split, query.p.keys, query.span);
    for (int64_t turn = 0; turn < walk.count; ++turn) {
      const int64_t first = walk[turn];
      const Span seen = query.seen_in(first);
      if (seen.size() <= 0) continue;
      set_keys([&](int j) { return query.score(first + j); });
      const float base = running.raise(r, largest(x, r.block));
      set_keys([&](int j) { return r.weight(x[j], base); });
      running.add(r, r.block, BlockWeights{x});
      running.rescale(r, slots, r.first_slot(split));
      query.add_values(x, first, seen.end, slots, r.first_slot(split), channels.begin);
    }
    Crew::meet();
    if (Crew::index() == 0) space.tallies[split] = running.tally(r);
  }
  Crew::meet();
  query.store(finish(r, space.tallies, slots), slots, channels.begin);
}

}  // namespace lastbit::detail::attend
