// Nodes that reduce each row: norms, softmax, sums and maxima.

#include <cstdint>

#include "lastbit/fused_rms_norm.hpp"
#include "lastbit/norms.hpp"
#include "lastbit/softmax.hpp"
#include "lastbit/sums.hpp"
#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {

using enum BinaryFunction;

void rms_norm(const ggml_tensor& node, Plan& plan) {
  plan.call(fused_rms_norm,
            {.x = view(node.src[0]), .y = view(&node), .eps = parameter<float>(node, 0)});
}

void layer_norm(const ggml_tensor& node, Plan& plan) {
  plan.call(lastbit::layer_norm,
            {.x = view(node.src[0]), .y = view(&node), .eps = parameter<float>(node, 0)});
}

void l2_norm(const ggml_tensor& node, Plan& plan) {
  const Tensor x = view(node.src[0]);
  const Tensor norms = temporary_like(plan, x.select(-1, 0));
  plan.call(row_sum, {.x = combine(plan, multiply, x, x, temporary_like(plan, x)), .y = norms});
  apply(plan, Function::sqrt_precise, norms, norms);
  combine(plan, maximum, norms, parameter<float>(node, 0), norms);
  combine(plan, divide, x, norms.unsqueeze(-1), view(&node));
}

/// With a mask the order of its sum depends on the cache's cells, so a model's attention never
/// comes here: the planner replaces it as a whole.
void softmax(const ggml_tensor& node, Plan& plan) {
  const Tensor y = view(&node);
  const Tensor mask = view(node.src[1]);
  const Tensor sinks = view(node.src[2], 1);
  const auto by_head = [](const Tensor& row) { return row.unsqueeze(1).unsqueeze(1); };
  // A sink is one more score, whose share is dropped.
  Dims shape = y.dims();
  shape.values[shape.rank - 1] += sinks.present() ? 1 : 0;
  const Tensor all = plan.temporary(DType::f32, shape);
  const Tensor scores = all.slice(-1, 0, y.width());
  combine(plan, multiply, view(node.src[0]), parameter<float>(node, 0), scores);
  if (mask.present()) {
    const Tensor biases = temporary_like(plan, y);
    copy_tiled(plan, mask.slice(2, 0, y.shape[2]), biases);
    const auto max_bias = parameter<float>(node, 1);
    const Operand slopes =
        max_bias > 0 ? Operand(by_head(alibi_slopes(y.shape[1], max_bias, plan))) : Operand(1);
    multiply_add(plan, biases, slopes, scores, scores);
  }
  if (!sinks.present()) return plan.call(lastbit::softmax, {.x = scores, .y = y});
  apply(plan, Function::identity, by_head(sinks), all.slice(-1, y.width(), all.width()));
  plan.call(lastbit::softmax, {.x = all, .y = all});
  copy(plan, scores, y);
}

void sum_rows(const ggml_tensor& node, Plan& plan) {
  plan.call(
      row_sum,
      {.x = view(node.src[0]), .y = view(&node).select(-1, 0), .mean = node.op == GGML_OP_MEAN});
}

void cumsum(const ggml_tensor& node, Plan& plan) {
  plan.call(lastbit::cumsum, {.x = view(node.src[0]), .y = view(&node)});
}

void max_pool(const ggml_tensor& node, Plan& plan) {
  // After the kind come the window, its stride and the padding, each for one axis or for two.
  const int axes = node.op == GGML_OP_POOL_2D ? 2 : 1;
  const auto setting = [&](int index, int axis) {
    return parameter<int32_t>(node, 1 + index * axes + axis);
  };
  require(parameter<int32_t>(node, 0) == GGML_OP_POOL_MAX && setting(2, 0) == 0 &&
              (axes == 1 || (setting(0, 1) == 1 && setting(1, 1) == 1 && setting(2, 1) == 0)),
          "maxima along the rows, without padding");
  const Tensor y = view(&node).unsqueeze(-1);
  Tensor windows = view(node.src[0]).unsqueeze(-2, node.ne[0]).slice(-1, 0, setting(0, 0));
  windows.strides[windows.rank - 2] = setting(1, 0) * windows.step();
  while (windows.width() > 1) {
    // The halves of an odd window share an element, which does no harm to a maximum.
    const int64_t half = (windows.width() + 1) / 2;
    const Tensor front = windows.slice(-1, 0, half);
    windows =
        combine(plan, maximum, front, windows.slice(-1, windows.width() - half, windows.width()),
                temporary_like(plan, front));
  }
  apply(plan, Function::identity, windows, y);
}

}  // namespace lastbit::ggml::nodes
