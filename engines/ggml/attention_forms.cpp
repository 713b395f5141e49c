// The forms that attention takes in llama.cpp's graphs.

#include <ggml-backend.h>

#include "attention.hpp"
#include "graph.hpp"

namespace lastbit::ggml {
namespace {

/// Notes the copy, if there is one. It changes no value, except that it rounds a float32 cache.
const ggml_tensor* cache_or_itself(const ggml_tensor* tensor, Attention& attention) {
  const bool is_copy = (tensor->op == GGML_OP_CONT || tensor->op == GGML_OP_CPY) &&
                       tensor->view_src == nullptr && ggml_are_same_shape(tensor, tensor->src[0]);
  if (!is_copy || !is_cache(*tensor->src[0])) return tensor;
  attention.parts.push_back(tensor);
  return tensor->src[0];
}

/// Looks through casts, and through operations that only hide more.
const ggml_tensor* input_behind(const ggml_tensor& mask) {
  if (root_of(mask).op == GGML_OP_NONE) return mask.ne[2] == 1 ? &mask : nullptr;
  const ggml_tensor* const source = mask.op == GGML_OP_ADD ? mask.src[1] : mask.src[0];
  const bool is_derived =
      mask.op == GGML_OP_ADD || mask.op == GGML_OP_TOP_K_MASK || mask.op == GGML_OP_CPY;
  return is_derived && ggml_are_same_shape(source, &mask) ? input_behind(*source) : nullptr;
}

bool is_plain_scale(const ggml_tensor& node) {
  return node.op == GGML_OP_SCALE && parameter<float>(node, 1) == 0;
}

/// Takes SCALE, TANH, SCALE for a soft cap, and returns what precedes them.
const ggml_tensor* take_soft_cap(const ggml_tensor* scores, Attention& attention) {
  if (!is_plain_scale(*scores)) return scores;
  const ggml_tensor* const tanh = scores->src[0];
  if (tanh->op != GGML_OP_UNARY || ggml_get_unary_op(tanh) != GGML_UNARY_OP_TANH ||
      !is_plain_scale(*tanh->src[0])) {
    return scores;
  }
  const auto outer = parameter<float>(*scores, 0);
  const auto inner = parameter<float>(*tanh->src[0], 0);
  attention.soft_cap = attention.scale * outer;
  if (inner != 1 / outer) attention.scale = attention.soft_cap * inner;
  attention.parts.insert(attention.parts.end(), {scores, tanh, tanh->src[0]});
  return tanh->src[0]->src[0];
}

}  // namespace

bool is_cache(const ggml_tensor& tensor) {
  const ggml_tensor& root = root_of(tensor);
  return root.op == GGML_OP_NONE && root.buffer != nullptr &&
         ggml_backend_buffer_get_usage(root.buffer) == GGML_BACKEND_BUFFER_USAGE_ANY;
}

const ggml_tensor* input_mask(const Attention& attention) {
  return attention.mask == nullptr ? nullptr : input_behind(*attention.mask);
}

Attention flash_attention(const ggml_tensor& node) {
  Attention attention{.result = &node,
                      .q = node.src[0],
                      .mask = node.src[3],
                      .sinks = node.src[4],
                      .key_rows = node.src[5],
                      .scale = parameter<float>(node, 0),
                      .max_bias = parameter<float>(node, 1),
                      .soft_cap = parameter<float>(node, 2)};
  attention.k = cache_or_itself(node.src[1], attention);
  attention.v = cache_or_itself(node.src[2], attention);
  return attention;
}

std::optional<Attention> spelled_out_attention(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT || node.src[1]->op != GGML_OP_SOFT_MAX) return std::nullopt;
  const ggml_tensor& softmax = *node.src[1];
  Attention attention{.result = &node,
                      .is_v_transposed = true,
                      .mask = softmax.src[1],
                      .sinks = softmax.src[2],
                      .scale = parameter<float>(softmax, 0),
                      .max_bias = parameter<float>(softmax, 1),
                      .parts = {&softmax}};
  const ggml_tensor* scores = softmax.src[0];
  if (scores->op == GGML_OP_ADD && attention.scale == 1 && attention.max_bias == 0) {
    attention.bias = scores->src[1];
    attention.parts.push_back(scores);
    scores = scores->src[0];
  }
  scores = take_soft_cap(scores, attention);
  if (scores->op != GGML_OP_MUL_MAT) return std::nullopt;
  attention.parts.push_back(scores);
  attention.q = scores->src[1];
  attention.k = cache_or_itself(scores->src[0], attention);
  attention.v = cache_or_itself(node.src[0], attention);
  try {
    Plan check;
    attend(attention, nullptr, check);
    return attention;
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

}  // namespace lastbit::ggml
