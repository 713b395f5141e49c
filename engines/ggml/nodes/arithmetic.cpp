// Nodes that are one or two IEEE operations, or one function, on each element.

#include "lastbit/arithmetic.hpp"

#include "lastbit/elementwise.hpp"
#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"
#include "parallel.hpp"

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

/// Adds to each expert's output that expert's bias. An index of -1 stands for no expert.
void add_id(const ggml_tensor& node, Plan& plan) {
  const Tensor x = view(node.src[0], 3);
  const Tensor biases = view(node.src[1], 2);
  const Tensor experts = view(node.src[2], 2);
  const Tensor y = view(&node, 3);
  require(is_float(x.dtype) && is_float(biases.dtype), "floats");
  plan.then([=](const Context& context) {
    check_indices(experts, -1, biases.shape[0]);
    call_in_parallel(context, y.rows(), 2 * y.width(), [&](int64_t row, const Context& alone) {
      const int64_t token = row / experts.width();
      const int64_t place = row % experts.width();
      const int64_t expert = index_at(experts, token, place);
      const Tensor from = x.select(0, token).select(0, place);
      const Tensor to = y.select(0, token).select(0, place);
      return expert < 0 ? elementwise({.x = from, .y = to, .function = Function::identity}, alone)
                        : binary({from, biases.select(0, expert), to, add}, alone);
    });
  });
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
