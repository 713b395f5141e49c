#pragma once

// The translations of single nodes, by file. Each gives a row the same bits whatever other rows the
// node has, so a token's result does not depend on its batch.

#include "graph.hpp"
#include "translate.hpp"

namespace lastbit::ggml::nodes {

// activations.cpp
Translation unary, leaky_relu, glu;

// arithmetic.cpp
Translation arithmetic, add_id, scale, clamp, square, arange;
/// SQRT, LOG, SIN and COS.
Translation math_function;

// convolution.cpp
Translation convolution;
Fusion fuse_convolution;

// hyper_connections.cpp
Translation mix_streams, merge_streams, spread_streams;

// indexer.cpp
Translation indexer_scores, top_k_mask;

// mixture.cpp
Fusion fuse_mixture;

// moving.cpp
Translation duplicate, concat, repeat, fill, pad;

// ordering.cpp
Translation argsort, top_k, argmax;

// reductions.cpp
Translation rms_norm, layer_norm, l2_norm, softmax, sum_rows, cumsum, max_pool;

// rope.cpp
Translation rope;

// rows.cpp
Translation get_rows, set_rows;

// scans.cpp
Translation scan;
Fusion fuse_scan;

}  // namespace lastbit::ggml::nodes
