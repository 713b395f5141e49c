#include "products.hpp"

#include <algorithm>
#include <vector>

#include "decoded.hpp"
#include "nodes/copy.hpp"
#include "weights.hpp"

namespace lastbit::ggml {
namespace {

/// The node's weight as rows of bytes. Only floats can have gaps in a row, and are then copied.
Tensor weight_of(const ggml_tensor& node, Plan& plan) {
  const ggml_tensor* const weight = node.src[0];
  if (ggml_is_contiguous_rows(weight)) return bytes_of(weight);
  const Tensor strided = view(weight);
  const Tensor dense = plan.temporary(strided.dtype, strided.dims());
  copy(plan, strided, dense);
  Dims shape = dense.dims();
  shape.values[3] *= size_of(dense.dtype);
  return Tensor::contiguous(dense.data, DType::u8, shape);
}

/// The node's activations. Beside bf16 weights they are rounded to bf16, as ggml's are, which some
/// processors multiply twice as fast.
Tensor input_of(const ggml_tensor& node, Plan& plan) {
  const Tensor x = view(node.src[1]);
  if (node.src[0]->type != GGML_TYPE_BF16 || x.dtype == DType::bf16) return x;
  const Tensor rounded = plan.temporary(DType::bf16, x.dims());
  copy(plan, x, rounded);
  return rounded;
}

/// For each of `heads`, the one of `matrices` that it is multiplied by.
Tensor matrix_numbers(int64_t heads, int64_t matrices, Plan& plan) {
  Tensor& numbers = plan.shared("matrix numbers", heads, matrices);
  if (numbers.present()) return numbers;
  numbers = plan.lasting(DType::i32, {heads});
  for (int64_t head = 0; head < heads && numbers.data != nullptr; ++head) {
    static_cast<int32_t*>(numbers.data)[head] = static_cast<int32_t>(head / (heads / matrices));
  }
  return numbers;
}

/// ggml's expert -1 gives a row of zeros.
void run_experts(ExpertMatmulArgs args, ggml_type type, const Context& context) {
  const int64_t tokens = args.experts.shape[0];
  const int64_t choices = args.experts.shape[1];
  std::vector<int32_t> experts;
  std::vector<int64_t> skipped;
  for (int64_t row = 0; row < tokens * choices; ++row) {
    experts.push_back(static_cast<int32_t>(index_at(args.experts, row / choices, row % choices)));
    if (experts.back() != -1) continue;
    experts.back() = 0;
    skipped.push_back(row);
  }
  args.experts = Tensor::contiguous(experts.data(), DType::i32, {tokens, choices});
  if (format_of(type)) {
    require(expert_matmul(args, context));
  } else {
    decoded_expert_matmul(args, type, context);
  }
  for (const int64_t row : skipped) {
    std::fill_n(static_cast<float*>(args.y.data) + row * args.y.width(), args.y.width(), 0.0F);
  }
}

ExpertMatmulArgs expert_args(const ggml_tensor& weight) {
  return {.format = format_of(weight.type).value_or(WeightFormat::f32),
          .layout = layout_of(weight)};
}

}  // namespace

bool is_one_call(const ggml_tensor& node) {
  const ggml_tensor* const weight = node.src[0];
  return ggml_is_matrix(weight) && format_of(weight->type);
}

QuantizedMatmulArgs product_args(const ggml_tensor& node, Plan& plan) {
  const ggml_tensor& weight = *node.src[0];
  return {.x = input_of(node, plan),
          .weight = trailing(weight_of(node, plan), 2),
          .y = view(&node),
          .format = format_of(weight.type).value_or(WeightFormat::f32),
          .layout = layout_of(weight)};
}

void multiply(const ggml_tensor& node, Plan& plan) {
  if (is_one_call(node)) return plan.call(quantized_matmul, product_args(node, plan));
  // Each matrix of a batch is an expert, which its own heads choose.
  const ggml_type type = node.src[0]->type;
  if (!format_of(type)) require_decodable(node);
  const Tensor weight = weight_of(node, plan);
  const Tensor x = input_of(node, plan);
  const Tensor y = view(&node);
  ExpertMatmulArgs args = expert_args(*node.src[0]);
  args.experts = matrix_numbers(y.shape[1], weight.shape[1], plan).unsqueeze(0, y.shape[2]);
  for (int64_t batch = 0; batch < y.shape[0]; ++batch) {
    args.x = x.select(0, batch).transpose(0, 1);
    args.weight = weight.select(0, batch / (y.shape[0] / weight.shape[0]));
    args.y = y.select(0, batch).transpose(0, 1);
    if (format_of(type)) {
      plan.call(expert_matmul, args);
    } else {
      plan.then([=](const Context& context) { decoded_expert_matmul(args, type, context); });
    }
  }
}

void multiply_by_experts(const ggml_tensor& node, Plan& plan) {
  const ggml_type type = node.src[0]->type;
  ExpertMatmulArgs args = expert_args(*node.src[0]);
  args.x = trailing(input_of(node, plan), 3);
  args.weight = trailing(weight_of(node, plan), 3);
  args.experts = view(node.src[2], 2);
  args.y = view(&node, 3);
  require(args.x.shape[1] == 1 || args.x.shape[1] == args.y.shape[1],
          "one row for each token, or one for each of its experts");
  if (!format_of(type)) {
    require_decodable(node);
  } else if (plan.only_checks()) {
    plan.call(expert_matmul, args);
  }
  plan.then([=](const Context& context) { run_experts(args, type, context); });
}

}  // namespace lastbit::ggml
