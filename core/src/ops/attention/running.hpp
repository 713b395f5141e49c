#pragma once

// What a query carries from block to block in the GPU orders, and how it ends. For the host and for
// CUDA. The channels' sums are in `slots`, which each backend keeps in its own way:
//
//   clear(i)              slot i = +0
//   scale(i, a)           slot i = times(slot i, a)
//   blend(i, a, j, b)     slot i = fused(slot i, a, times(slot j, b))

#include <cstdint>

#include "ops/attention/recipe.hpp"

#ifdef __CUDA_ARCH__
#define LASTBIT_UNROLLED _Pragma("unroll")
#else
#define LASTBIT_UNROLLED
#endif

namespace lastbit::detail::attend {

/// The GPU adds up a query's weights in four lanes. Of each 8 keys, lane i has 2i and 2i + 1.
inline constexpr int kSumLanes = 4;

/// A number for each lane.
struct Lanes {
  float values[kSumLanes];

  static LASTBIT_HOST_DEVICE Lanes all(float x) { return {{x, x, x, x}}; }

  LASTBIT_HOST_DEVICE Lanes operator+(Lanes other) const {
    for (int i = 0; i < kSumLanes; ++i) other.values[i] = values[i] + other.values[i];
    return other;
  }
  LASTBIT_HOST_DEVICE Lanes scaled_plus(const Recipe& r, float factor, Lanes added) const {
    for (int i = 0; i < kSumLanes; ++i)
      added.values[i] = r.fused(factor, values[i], added.values[i]);
    return added;
  }
  LASTBIT_HOST_DEVICE float by_pairs() const {
    return (values[0] + values[1]) + (values[2] + values[3]);
  }
  LASTBIT_HOST_DEVICE float by_halves() const {
    return (values[0] + values[2]) + (values[1] + values[3]);
  }
  LASTBIT_HOST_DEVICE float any() const { return values[0]; }
};

/// A block's weights in memory. Called with `i`, it gives each lane's weight number `i`.
struct BlockWeights {
  const float* weights;

  LASTBIT_HOST_DEVICE Lanes operator()(int i) const {
    const float* first = weights + ((i & ~1) * kSumLanes + (i & 1));
    return {{first[0], first[2], first[4], first[6]}};
  }
};

/// A split after its last block.
struct Tally {
  float top;  // The largest score, which cuDNN's decoding kernels have made a natural logarithm.
  float sum;
  float alpha;
};

/// A split on its way. `Sums` is `Lanes`, or a CUDA thread's share of them.
template <class Sums = Lanes>
struct Running {
  float top = -infinity();
  float alpha = 0;  // What the latest block has multiplied the earlier weights by.
  float earlier_alpha = 0;
  Sums sum = Sums::all(0);

  /// Takes in a block's largest score. Returns the base of its weights.
  LASTBIT_HOST_DEVICE float raise(const Recipe& r, float block_top) {
    const float old_top = top;
    top = block_top > top ? block_top : top;
    const float base = top == -infinity() ? 0.0F : top;
    earlier_alpha = alpha;
    alpha = r.ex2((old_top - base) * r.late_scale());
    return base;
  }

  /// After `raise`: readies the slots from `first` on for the block's weighted sums.
  template <class Slots>
  LASTBIT_HOST_DEVICE void rescale(const Recipe& r, const Slots& slots, int first) const {
    if (r.restarts()) {
      slots.blend(first + 1, earlier_alpha, first, 1);
      slots.clear(first);
    } else {
      for (int i = 0; i < r.accumulators(); ++i) slots.scale(first + i, alpha);
    }
  }

  /// After `raise`: adds the weights of the block's first `keys`, which are whole runs or all of
  /// it. `weights` is called as BlockWeights is.
  template <class Weights>
  LASTBIT_HOST_DEVICE void add(const Recipe& r, int keys, const Weights& weights) {
    constexpr int kInRun = kRun / kSumLanes;
    const int count = keys / kSumLanes;
    // Goes on from a `total` that ends with the weight `begin`. Weights lie in pairs.
    const auto continued = [&](Sums total, int begin, int end) {
      total = total + weights(begin + 1);
      LASTBIT_UNROLLED
      for (int i = begin + 2; i < end; i += 2) total = (total + weights(i)) + weights(i + 1);
      return total;
    };
    const auto run = [&](int first) { return continued(weights(first), first, first + kInRun); };
    if (r.is(AttentionOrder::flash)) {
      sum = continued(sum.scaled_plus(r, alpha, weights(0)), 0, count);
    } else if (r.is(AttentionOrder::efficient)) {
      float total = sum.any() * alpha;
      LASTBIT_UNROLLED
      for (int i = 0; i < count; i += kInRun) total = total + run(i).by_pairs();
      sum = Sums::all(total);
    } else if (r.is(AttentionOrder::cudnn_long)) {
      Sums part = run(0);
      LASTBIT_UNROLLED
      for (int i = kInRun; i < count; i += kInRun) part = part + run(i);
      sum = sum.scaled_plus(r, alpha, part);
    } else {
      const Sums part = continued(weights(0), 0, count);
      sum = sum.scaled_plus(r, alpha,
                            r.is(AttentionOrder::triton) ? Sums::all(part.by_halves()) : part);
    }
  }

