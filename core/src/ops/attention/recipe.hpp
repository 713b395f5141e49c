#pragma once

// The GPU orders are one loop over blocks of keys, and a `Recipe` holds its parameters. This is
// what it makes of one score, and of one sum of products. For the host and for CUDA.

#include <cstdint>

#include "math/portable.hpp"
#include "math/precise.hpp"
#include "math/tensor_core.hpp"
#include "ops/attention/choice.hpp"
#include "ops/attention/common.hpp"

namespace lastbit::detail::attend {

inline constexpr float kLn2 = 0x1.62E43p-1F;

/// The keys of a block that one warp of the GPU takes, and likewise the terms of a float32 product.
inline constexpr int kRun = 32;

/// Some blocks of keys, in the order of summation.
struct Walk {
  int64_t first;  // A key.
  int64_t step;
  int64_t count;

  constexpr int64_t operator[](int64_t turn) const { return first + turn * step; }
};

struct Recipe : Choice {
  Recipe(const AttentionArgs& args, const Problem& p)
      : Choice(choose(args)),
        dtype(args.q.dtype),
        core(tensor_core_of(dtype)),
        mask_hides(args.order == AttentionOrder::cudnn_prefill && args.mask.present() &&
                   !p.adds_mask()),
        has_bias(args.mask.present() && !mask_hides),
        is_wide(Lengths::of(args).widest() > 128),
        bias_of_false(flushes() ? round_to(dtype, -65504.0F) : -infinity()) {
    if (is(AttentionOrder::efficient)) core.terms = 8;
    set_scale(p.scale);
  }

  void set_scale(float given) {
    scale = flushes() ? flush_subnormal(given) : given;
    log2_scale = is(AttentionOrder::flash)
                     ? static_cast<float>(static_cast<double>(scale) * 1.4426950408889634)
                     : times(scale, kLog2e);
  }

  constexpr bool is(AttentionOrder order) const { return kernel == order; }
  /// Whether arithmetic outside the tensor core takes subnormals for zeros.
  constexpr bool flushes() const { return is_cudnn_kernel(kernel); }
  /// Whether a weight may be subnormal.
  constexpr bool has_tiny_weights() const { return !flushes() && !is(AttentionOrder::triton); }
  /// Whether a product is multiplied by `log2_scale`, and not by its two factors in turn.
  constexpr bool scales_once() const {
    return is(AttentionOrder::cudnn_prefill) || is(AttentionOrder::triton);
  }
  /// Whether each block's weighted sum starts from +0, and joins the earlier ones afterwards.
  constexpr bool restarts() const { return is(AttentionOrder::efficient) && is_wide; }
  /// The weighted sums among which a block's keys are divided.
  constexpr int accumulators() const { return is(AttentionOrder::cudnn_long) ? 4 : 1; }

  /// A query keeps its channels' sums in *slots*. Those of a split are neighbours.
  constexpr int first_slot(int split) const { return split * (restarts() ? 2 : accumulators()); }
  constexpr int slots() const {
    return first_slot(splits) + (is(AttentionOrder::flash) && splits > 1 ? 1 : 0);
  }

  /// The blocks of a split that meet `seen`, in a call with so many `keys`.
  constexpr Walk walk(int split, int64_t keys, Span seen) const {
    if (seen.size() <= 0) return {0, 0, 0};
    const int64_t begin = seen.begin / block;
    const int64_t end = ceil_div(seen.end, block);
    if (is(AttentionOrder::flash)) {
      const int64_t each = ceil_div(ceil_div(keys, block), splits);
      const int64_t last = ((split + 1) * each < end ? (split + 1) * each : end) - 1;
      return {last * block, -block, last + 1 - (split * each > begin ? split * each : begin)};
    }
    const int64_t first = begin + (split + splits - begin % splits) % splits;
    return {first * block, int64_t{splits} * block, ceil_div(end - first, splits)};
  }

