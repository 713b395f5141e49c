// Activation functions. The library has the common ones, and the others are composed of its calls.
// A node may have its source's memory, so only the last call of a formula writes it.

#include <algorithm>
#include <optional>

#include "lastbit/swiglu.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {
namespace {

using enum BinaryFunction;

constexpr float kQuickGeluSlope = 1.702F;

std::optional<Function> function_of(ggml_unary_op op) {
  switch (op) {
    case GGML_UNARY_OP_SIGMOID:
      return Function::sigmoid_portable;
    case GGML_UNARY_OP_SILU:
      return Function::silu_portable;
    case GGML_UNARY_OP_EXP:
      return Function::exp_portable;
    case GGML_UNARY_OP_EXPM1:
      return Function::expm1_precise;
    case GGML_UNARY_OP_TANH:
      return Function::tanh_precise;
    case GGML_UNARY_OP_SOFTPLUS:
      return Function::softplus_precise;
    case GGML_UNARY_OP_GELU:
      return Function::gelu_tanh_precise;
    case GGML_UNARY_OP_GELU_ERF:
      return Function::gelu_precise;
    default:
      return std::nullopt;
  }
}

/// x * sigmoid(slope * x).
Tensor swish(Plan& plan, const Tensor& x, float slope, const Tensor& y) {
  const Tensor gate = combine(plan, multiply, x, slope, temporary_like(plan, x));
  return combine(plan, multiply, x, apply(plan, Function::sigmoid_portable, gate, gate), y);
}

Tensor hard_sigmoid(Plan& plan, const Tensor& x) {
  const Tensor ramp = combine(plan, add, x, 3.0F, temporary_like(plan, x));
  return limit(plan, combine(plan, divide, ramp, 6.0F, ramp), 0, 1, ramp);
}

Tensor positive_part(Plan& plan, const Tensor& x) {
  return combine(plan, maximum, x, 0.0F, temporary_like(plan, x));
}

/// expm1(min(x, highest)).
Tensor capped_expm1(Plan& plan, const Tensor& x, float highest) {
  const Tensor capped = combine(plan, minimum, x, highest, temporary_like(plan, x));
  return apply(plan, Function::expm1_precise, capped, capped);
}

/// With a `direction` of 1 the ceiling, and with -1 the floor.
void round_toward(Plan& plan, const Tensor& x, float direction, const Tensor& y) {
  // From here on every float is whole, so a sum with it is rounded to an integer.
  constexpr float kWhole = 0x1p23F;
  const Tensor error = temporary_like(plan, x);
  const Tensor part = temporary_like(plan, x);
  const Tensor nearest = temporary_like(plan, x);
  apply(plan, Function::identity, 0.0F, error);
  for (const float shift : {kWhole, -kWhole}) {
    limit(plan, x, std::min(shift, 0.0F), std::max(shift, 0.0F), part);
    combine(plan, subtract, combine(plan, add, part, shift, nearest), shift, nearest);
    combine(plan, add, error, combine(plan, subtract, part, nearest, part), error);
  }
  combine(plan, subtract, x, error, nearest);
  combine(plan, greater, combine(plan, multiply, error, direction, error), 0.0F, error);
  multiply_add(plan, error, direction, nearest, y);
}

/// beta x, plus alpha_p x^2 for a positive x, and alpha_n (expm1(min(x, eps)) - x) for any other.
void xielu(const ggml_tensor& node, Plan& plan, const Tensor& x, const Tensor& y) {
  const Tensor above = positive_part(plan, x);
  const Tensor below = combine(plan, minimum, x, 0.0F, temporary_like(plan, x));
  const Tensor sum = capped_expm1(plan, below, parameter<float>(node, 4));
  combine(plan, multiply, combine(plan, subtract, sum, below, sum), parameter<float>(node, 1), sum);
  const Tensor is_below =
      combine(plan, subtract, 1.0F, combine(plan, greater, x, 0.0F, below), below);
  combine(plan, multiply, sum, is_below, sum);
  multiply_add(plan, combine(plan, multiply, above, above, above), parameter<float>(node, 2), sum,
               sum);
  multiply_add(plan, x, parameter<float>(node, 3), sum, y);
}

void compose(const ggml_tensor& node, Plan& plan, const Tensor& x, const Tensor& y) {
  switch (ggml_get_unary_op(&node)) {
    case GGML_UNARY_OP_NEG:
      combine(plan, multiply, x, -1.0F, y);
      break;
    case GGML_UNARY_OP_RELU:
      combine(plan, maximum, x, 0.0F, y);
      break;
    case GGML_UNARY_OP_STEP:
      combine(plan, greater, x, 0.0F, y);
      break;
    case GGML_UNARY_OP_ABS:
      combine(plan, maximum, x, combine(plan, multiply, x, -1.0F, temporary_like(plan, x)), y);
      break;
    case GGML_UNARY_OP_SGN:
      combine(plan, subtract, combine(plan, greater, x, 0.0F, temporary_like(plan, x)),
              combine(plan, greater, 0.0F, x, temporary_like(plan, x)), y);
      break;
    case GGML_UNARY_OP_ELU:
      combine(plan, add, positive_part(plan, x), capped_expm1(plan, x, 0), y);
      break;
    case GGML_UNARY_OP_HARDSIGMOID:
      apply(plan, Function::identity, hard_sigmoid(plan, x), y);
      break;
    case GGML_UNARY_OP_HARDSWISH:
      combine(plan, multiply, x, hard_sigmoid(plan, x), y);
      break;
    case GGML_UNARY_OP_GELU_QUICK:
      swish(plan, x, kQuickGeluSlope, y);
      break;
    case GGML_UNARY_OP_CEIL:
      round_toward(plan, x, 1, y);
      break;
    case GGML_UNARY_OP_FLOOR:
      round_toward(plan, x, -1, y);
      break;
    case GGML_UNARY_OP_XIELU:
      xielu(node, plan, x, y);
      break;
    default:
      refuse("lastbit lacks this function");
  }
}

/// GPT-OSS's: swish(min(gate, limit)) * (clamp(value, -limit, limit) + 1).
void swiglu_oai(const ggml_tensor& node, Plan& plan, const SwigluArgs& args) {
  const auto highest = parameter<float>(node, 3);
  const Tensor gate = combine(plan, minimum, args.gate, highest, temporary_like(plan, args.y));
  const Tensor value = limit(plan, args.value, -highest, highest, temporary_like(plan, args.y));
  swish(plan, gate, parameter<float>(node, 2), gate);
  multiply_add(plan, gate, value, gate, args.y);
}

}  // namespace

