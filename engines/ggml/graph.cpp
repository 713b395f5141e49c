#include "graph.hpp"

#include <ggml-impl.h>

namespace lastbit::ggml {

bool computes(const ggml_tensor& node) {
  return !ggml_op_is_empty(node.op) && (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0 &&
         !ggml_is_empty(&node);
}

bool overlap(const ggml_tensor& first, const ggml_tensor& second) {
  const auto begins_before_end = [](const ggml_tensor& one, const ggml_tensor& other) {
    return static_cast<char*>(one.data) < static_cast<char*>(other.data) + ggml_nbytes(&other);
  };
  return begins_before_end(first, second) && begins_before_end(second, first);
}

Graph::Graph(const ggml_cgraph& graph) {
  entries_.reserve(static_cast<size_t>(graph.n_nodes));
  Entry* last = nullptr;
  for (int index = 0; index < graph.n_nodes; ++index) {
    const ggml_tensor* const node = graph.nodes[index];
    Entry& entry = entries_[node];
    if (graph.use_counts != nullptr && (node->flags & GGML_TENSOR_FLAG_OUTPUT) == 0) {
      entry.uses = ggml_node_get_use_count(&graph, index);
    }
    for (const ggml_tensor* source : node->src) {
      if (source == nullptr) continue;
      if (source == node) {  // A cast names itself as its destination.
        --entry.uses;
      } else if (const auto found = entries_.find(source); found != entries_.end()) {
        found->second.users.push_back(node);
      }
    }
    if (!computes(*node)) continue;
    nodes_.push_back(node);
    if (last != nullptr) last->next = node;
    last = &entry;
  }
}

const ggml_tensor* Graph::after(const ggml_tensor& node) const { return entries_.at(&node).next; }

std::span<const ggml_tensor* const> Graph::users(const ggml_tensor& tensor) const {
  const auto found = entries_.find(&tensor);
  if (found == entries_.end() || found->second.uses != std::ssize(found->second.users)) return {};
  return found->second.users;
}

const ggml_tensor* Graph::only_user(const ggml_tensor& tensor) const {
  const auto all = users(tensor);
  return all.size() == 1 ? all[0] : nullptr;
}

}  // namespace lastbit::ggml
