// The delta rule adds k beta (v - S k) to its state S. With v times 2^100 and beta = 2^-100 the
// fast kernel adds k v, and what is left of S k is below 2^-76 K of the column's largest entry.
// That needs keys and values within the limits below; others take a plain loop with the same order
// of sums.

#include "without_delta.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "copies.hpp"
#include "lastbit/math.hpp"

namespace lastbit::onnxruntime {
namespace {

constexpr float kFactor = 0x1p100F;
constexpr float kBeta = 1 / kFactor;
constexpr float kKeyLimit = 0x1p12F;
constexpr float kValueLimit = 0x1p27F;
/// The terms in one chain of `dot16`, the kernel's sum.
constexpr int64_t kChain = 16;

std::span<float> values(const Tensor& dense) {
  return {static_cast<float*>(dense.data), static_cast<size_t>(dense.size())};
}

/// Whether every magnitude is below `limit`, which NaN is not. On integers compilers vectorise it.
bool is_below(const Tensor& dense, float limit) {
  int32_t signs = -1;
  for (const float x : values(dense)) {
    signs &= (std::bit_cast<int32_t>(x) & INT32_MAX) - std::bit_cast<int32_t>(limit);
  }
  return signs < 0;
}

void scan_plainly(const GatedDeltaRuleArgs& dense, const Tensor& decay, const Tensor& states) {
  const int64_t width = dense.k.width();
  const int64_t columns = dense.v.width();
  const int64_t heads = dense.v.shape[2];
  const auto scale =
      static_cast<float>(dense.scale.value_or(1 / std::sqrt(static_cast<double>(width))));
  for (int64_t row = 0; row < dense.v.rows(); ++row) {  // Through batch, time and head.
    const int64_t key_row = row / (heads / dense.k.shape[2]);
    const int64_t slot = row / heads / dense.v.shape[1] * heads + row % heads;
    const float* const q = &values(dense.q)[key_row * width];
    const float* const k = &values(dense.k)[key_row * width];
    const float* const v = &values(dense.v)[row * columns];
    float* const y = &values(dense.y)[row * columns];
    float* const state = &values(states)[slot * width * columns];
    for (int64_t i = 0; i < width; ++i) {
      const float logarithm = values(decay)[dense.gk.present() ? row * width + i : row];
      const float kept = evaluate(Function::exp_fast, logarithm);
      float* const s = state + i * columns;
      for (int64_t j = 0; j < columns; ++j) s[j] = std::fma(k[i], v[j], s[j] * kept);
    }
    for (int64_t j = 0; j < columns; ++j) {
      y[j] = 0;
      for (int64_t first = 0; first < width; first += kChain) {
        float chain = 0;
        for (int64_t i = first; i < std::min(first + kChain, width); ++i) {
          chain = std::fma(state[i * columns + j], q[i] * scale, chain);
        }
        y[j] += chain;
      }
    }
  }
}

}  // namespace

void scan_without_delta(GatedDeltaRuleArgs args, const Context& context) {
  Copies copies(context);
  GatedDeltaRuleArgs dense = args;
  dense.k = copies.dense(args.k);
  dense.v = copies.dense(args.v);
  const Tensor output = args.y;
  if (is_below(dense.k, kKeyLimit) && is_below(dense.v, kValueLimit)) {
    args.beta = filled(kBeta, Dims(args.v.shape, 3));
    args.v = copies.scaled(args.v, kFactor);
    if (output.dtype != args.v.dtype) args.y = copies.empty(output.dims());
    require(gated_delta_rule(args, context));
  } else {
    const int64_t* const v = args.v.shape;
    const Tensor states = copies.empty({v[0], v[2], args.k.width(), v[3]});
    start_from(copies.dense(args.initial_state), states);
    dense.q = copies.dense(args.q);
    args.y = dense.y = copies.empty(output.dims());
    scan_plainly(dense, copies.dense(args.gk.present() ? args.gk : args.g), states);
    if (args.final_state.present()) copies.scale_into(args.final_state, states, 1);
  }
  if (args.y.data != output.data) copies.scale_into(output, args.y, 1);
}

}  // namespace lastbit::onnxruntime
