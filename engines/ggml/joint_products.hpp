#pragma once

// Products of one input with several weights, such as those for queries, keys and values. If the
// weights lie end to end, they are one matrix, and one call rounds the input and wakes the threads
// for all. Each column has its own sum, so no bit changes.

#include <span>

#include "graph.hpp"

namespace lastbit::ggml {

/// Orders a model's weights so that such ones are allocated end to end.
void place_joint_weights(std::span<ggml_tensor*> weights);
/// Orders a graph's nodes so that such products follow each other. The order must not depend on
/// the batch, since ggml lays out a graph's memory once, by the numbers of its nodes.
void gather_joint_products(std::span<ggml_tensor*> nodes);

Fusion fuse_products;

}  // namespace lastbit::ggml
