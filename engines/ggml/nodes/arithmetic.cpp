// Nodes that are one or two IEEE operations, or one function, on each element.

#include "lastbit/arithmetic.hpp"

#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {

using enum BinaryFunction;

void arithmetic(const ggml_tensor& node, Plan& plan) {
  BinaryFunction function = add;
  if (node.op == GGML_OP_SUB) function = subtract;
  if (node.op == GGML_OP_MUL) function = multiply;
  if (node.op == GGML_OP_DIV) function = divide;
  for_each_tiling(
      view(node.src[0]), view(node.src[1]), view(&node),
      [&](const Tensor& a, const Tensor& b, const Tensor& y) { combine(plan, function, a, b, y); });
}

void add_id(const ggml_tensor& node, Plan& plan) {
  const Tensor y = view(&node, 3);
  const Tensor table = view(node.src[1], 2);
  const Tensor biases = plan.temporary(table.dtype, y.dims());
  gather(plan, table.unsqueeze(0, y.shape[0]), view(node.src[2], 2), biases, Unlisted::zeros);
  combine(plan, add, view(node.src[0], 3), biases, y);
}

void scale(const ggml_tensor& node, Plan& plan) {
  const Tensor x = view(node.src[0]);
  const auto factor = parameter<float>(node, 0);
  const auto bias = parameter<float>(node, 1);
  bias == 0 ? combine(plan, multiply, x, factor, view(&node))
            : multiply_add(plan, x, factor, bias, view(&node));
}

void clamp(const ggml_tensor& node, Plan& plan) {
  limit(plan, view(node.src[0]), parameter<float>(node, 0), parameter<float>(node, 1), view(&node));
}

void square(const ggml_tensor& node, Plan& plan) {
  combine(plan, multiply, view(node.src[0]), view(node.src[0]), view(&node));
}

void arange(const ggml_tensor& node, Plan& plan) {
  const Tensor counts =
      constants(plan, node.ne[0], [](int64_t i) { return static_cast<float>(i); });
  multiply_add(plan, counts, parameter<float>(node, 2), parameter<float>(node, 0), view(&node));
}

void math_function(const ggml_tensor& node, Plan& plan) {
  Function function = Function::sqrt_precise;
  if (node.op == GGML_OP_LOG) function = Function::log_precise;
  if (node.op == GGML_OP_SIN) function = Function::sin_precise;
  if (node.op == GGML_OP_COS) function = Function::cos_precise;
  apply(plan, function, view(node.src[0]), view(&node));
}

}  // namespace lastbit::ggml::nodes
