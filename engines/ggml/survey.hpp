#pragma once

// What only a whole graph shows. A program that watches tensors has a graph computed in parts, so
// the survey comes first, and leaves its findings in each node's `extra`.

#include <ggml-backend-impl.h>

#include <optional>

#include "attention.hpp"

namespace lastbit::ggml {

/// Marks the nodes as lastbit's, and finds the attention among them. Attention that is spelled out
/// in products needs `allocator`, to keep its inputs until its last node. It refuses nothing, since
/// llama.cpp also schedules graphs just to see what a device supports.
void survey(ggml_cgraph& graph, ggml_backend_graph_optimize_params* allocator);

/// The attention whose result `node` is.
std::optional<Attention> surveyed_attention(const ggml_tensor& node);
/// For a cache's first attention in the graph: the SET_ROWS that stores its new values.
const ggml_tensor* stamping_store(const ggml_tensor& node);
/// For a SET_ROWS of stamped values that no attention follows: its tokens' positions. Or null.
const ggml_tensor* stamping_positions(const ggml_tensor& node);
/// Whether `node` sums over tokens in a way that lastbit cannot put in order.
bool has_unordered_sums(const ggml_tensor& node);

/// Requires a fallback for each node that the scheduler gave to another backend. It looks at the
/// whole graph that `part` belongs to.
void require_nothing_elsewhere(const ggml_cgraph& part);
/// Requires a fallback for attention over a cache in a graph that the scheduler did not show whole.
/// Each piece would stamp a layer of its own, and give other bits.
void require_no_cache(const ggml_cgraph& piece);

}  // namespace lastbit::ggml
