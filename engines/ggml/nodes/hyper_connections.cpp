// DeepSeek V4's hyper-connections, in which each token has several residual streams.

#include "lastbit/softmax.hpp"
#include "lastbit/sums.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {

using enum BinaryFunction;

/// A softmax, which Sinkhorn's iteration brings near to rows and columns that each sum to 1.
void mix_streams(const ggml_tensor& node, Plan& plan) {
  const Tensor y = view(&node, 3);
  const int64_t streams = y.width();
  const auto eps = parameter<float>(node, 0);
  // The weights of the other two operations come first.
  const auto matrix = [&](const Tensor& row) {
    return split(row.slice(-1, 2 * streams, (2 + streams) * streams), row.rank - 1, streams);
  };
  multiply_add(plan, matrix(view(node.src[0], 2)), view(node.src[1], 1).slice(0, 2, 3),
               matrix(view(node.src[2], 1)), y);
  plan.call(lastbit::softmax, {.x = y, .y = y});
  combine(plan, add, y, eps, y);
  const Tensor sums = temporary_like(plan, y.select(-1, 0));
  for (int step = 1; step < 2 * parameter<int32_t>(node, 1); ++step) {
    const Tensor rows = step % 2 == 0 ? y : y.transpose(1, 2);
    plan.call(row_sum, {.x = rows, .y = sums});
    combine(plan, divide, rows, combine(plan, add, sums, eps, sums).unsqueeze(-1), rows);
  }
}

/// The weighted sum of the streams.
void merge_streams(const ggml_tensor& node, Plan& plan) {
  const Tensor x = view(node.src[0], 3);
  const Tensor y = view(&node, 2);
  const bool is_gated = parameter<int32_t>(node, 1) != 0;
  const Tensor weights = is_gated ? apply(plan, Function::sigmoid_portable, view(node.src[1], 3),
                                          temporary_like(plan, x))
                                  : view(node.src[1], 2).unsqueeze(-1);
  combine(plan, multiply, x.select(1, 0), weights.select(1, 0), y);
  for (int64_t i = 1; i < x.shape[1]; ++i) {
    multiply_add(plan, x.select(1, i), weights.select(1, i), y, y);
  }
  combine(plan, multiply, y, parameter<float>(node, 0), y);
}

/// Each stream gets its share of a layer's output, and its own past or a mixture of all.
void spread_streams(const ggml_tensor& node, Plan& plan) {
  const Tensor x = view(node.src[0], 2).unsqueeze(1);
  const Tensor residual = view(node.src[1], 3);
  const Tensor shares = view(node.src[2], 2).unsqueeze(-1);
  const Tensor mixture = view(node.src[3], 3);
  const Tensor y = view(&node, 3);
  if (!mixture.present()) {
    multiply_add(plan, x, shares, residual, y);
    return;
  }
  combine(plan, multiply, x, shares, y);
  for (int64_t i = 0; i < y.shape[1]; ++i) {
    multiply_add(plan, residual.slice(1, i, i + 1), mixture.select(1, i).unsqueeze(-1), y, y);
  }
}

}  // namespace lastbit::ggml::nodes
