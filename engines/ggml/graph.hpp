#pragma once

// A graph as a fusion sees it. It may be only a part of llama.cpp's graph, down to a single node.

#include <ggml.h>

#include <span>
#include <unordered_map>
#include <vector>

#include "plan.hpp"

namespace lastbit::ggml {

/// Whether a node has work to do. Views, empty nodes and unselected branches have none.
bool computes(const ggml_tensor& node);
/// The tensor that owns the memory.
inline const ggml_tensor& root_of(const ggml_tensor& tensor) {
  return *(tensor.view_src != nullptr ? tensor.view_src : &tensor);
}
bool overlap(const ggml_tensor& first, const ggml_tensor& second);

class Graph {
 public:
  explicit Graph(const ggml_cgraph& graph);

  /// Those that compute, in their order.
  std::span<const ggml_tensor* const> nodes() const { return nodes_; }
  /// The one of those that follows `node`, or null.
  const ggml_tensor* after(const ggml_tensor& node) const;
  /// The nodes and views that have `tensor` as a source. Empty if its values may also be read from
  /// outside this part, so that they must be written.
  std::span<const ggml_tensor* const> users(const ggml_tensor& tensor) const;
  /// The user, if there is just one.
  const ggml_tensor* only_user(const ggml_tensor& tensor) const;

  /// Leaves a later node out, since a fusion has done its work.
  void skip(const ggml_tensor& node) { entries_.at(&node).is_skipped = true; }
  bool is_skipped(const ggml_tensor& node) const { return entries_.at(&node).is_skipped; }

 private:
  struct Entry {
    const ggml_tensor* next = nullptr;
    std::vector<const ggml_tensor*> users;
    int uses = -1;  // In the whole graph, or -1 if the program reads it.
    bool is_skipped = false;
  };

  std::vector<const ggml_tensor*> nodes_;
  std::unordered_map<const ggml_tensor*, Entry> entries_;
};

/// Is offered each node before its translation. If it returns true, it has added the calls for that
/// node and for those that it skips. Their bits must be those of the separate translations, since
/// llama.cpp's graphs differ with the batch. ggml has laid the tensors out for separate nodes, so a
/// result may overlap any tensor whose last user comes before it.
using Fusion = bool(const ggml_tensor& node, Graph& graph, Plan& plan);

Fusion fuse;

}  // namespace lastbit::ggml
