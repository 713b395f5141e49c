// Nodes that only rearrange, convert or repeat elements.

#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {
namespace {

/// A dense tensor's memory with the shape of another's elements.
Stored with_shape_of(const ggml_tensor& model, const ggml_tensor* dense) {
  Stored stored = Stored::of(dense);
  require(model.ne[0] % ggml_blck_size(dense->type) == 0, "rows of whole blocks");
  const int64_t width = stored.view.size() / ggml_nrows(&model);
  stored.view = reshaped(stored.view, {model.ne[3], model.ne[2], model.ne[1], width});
  return stored;
}

}  // namespace

/// The elements keep their order, but the two shapes may differ.
void duplicate(const ggml_tensor& node, Plan& plan) {
  const ggml_tensor* const source = node.src[0];
  const Stored from = Stored::of(source);
  const Stored to = Stored::of(&node);
  if (ggml_are_same_shape(source, &node)) return copy(plan, from, to);
  if (to.view.is_contiguous()) return copy(plan, from, with_shape_of(*source, &node));
  if (from.view.is_contiguous()) return copy(plan, with_shape_of(node, source), to);
  require(!ggml_is_quantized(source->type) && !ggml_is_quantized(node.type),
          "one shape, or one dense tensor, in a quantised copy");
  const Tensor dense = plan.temporary(to.view.dtype, from.view.dims());
  copy(plan, from.view, dense);
  copy(plan, reshaped(dense, to.view.dims()), to.view);
}

void concat(const ggml_tensor& node, Plan& plan) {
  const int axis = GGML_MAX_DIMS - 1 - parameter<int32_t>(node, 0);
  const Tensor y = Stored::of(&node).view;
  const Tensor first = Stored::of(node.src[0]).view;
  copy(plan, first, y.slice(axis, 0, first.shape[axis]));
  copy(plan, Stored::of(node.src[1]).view, y.slice(axis, first.shape[axis], y.shape[axis]));
}

void repeat(const ggml_tensor& node, Plan& plan) {
  copy_tiled(plan, view(node.src[0]), view(&node));
}

void fill(const ggml_tensor& node, Plan& plan) {
  apply(plan, Function::identity, parameter<float>(node, 0), view(&node));
}

void pad(const ggml_tensor& node, Plan& plan) {
  require(parameter<int32_t>(node, 2 * GGML_MAX_DIMS) == 0, "padding with zeros");
  Tensor inside = view(&node);
  Tensor x = view(node.src[0]);
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    const int64_t before = parameter<int32_t>(node, 2 * (GGML_MAX_DIMS - 1 - axis));
    const int64_t end = before + x.shape[axis];
    require(before >= 0 && end <= inside.shape[axis], "padding that is not negative");
    for (const Tensor& margin :
         {inside.slice(axis, 0, before), inside.slice(axis, end, inside.shape[axis])}) {
      if (margin.size() > 0) apply(plan, Function::identity, 0.0F, margin);
    }
    inside = inside.slice(axis, before, end);
  }
  copy(plan, x, inside);
}

}  // namespace lastbit::ggml::nodes