  LASTBIT_HOST_DEVICE float times(float a, float b) const {
    return flushes() ? mul_ftz(a, b) : a * b;
  }
  LASTBIT_HOST_DEVICE float fused(float a, float b, float c) const {
    return flushes() ? fma_ftz(a, b, c) : fma(a, b, c);
  }
  LASTBIT_HOST_DEVICE float ex2(float x) const {
    return has_tiny_weights() ? ex2_approx(x) : ex2_ftz(x);
  }

  /// A score is a logarithm to the base 2, except in `flash`, which scales it later.
  LASTBIT_HOST_DEVICE float score(float product) const {
    if (is(AttentionOrder::flash)) return product;
    return scales_once() ? times(product, log2_scale) : times(times(product, scale), kLog2e);
  }
  LASTBIT_HOST_DEVICE float score(float product, float bias) const {
    return times(flushes() ? fma_ftz(product, scale, bias) : product * scale + bias, kLog2e);
  }
  /// For the entry at this offset into the mask.
  LASTBIT_HOST_DEVICE float bias(const Tensor& mask, int64_t place) const {
    if (mask.dtype != DType::boolean) return load(mask, place);
    return raw_at<DType::u8>(mask, place) != 0 ? 0.0F : bias_of_false;
  }

  /// What turns a score into a logarithm to the base 2.
  constexpr float late_scale() const { return is(AttentionOrder::flash) ? log2_scale : 1.0F; }
  LASTBIT_HOST_DEVICE float weight(float score, float base) const {
    return ex2(is(AttentionOrder::flash) ? score * log2_scale - base * log2_scale : score - base);
  }

  DType dtype;  // Of the operands.
  TensorCore core;
  bool mask_hides;
  bool has_bias;
  bool is_wide;
  float bias_of_false;
  float scale = 1;
  float log2_scale = 1;
};

/// float32 operands take three tf32 steps for each 8 terms. A step reads only an operand's high
/// part, so two of them get what is left of one operand, rounded.
inline constexpr int kTf32Terms = 8;
inline constexpr uint32_t kHalfTf32Unit = 0x1000;

LASTBIT_HOST_DEVICE float low_part(float x) {
  const float rest = x - from_bits(to_bits(x) & kTf32Bits);
  return is_nan(rest) ? not_a_number() : from_bits(to_bits(rest) + kHalfTf32Unit);
}

/// The terms of a product, which a float32 one cuts into runs.
struct Terms {
  int64_t count;
  int64_t first_run;

  static constexpr Terms of_channels(int64_t count) { return {count, (count - 1) % kRun + 1}; }
  static constexpr Terms of_keys(int64_t count) { return {count, kRun}; }

  /// Calls body(terms, is_added) for each three steps. These continue a sum of their own. After
  /// those that say so, it is added to the result and starts again from +0.
  template <class Body>
  LASTBIT_HOST_DEVICE void for_each_tf32_group(const Body& body) const {
    for (int64_t begin = 0, end = first_run; begin < count; begin = end, end += kRun) {
      const int64_t stop = end < count ? end : count;
      for (int64_t k = begin; k < stop; k += kTf32Terms) {
        const Span terms{k, k + kTf32Terms < stop ? k + kTf32Terms : stop};
        body(terms, k == begin || terms.end == count);
      }
    }
  }
};

/// Continues `sum` with the products a(k) * b(k).
template <class A, class B>
LASTBIT_HOST_DEVICE float dot(const Recipe& r, Terms terms, const A& a, const B& b, float sum) {
  if (r.dtype != DType::f32) return tensor_core::chain(r.core, a, b, 0, terms.count, sum);
  float own = 0;
  terms.for_each_tf32_group([&](Span group, bool is_added) {
    for (int step = 0; step < 3; ++step) {
      own = tensor_core::chain(
          r.core, [&](int64_t k) { return step == 0 ? low_part(a(k)) : a(k); },
          [&](int64_t k) { return step == 1 ? low_part(b(k)) : b(k); }, group.begin, group.end,
          own);
    }
    if (is_added) sum = sum + own, own = 0;
  });
  return sum;
}

}  // namespace lastbit::detail::attend
