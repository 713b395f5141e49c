#include "planner.hpp"

#include <ggml-impl.h>

#include "attention.hpp"
#include "graph.hpp"
#include "products.hpp"
#include "restamping.hpp"
#include "settings.hpp"
#include "survey.hpp"
#include "translate.hpp"
#include "weights.hpp"

namespace lastbit::ggml {
namespace {

void add_node(const ggml_tensor& node, Plan& plan) {
  switch (node.op) {
    case GGML_OP_MUL_MAT:
      return multiply(node, plan);
    case GGML_OP_MUL_MAT_ID:
      return multiply_by_experts(node, plan);
    case GGML_OP_FLASH_ATTN_EXT:
      return attend(flash_attention(node), nullptr, plan);
    default:
      return translate(node, plan);
  }
}

/// Leaves out the nodes that attention replaces, unless the program wants to see them.
void skip_parts(const Attention& attention, Graph& graph) {
  for (const ggml_tensor* part : attention.parts) {
    const ggml_tensor* const user = graph.only_user(*part);
    if (user != nullptr && (user == attention.result || graph.is_skipped(*user))) graph.skip(*part);
  }
}

}  // namespace

std::optional<std::string> why_declined(const ggml_tensor& node) try {
  const LayoutLock lock;  // Another context may be packing the weights that this node reads.
  Plan check;
  if (!ggml_op_is_empty(node.op) && !ggml_is_empty(&node)) add_node(node, check);
  return std::nullopt;
} catch (const Refusal& refusal) {
  return refusal.what();
}

void add_graph(const ggml_cgraph& nodes, Plan& plan) {
  Graph graph(nodes);
  std::unordered_map<const ggml_tensor*, Attention> attentions;
  for (const ggml_tensor* node : graph.nodes()) {
    if (const auto attention = surveyed_attention(*node)) {
      skip_parts(*attention, graph);
      attentions.emplace(node, *attention);
    }
  }
  for (const ggml_tensor* node : graph.nodes()) {
    if (graph.is_skipped(*node)) continue;
    if (has_unordered_sums(*node)) {
      require_fallback(*node, "its sums follow the places of the tokens in the cache or the batch");
    }
    plan.begin(*node);
    try {
      if (const auto found = attentions.find(node); found != attentions.end()) {
        attend(found->second, stamping_store(*node), plan);
      } else if (const ggml_tensor* const positions = stamping_positions(*node)) {
        store_and_stamp(*node, *positions, plan);
      } else if (node->op == GGML_OP_CPY && writes_stamped_values(*node)) {
        copy_around_stamps(*node, plan);
      } else if (!fuse(*node, graph, plan)) {
        add_node(*node, plan);
      }
    } catch (const Refusal& refusal) {
      throw NodeRefusal(*node, refusal.what());
    }
  }
}

}  // namespace lastbit::ggml
