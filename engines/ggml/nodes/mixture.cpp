// The weighted sum that ends a mixture of experts: a MUL of all experts' outputs, then an ADD for
// each expert. Done a token at a time, it reads those outputs once, and the sum stays in the cache.

#include <vector>

#include "lastbit/arithmetic.hpp"
#include "lastbit/residual.hpp"
#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"
#include "parallel.hpp"

namespace lastbit::ggml::nodes {
namespace {

/// The ADDs that follow `weighted` and sum its experts in order, if nothing else reads any part.
std::vector<const ggml_tensor*> additions_of(const ggml_tensor& weighted, const Graph& graph) {
  const auto experts = graph.users(weighted);
  if (std::ssize(experts) != weighted.ne[1]) return {};
  std::vector<const ggml_tensor*> additions;
  for (size_t i = 0; i < experts.size(); ++i) {
    const ggml_tensor& expert = *experts[i];
    if (expert.op != GGML_OP_VIEW || expert.view_offs != i * weighted.nb[1] ||
        expert.ne[0] != weighted.ne[0] || expert.ne[1] != weighted.ne[2] ||
        ggml_nrows(&expert) != expert.ne[1] || expert.nb[1] != weighted.nb[2]) {
      return {};
    }
    if (i == 0) continue;
    const ggml_tensor& sum = i == 1 ? *experts[0] : *additions.back();
    const ggml_tensor* const next = graph.after(i == 1 ? weighted : sum);
    if (next == nullptr || next->op != GGML_OP_ADD || next->view_src != nullptr ||
        graph.only_user(sum) != next || graph.only_user(expert) != next) {
      return {};
    }
    additions.push_back(next);
  }
  return additions;
}

/// `outputs` and `weights` are [experts, channels].
Status sum_token(const Tensor& outputs, const Tensor& weights, const Tensor& y,
                 const Context& context) {
  Status status =
      binary({outputs.select(0, 0), weights.select(0, 0), y, BinaryFunction::multiply}, context);
  for (int64_t i = 1; status.ok() && i < outputs.shape[0]; ++i) {
    status = residual({outputs.select(0, i), weights.select(0, i), y, y}, context);
  }
  return status;
}

}  // namespace

bool fuse_mixture(const ggml_tensor& node, Graph& graph, Plan& plan) {
  if (node.op != GGML_OP_MUL || node.type != GGML_TYPE_F32 || node.view_src != nullptr ||
      node.ne[3] != 1 || node.src[1]->ne[0] != 1 || ggml_nrows(node.src[1]) != ggml_nrows(&node)) {
    return false;
  }
  const std::vector<const ggml_tensor*> additions = additions_of(node, graph);
  if (additions.empty() || overlap(*additions.back(), *node.src[0])) return false;
  const Tensor outputs = view(node.src[0], 3);
  const Tensor y = view(additions.back(), 2);
  // The sum may have the memory of the given weights.
  const Tensor given = view(node.src[1], 3).select(2, 0);
  const Tensor kept = temporary_like(plan, given);
  copy(plan, given, kept);
  const Tensor weights = kept.unsqueeze(2, y.width());
  plan.then([=](const Context& context) {
    call_in_parallel(
        context, y.rows(), 2 * outputs.size() / y.rows(), [&](int64_t t, const Context& alone) {
          return sum_token(outputs.select(0, t), weights.select(0, t), y.select(0, t), alone);
        });
  });
  for (const ggml_tensor* const addition : additions) graph.skip(*addition);
  return true;
}

}  // namespace lastbit::ggml::nodes
