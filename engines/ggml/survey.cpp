#include "survey.hpp"

#include <ggml-impl.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "device.hpp"
#include "graph.hpp"
#include "planner.hpp"
#include "restamping.hpp"
#include "settings.hpp"

namespace lastbit::ggml {
namespace {

// A node's `extra` points to one of these, to its attention's stamping store, or to the positions
// by which it stamps what it stores.
char plain_mark;
char attention_mark;
char unordered_mark;

/// ggml's graphs hold their tensors without const.
ggml_tensor* writable(const ggml_tensor* tensor) { return const_cast<ggml_tensor*>(tensor); }

/// The tensors that pass a test, in the order of their making. A part of a graph shares the table
/// of the whole graph's tensors.
template <class Test>
std::vector<const ggml_tensor*> whole_graph(const ggml_cgraph& part, const Test& passes) {
  const ggml_hash_set& table = part.visited_hash_set;
  std::vector<const ggml_tensor*> found;
  for (size_t slot = 0; slot < table.size; ++slot) {
    if (ggml_bitset_get(table.used, slot) && passes(*table.keys[slot])) {
      found.push_back(table.keys[slot]);
    }
  }
  std::ranges::sort(found);
  return found;
}

/// The caches that the graph's other parts stamp.
std::set<ggml_backend_buffer_t> stamped_caches(const ggml_cgraph& part) {
  const auto stamps = [](const ggml_tensor& node) {
    return (node.op == GGML_OP_FLASH_ATTN_EXT || node.op == GGML_OP_MUL_MAT) &&
           stamping_store(node) != nullptr;
  };
  std::set<ggml_backend_buffer_t> caches;
  for (const ggml_tensor* node : whole_graph(part, stamps)) {
    caches.insert(root_of(*stamping_store(*node)).buffer);
  }
  return caches;
}

std::optional<Attention> find_attention(const ggml_tensor& node) {
  if (node.op == GGML_OP_FLASH_ATTN_EXT) return flash_attention(node);
  return spelled_out_attention(node);
}

bool is_moved_from_cache(const ggml_tensor& tensor) {
  const ggml_tensor& root = root_of(tensor);
  switch (root.op) {
    case GGML_OP_CONCAT:
      return is_moved_from_cache(*root.src[0]) || is_moved_from_cache(*root.src[1]);
    case GGML_OP_CONT:
    case GGML_OP_CPY:
    case GGML_OP_GET_ROWS:
    case GGML_OP_PAD:
    case GGML_OP_REPEAT:
      return is_moved_from_cache(*root.src[0]);
    default:
      return is_cache(root);
  }
}

/// MiniMax-01 spells out a linear attention whose chunks are the batches. A graph does not say
/// which of a product's axes counts tokens, so only the name shows it.
bool is_chunked_by_batch(const ggml_tensor& node) {
  return node.op == GGML_OP_MUL_MAT && std::string_view(node.name).starts_with("qkv_diag");
}

const ggml_tensor* tensor_in_extra(const ggml_tensor& node) {
  const bool is_mark =
      node.extra == &plain_mark || node.extra == &attention_mark || node.extra == &unordered_mark;
  return is_mark ? nullptr : static_cast<const ggml_tensor*>(node.extra);
}

/// Without attention there is no mask, and only the rotation of the keys shows the tokens' order.
void stamp_by_rotation(const ggml_tensor& store, std::span<ggml_tensor*> nodes,
                       ggml_backend_graph_optimize_params& allocator) {
  const auto rotation = std::ranges::find(nodes, GGML_OP_ROPE, &ggml_tensor::op);
  if (rotation == nodes.end()) return;
  ggml_tensor* const positions = (*rotation)->src[1];
  writable(&store)->extra = positions;
  allocator.add_alloc_dep(allocator.user_data, positions, writable(&store));
}

std::string why_elsewhere(const ggml_tensor& node) {
  if (const auto reason = why_declined(node)) return *reason;
  for (const ggml_tensor* source : node.src) {
    ggml_backend_buffer_t buffer = source == nullptr ? nullptr : root_of(*source).buffer;
    if (buffer != nullptr && !can_read(buffer->buft)) {
      return std::string("expected its tensors on lastbit, got one in the buffer ") +
             ggml_backend_buffer_name(buffer) + ", as with --gpu-layers or --no-kv-offload";
    }
  }
  return "expected it on lastbit, got another device, as with --gpu-layers, or when --fit finds "
         "too little memory";
}

}  // namespace

void survey(ggml_cgraph& graph, ggml_backend_graph_optimize_params* allocator) {
  const std::span nodes(graph.nodes, static_cast<size_t>(graph.n_nodes));
  for (ggml_tensor* node : nodes) {
    if (!ggml_op_is_empty(node->op)) node->extra = &plain_mark;
  }
  std::map<const ggml_tensor*, const ggml_tensor*> stores;  // By the tensor that they write.
  auto stamped = allocator != nullptr ? stamped_caches(graph) : std::set<ggml_backend_buffer_t>();
  for (ggml_tensor* node : nodes) {
    if (node->op == GGML_OP_SET_ROWS && is_cache(*node)) stores[&root_of(*node)] = node;
    if (allocator == nullptr && node->op != GGML_OP_FLASH_ATTN_EXT) continue;
    // A softmax along the keys sums them by their cells, unless it proves part of an attention.
    if (node->op == GGML_OP_SOFT_MAX && node->src[1] != nullptr) node->extra = &unordered_mark;
    if (is_chunked_by_batch(*node)) node->extra = &unordered_mark;
    const std::optional<Attention> attention = find_attention(*node);
    if (!attention) continue;

    if (allocator != nullptr && !is_cache(*attention->v) && is_moved_from_cache(*attention->v)) {
      node->extra = &unordered_mark;
      continue;
    }
    node->extra = &attention_mark;
    for (const ggml_tensor* part : attention->parts) {
      if (part->extra == &unordered_mark) writable(part)->extra = &plain_mark;
    }
    std::vector<const ggml_tensor*> inputs;
    if (node->op == GGML_OP_MUL_MAT) {
      inputs = {attention->q, attention->k, attention->mask, attention->bias};
    }
    if (input_mask(*attention) != attention->mask) inputs.push_back(input_mask(*attention));
    const auto store = stores.find(&root_of(*attention->v));
    if (store != stores.end() && stamped.insert(store->first->buffer).second) {
      node->extra = writable(store->second);
      // llama.cpp schedules such a graph at the start, so even the first to run finds the place.
      if (allocator != nullptr) place_stamps(*attention);
      inputs.push_back(store->second->src[1]);
    }
    for (const ggml_tensor* input : inputs) {
      if (input == nullptr || allocator == nullptr) continue;
      allocator->add_alloc_dep(allocator->user_data, writable(input), node);
    }
  }
  for (const auto& [cache, store] : stores) {
    if (allocator != nullptr && !stamped.contains(cache->buffer) && writes_stamped_values(*store)) {
      stamp_by_rotation(*store, nodes, *allocator);
    }
  }
}

std::optional<Attention> surveyed_attention(const ggml_tensor& node) {
  if (node.extra == &plain_mark || node.extra == &unordered_mark) return std::nullopt;
  return find_attention(node);
}

const ggml_tensor* stamping_store(const ggml_tensor& node) {
  return node.op == GGML_OP_SET_ROWS ? nullptr : tensor_in_extra(node);
}

const ggml_tensor* stamping_positions(const ggml_tensor& node) {
  return node.op == GGML_OP_SET_ROWS ? tensor_in_extra(node) : nullptr;
}

bool has_unordered_sums(const ggml_tensor& node) { return node.extra == &unordered_mark; }

void require_nothing_elsewhere(const ggml_cgraph& part) {
  const auto elsewhere = whole_graph(
      part, [](const ggml_tensor& node) { return computes(node) && node.extra == nullptr; });
  for (const ggml_tensor* node : elsewhere) require_fallback(*node, why_elsewhere(*node));
}

void require_no_cache(const ggml_cgraph& piece) {
  for (const ggml_tensor* node : std::span(piece.nodes, static_cast<size_t>(piece.n_nodes))) {
    if (node->op == GGML_OP_FLASH_ATTN_EXT && reads_cache(flash_attention(*node))) {
      require_fallback(*node, "expected the whole graph, got a piece, as with --split-mode tensor");
    }
  }
}

}  // namespace lastbit::ggml
