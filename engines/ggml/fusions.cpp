// Neighbouring nodes that one call computes with the same bits.

#include <algorithm>

#include "graph.hpp"
#include "joint_products.hpp"
#include "lastbit/operations.hpp"
#include "nodes/nodes.hpp"
#include "products.hpp"

namespace lastbit::ggml {
namespace {

bool is_dense_float(const ggml_tensor& tensor) {
  return tensor.type == GGML_TYPE_F32 && ggml_is_contiguous(&tensor);
}

bool is_same_memory(const ggml_tensor& first, const ggml_tensor& second) {
  return first.data == second.data && ggml_are_same_stride(&first, &second);
}

bool is_same_or_apart(const ggml_tensor& first, const ggml_tensor& second) {
  return is_same_memory(first, second) || !overlap(first, second);
}

/// The next node, if it alone uses `node`, and applies `op` to each row of it and one other row.
const ggml_tensor* with_row(const ggml_tensor& node, ggml_op op, const Graph& graph) {
  const ggml_tensor* const next = graph.after(node);
  if (next == nullptr || next->op != op || graph.only_user(node) != next || next->src[0] != &node ||
      graph.is_skipped(*next) || node.view_src != nullptr) {
    return nullptr;
  }
  const ggml_tensor& row = *next->src[1];
  const bool is_row = is_dense_float(row) && ggml_is_vector(&row) && row.ne[0] == node.ne[0];
  return is_row && is_dense_float(*next) && !overlap(*next, row) ? next : nullptr;
}

/// MUL_MAT, ADD. For a single token, the residual is such a bias too.
bool fuse_bias(const ggml_tensor& node, Graph& graph, Plan& plan) {
  if (node.op != GGML_OP_MUL_MAT || !is_one_call(node)) return false;
  const ggml_tensor* const sum = with_row(node, GGML_OP_ADD, graph);
  if (sum == nullptr || !is_same_memory(*sum, node)) return false;
  QuantizedMatmulArgs args = product_args(node, plan);
  args.bias = view(sum->src[1], 1);
  plan.call(quantized_matmul, args);
  graph.skip(*sum);
  return true;
}

/// RMS_NORM, MUL.
bool fuse_norm(const ggml_tensor& node, Graph& graph, Plan& plan) {
  if (node.op != GGML_OP_RMS_NORM) return false;
  const ggml_tensor* const result = with_row(node, GGML_OP_MUL, graph);
  if (result == nullptr || !is_same_or_apart(*result, *node.src[0])) return false;
  plan.call(fused_rms_norm, {.x = view(node.src[0]),
                             .weight = view(result->src[1], 1),
                             .y = view(result),
                             .eps = parameter<float>(node, 0)});
  graph.skip(*result);
  return true;
}

/// ADD, RMS_NORM, MUL.
bool fuse_residual_norm(const ggml_tensor& node, Graph& graph, Plan& plan) {
  const ggml_tensor* const norm = node.op == GGML_OP_ADD ? graph.after(node) : nullptr;
  if (norm == nullptr || norm->op != GGML_OP_RMS_NORM || norm->src[0] != &node) return false;
  const ggml_tensor* const result = with_row(*norm, GGML_OP_MUL, graph);
  // The sum may replace the residual, and the result the other term.
  const bool is_swapped = is_same_memory(node, *node.src[0]);
  const ggml_tensor& x = *node.src[is_swapped ? 1 : 0];
  const ggml_tensor& residual = *node.src[is_swapped ? 0 : 1];
  if (result == nullptr || !is_dense_float(node) || !is_dense_float(x) ||
      !is_dense_float(residual) || !ggml_are_same_shape(&x, &residual) ||
      !is_same_or_apart(node, residual) || !is_same_or_apart(*result, x) || overlap(node, x) ||
      overlap(*result, residual) || overlap(*result, node) || overlap(node, *result->src[1])) {
    return false;
  }
  plan.call(fused_rms_norm, {.x = view(&x),
                             .weight = view(result->src[1], 1),
                             .residual = view(&residual),
                             .y = view(result),
                             .summed = view(&node),
                             .eps = parameter<float>(*norm, 0)});
  graph.skip(*norm);
  graph.skip(*result);
  return true;
}

constexpr Fusion* kFusions[] = {nodes::fuse_convolution, nodes::fuse_scan, nodes::fuse_mixture,
                                fuse_products,           fuse_bias,        fuse_norm,
                                fuse_residual_norm};

}  // namespace

bool fuse(const ggml_tensor& node, Graph& graph, Plan& plan) {
  return std::ranges::any_of(kFusions, [&](Fusion* fusion) { return fusion(node, graph, plan); });
}

}  // namespace lastbit::ggml
