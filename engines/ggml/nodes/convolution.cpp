// The short convolution of the recurrent layers.
//
// llama.cpp transposes a layer's tokens to append them to its state (CONCAT), stores the last ones
// as the next state (CPY), and convolves (SSM_CONV), which transposes them back. The library's
// convolution takes tokens and states as they are, so a fusion does without all that.

#include <optional>

#include "lastbit/causal_conv1d.hpp"
#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {
namespace {

bool is_constant(const ggml_tensor& tensor) { return root_of(tensor).op == GGML_OP_NONE; }

/// The nodes from a CONCAT on.
struct Layer {
  const ggml_tensor* store = nullptr;
  const ggml_tensor* convolution = nullptr;
  const ggml_tensor* bias = nullptr;  // The ADD, if there is one.
  const ggml_tensor* silu = nullptr;  // Likewise.
};

bool stores_last_tokens(const ggml_tensor& store, const ggml_tensor& joined, const Graph& graph) {
  if (store.op != GGML_OP_CPY || store.type != GGML_TYPE_F32) return false;
  const ggml_tensor& last = *store.src[0];
  return last.src[0] == &joined && graph.only_user(last) == &store &&
         ggml_are_same_shape(&last, joined.src[0]) && last.nb[0] == joined.nb[0] &&
         last.nb[1] == joined.nb[1] && last.nb[2] == joined.nb[2] &&
         last.view_offs == ggml_row_size(last.type, joined.src[1]->ne[0]) &&
         (ggml_is_contiguous(&store) || ggml_are_same_shape(&store, &last));
}

std::optional<Layer> layer_of(const ggml_tensor& joined, const Graph& graph) {
  const auto users = graph.users(joined);
  if (joined.op != GGML_OP_CONCAT || parameter<int32_t>(joined, 0) != 0 || users.size() != 2) {
    return std::nullopt;
  }
  Layer layer{graph.after(joined), users[1]};
  const ggml_tensor* last = layer.convolution;
  if (last->op != GGML_OP_SSM_CONV || !computes(*last) || !is_constant(*last->src[1]) ||
      last->src[1]->ne[0] != joined.src[0]->ne[0] + 1 ||
      !stores_last_tokens(*layer.store, joined, graph)) {
    return std::nullopt;
  }
  const auto next = [&](ggml_op op) -> const ggml_tensor* {
    const ggml_tensor* const user = graph.only_user(*last);
    const bool follows = user != nullptr && user == graph.after(*last) && user->op == op &&
                         user->src[0] == last && !overlap(*user, joined);
    return follows ? user : nullptr;
  };
  if (const ggml_tensor* const sum = next(GGML_OP_ADD);
      sum != nullptr && is_constant(*sum->src[1]) && ggml_is_vector(sum->src[1]) &&
      sum->src[1]->ne[0] == sum->ne[0]) {
    last = layer.bias = sum;
  }
  if (const ggml_tensor* const activation = next(GGML_OP_UNARY);
      activation != nullptr && ggml_get_unary_op(activation) == GGML_UNARY_OP_SILU) {
    layer.silu = activation;
  }
  return layer;
}

/// The tokens may be gone by SSM_CONV's turn, and its memory may be in use before. So the sums are
/// taken at CONCAT's turn, and wait in that node's memory.
Tensor waiting_sums(const Layer& layer) {
  const ggml_tensor& joined = *layer.convolution->src[0];
  return Tensor::contiguous(joined.data, DType::f32, view(layer.convolution, 3).dims());
}

void convolve(const ggml_tensor& joined, const Layer& layer, Plan& plan) {
  const Tensor given = view(joined.src[0], 3);
  const Tensor state = ggml_is_contiguous(layer.store) ? reshaped(view(layer.store), given.dims())
                                                       : view(layer.store, 3);
  // The library's quickest step advances a state in place.
  copy(plan, given, state);
  plan.call(causal_conv1d, {.x = view(joined.src[1], 3).transpose(1, 2),
                            .weight = view(layer.convolution->src[1], 2).transpose(0, 1),
                            .bias = layer.bias != nullptr ? view(layer.bias->src[1], 1) : Tensor{},
                            .initial_state = state,
                            .y = waiting_sums(layer),
                            .final_state = state});
}

}  // namespace

void convolution(const ggml_tensor& node, Plan& plan) {
  const Tensor inputs = view(node.src[0], 3);
  const int64_t history = node.src[1]->ne[0] - 1;
  plan.call(causal_conv1d, {.x = inputs.slice(2, history, inputs.width()).transpose(1, 2),
                            .weight = view(node.src[1], 2).transpose(0, 1),
                            .initial_state = inputs.slice(2, 0, history),
                            .y = view(&node, 3)});
}

bool fuse_convolution(const ggml_tensor& node, Graph& graph, Plan& plan) {
  if (node.op != GGML_OP_CONCAT && node.op != GGML_OP_SSM_CONV) return false;
  const std::optional<Layer> layer =
      layer_of(node.op == GGML_OP_CONCAT ? node : *node.src[0], graph);
  if (!layer) return false;
  if (node.op == GGML_OP_CONCAT) {
    convolve(node, *layer, plan);
    graph.skip(*layer->store);
    return true;
  }
  const ggml_tensor* result = &node;
  for (const ggml_tensor* const later : {layer->bias, layer->silu}) {
    if (later != nullptr) graph.skip(*(result = later));
  }
  // The convolution's own SiLU rounds otherwise than that node does.
  apply(plan, layer->silu != nullptr ? Function::silu_portable : Function::identity,
        waiting_sums(*layer), view(result, 3));
  return true;
}

}  // namespace lastbit::ggml::nodes