void unary(const ggml_tensor& node, Plan& plan) {
  if (const std::optional<Function> function = function_of(ggml_get_unary_op(&node))) {
    apply(plan, *function, view(node.src[0]), view(&node));
  } else {
    compose(node, plan, view(node.src[0]), view(&node));
  }
}

void leaky_relu(const ggml_tensor& node, Plan& plan) {
  const Tensor x = view(node.src[0]);
  multiply_add(plan, combine(plan, minimum, x, 0.0F, temporary_like(plan, x)),
               parameter<float>(node, 0), positive_part(plan, x), view(&node));
}

void glu(const ggml_tensor& node, Plan& plan) {
  SwigluArgs args{.gate = view(node.src[0]),
                  .value = view(node.src[1]),
                  .y = view(&node),
                  .math = Math::portable};
  // In 16 bits ggml rounds only the product. In float32 the option would change nothing but speed.
  args.single_rounding = args.y.dtype != DType::f32;
  if (!args.value.present()) {
    const int64_t width = node.ne[0];
    args.value = args.gate.slice(-1, width, 2 * width);
    args.gate = args.gate.slice(-1, 0, width);
    if (parameter<int32_t>(node, 1) != 0) std::swap(args.gate, args.value);
  }
  switch (ggml_get_glu_op(&node)) {
    case GGML_GLU_OP_SWIGLU:
      break;
    case GGML_GLU_OP_SWIGLU_CLAMP:
      args.limit = parameter<float>(node, 3);
      break;
    case GGML_GLU_OP_GEGLU:
      args.gate_function = GateFunction::gelu_tanh;
      break;
    case GGML_GLU_OP_GEGLU_ERF:
      args.gate_function = GateFunction::gelu;
      break;
    case GGML_GLU_OP_SWIGLU_OAI:
      return swiglu_oai(node, plan, args);
    case GGML_GLU_OP_REGLU:
      combine(plan, multiply, positive_part(plan, args.gate), args.value, args.y);
      return;
    case GGML_GLU_OP_GEGLU_QUICK:
      combine(plan, multiply, swish(plan, args.gate, kQuickGeluSlope, temporary_like(plan, args.y)),
              args.value, args.y);
      return;
    default:
      refuse("lastbit lacks this gate");
  }
  plan.call(swiglu, args);
}

}  // namespace lastbit::ggml::nodes
