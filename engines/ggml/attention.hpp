#pragma once

// Attention, whether a graph has it as FLASH_ATTN_EXT or spells it out, as with `--flash-attn off`.

#include <optional>
#include <vector>

#include "plan.hpp"

namespace lastbit::ggml {

struct Attention {
  /// The last node.
  const ggml_tensor* result = nullptr;
  const ggml_tensor* q = nullptr;
  const ggml_tensor* k = nullptr;
  const ggml_tensor* v = nullptr;
  /// Whether the keys run along `v`'s rows.
  bool is_v_transposed = false;

  // These may be null.
  const ggml_tensor* mask = nullptr;
  /// Is added to the scores too.
  const ggml_tensor* bias = nullptr;
  const ggml_tensor* sinks = nullptr;
  const ggml_tensor* key_rows = nullptr;

  float scale = 1;
  float max_bias = 0;
  float soft_cap = 0;

  /// The earlier nodes whose results it does not need, each before its own sources.
  std::vector<const ggml_tensor*> parts{};
};

/// Whether a tensor lies in memory that outlasts its graph, and is no weight.
bool is_cache(const ggml_tensor& tensor);
/// Without an allocator's graph, as in a test of one node, every tensor outlasts the graph, and
/// this is false.
bool reads_cache(const Attention& attention);
/// The mask that llama.cpp fills in, of which a sparse attention's own hides more. It may be null.
const ggml_tensor* input_mask(const Attention& attention);

Attention flash_attention(const ggml_tensor& node);
/// If `node` is the product that ends MUL_MAT, SOFT_MAX, MUL_MAT, and `attend` accepts them.
std::optional<Attention> spelled_out_attention(const ggml_tensor& node);

/// Makes the attention's values the place of their cache's stamps, if they can hold them.
void place_stamps(const Attention& attention);
/// With a `store`, it stamps the cache's new tokens.
void attend(const Attention& attention, const ggml_tensor* store, Plan& plan);

}  // namespace lastbit::ggml