  LASTBIT_HOST_DEVICE Tally tally(const Recipe& r) const {
    if (r.is(AttentionOrder::flash)) return {top, sum.by_halves(), alpha};
    if (!r.flushes()) return {top, sum.any(), alpha};
    return {r.scales_once() ? top : mul_ftz(top, kLn2), sum.by_pairs(), alpha};
  }
};

LASTBIT_HOST_DEVICE float logsumexp_of(const Recipe& r, Tally t) {
  if (r.is(AttentionOrder::efficient))
    return t.sum == 0 ? 0.0F : t.top / kLog2e + log_precise(t.sum);
  if (r.is(AttentionOrder::flash)) {
    if (!(t.sum > 0)) return r.splits > 1 ? -infinity() : infinity();
    return fma(t.top, r.scale, lg2_ftz(t.sum) * kLn2);
  }
  if (t.sum == 0) return -infinity();
  return r.scales_once() ? r.fused(t.top, kLn2, lg2_ftz(t.sum) * kLn2)
                         : fma_ftz(lg2_ftz(t.sum), kLn2, t.top);
}

/// A denominator is 0 or at least 1, so Triton's `div_full` too is a product with this.
LASTBIT_HOST_DEVICE float reciprocal_of(const Recipe& r, Tally t) {
  return r.has_tiny_weights() ? 1.0F / t.sum : rcp_ftz(t.sum);
}

template <class Slots>
LASTBIT_HOST_DEVICE void divide(const Recipe& r, Tally t, const Slots& slots, int slot) {
  if (t.sum == 0) return slots.clear(slot);
  const float reciprocal = reciprocal_of(r, t);
  if (r.restarts()) return slots.blend(slot, reciprocal, slot + 1, reciprocal * t.alpha);
  slots.scale(slot, reciprocal);
}

/// Leaves the sums of all the splits of `cudnn_long` in slot 0.
template <class Slots>
LASTBIT_HOST_DEVICE Tally join_long_splits(const Recipe& r, const Tally* tallies,
                                           const Slots& slots) {
  Tally total = tallies[0];
  for (int split = 0; split < r.splits; ++split) {
    const int first = r.first_slot(split);
    slots.blend(first, 1, first + 2, 1);
    slots.blend(first + 1, 1, first + 3, 1);
    slots.blend(first, 1, first + 1, 1);
    if (split == 0) continue;
    const Tally next = tallies[split];
    const float top = next.top > total.top ? next.top : total.top;
    const auto share = [&](float own) {
      return top == -infinity() ? 0.0F : ex2_ftz((own - top) * kLog2e);
    };
    const float a = share(total.top);
    const float b = share(next.top);
    slots.blend(0, a, first, b);
    total = {top, fma_ftz(total.sum, a, mul_ftz(next.sum, b)), 0};
  }
  return total;
}

/// Where a query's channels are in the end.
struct Outcome {
  int slot;
  float logsumexp;
};

template <class Slots>
LASTBIT_HOST_DEVICE Outcome join_flash_splits(const Recipe& r, const Tally* tallies,
                                              const Slots& slots) {
  const auto own = [&](int split) { return logsumexp_of(r, tallies[split]); };
  float top = -infinity();
  for (int split = 0; split < r.splits; ++split) top = own(split) > top ? own(split) : top;
  if (top == -infinity()) top = 0;
  float sums[kMostSplitLanes] = {};
  for (int split = 0; split < r.splits; ++split)
    sums[split % r.lanes] += exp_precise(own(split) - top);
  for (int half = r.lanes / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  const float logsumexp = sums[0] > 0 ? log_precise(sums[0]) + top : infinity();

  int total = r.splits;  // The spare slot.
  slots.clear(total);
  for (int split = 0; split < r.splits; total = split++) {
    divide(r, tallies[split], slots, split);
    slots.blend(split, exp_precise(own(split) - logsumexp), total, 1);
  }
  return {total, logsumexp};
}

/// After the last block of every split.
template <class Slots>
LASTBIT_HOST_DEVICE Outcome finish(const Recipe& r, const Tally* tallies, const Slots& slots) {
  if (r.is(AttentionOrder::flash) && r.splits > 1) return join_flash_splits(r, tallies, slots);
  const Tally total =
      r.is(AttentionOrder::cudnn_long) ? join_long_splits(r, tallies, slots) : tallies[0];
  divide(r, total, slots, 0);
  return {0, logsumexp_of(r, total)};
}

}  // namespace lastbit::detail::attend
