#include "ggml_graph.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "generator/fill.hpp"

namespace lastbit::bench {
namespace {

using Nodes = std::vector<ggml_tensor*>;

constexpr size_t kMostNodes = 64;
constexpr float kEpsilon = 1e-6F;
/// Indexed by DType.
constexpr std::array kTypes{GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_I32,
                            GGML_TYPE_I64, GGML_TYPE_I8,  GGML_TYPE_I8};
static_assert(std::ssize(kTypes) == kAllDTypes.size());

/// ggml counts axes from the innermost.
ggml_tensor* to_ggml(ggml_context* c, const Tensor& view) {
  std::array<int64_t, GGML_MAX_DIMS> lengths{};
  std::reverse_copy(view.shape, view.shape + view.rank, lengths.begin());
  ggml_tensor* node =
      ggml_new_tensor(c, kTypes.at(static_cast<size_t>(view.dtype)), view.rank, lengths.data());
  node->data = view.data;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (node->ne[axis] == 1) continue;
    node->nb[axis] = static_cast<size_t>(view.strides[view.rank - 1 - axis] * size_of(view.dtype));
  }
  return node;
}

Tensor from_ggml(const ggml_tensor* node) {
  const auto dtype = static_cast<DType>(std::ranges::find(kTypes, node->type) - kTypes.begin());
  const auto stride = [&](int axis) {
    return static_cast<int64_t>(node->nb[axis]) / size_of(dtype);
  };
  return Tensor::strided(node->data, dtype, {node->ne[3], node->ne[2], node->ne[1], node->ne[0]},
                         {stride(3), stride(2), stride(1), stride(0)});
}

ggml_tensor* rotate(ggml_context* c, ggml_tensor* x, ggml_tensor* positions, bool in_place) {
  const auto rope = in_place ? ggml_rope_ext_inplace : ggml_rope_ext;
  const auto rotary = static_cast<int>(x->ne[0] * 3 / 4);
  return rope(c, x, positions, nullptr, rotary, GGML_ROPE_TYPE_NEOX, 0, cases::kRotaryBase, 1, 0, 1,
              0, 0);
}

ggml_tensor* convolve(ggml_context* c, ggml_tensor* padded, ggml_tensor* weight,
                      ggml_tensor* bias) {
  return ggml_silu_inplace(c, ggml_add_inplace(c, ggml_ssm_conv(c, padded, weight), bias));
}

/// ggml reflects only the innermost axis, so the rows above and below are copies.
Nodes silu_pad_frames(ggml_context* c, const Nodes& in) {
  ggml_tensor* wide = ggml_pad_reflect_1d(c, ggml_silu(c, in[0]), 1, 1);
  const auto row = [&](int64_t index) {
    return ggml_view_4d(c, wide, wide->ne[0], 1, wide->ne[2], wide->ne[3], wide->nb[1], wide->nb[2],
                        wide->nb[3], static_cast<size_t>(index) * wide->nb[1]);
  };
  return {ggml_cpy(c, wide, in[1]), ggml_cpy(c, row(1), in[2]),
          ggml_cpy(c, row(wide->ne[1] - 2), in[3])};
}

ggml_tensor* rms_norm(ggml_context* c, ggml_tensor* x, ggml_tensor* weight) {
  return ggml_mul_inplace(c, ggml_rms_norm(c, x, kEpsilon), weight);
}

/// The scan's result holds its output and then the state. The last input, a gate, is optional.
Nodes selective_scan(ggml_context* c, const Nodes& in) {
  constexpr size_t kGate = 9;
  ggml_tensor* x = in[1];
  ggml_tensor* scan =
      ggml_ssm_scan(c, in[0], x, ggml_add(c, in[2], in[3]), in[4], in[5], in[6], in[7], 1);
  const auto by_token = [&](ggml_tensor* node) {
    return ggml_view_2d(c, node, x->ne[0] * x->ne[1], x->ne[2] * x->ne[3], x->nb[2], 0);
  };
  ggml_tensor* y = ggml_add_inplace(c, ggml_mul(c, by_token(x), in[8]), by_token(scan));
  return {in.size() > kGate ? ggml_swiglu_split(c, by_token(in[kGate]), y) : y, scan};
}

Nodes outputs_of(std::string_view op, ggml_context* c, const Nodes& in) {
  if (op == "swiglu") return {ggml_swiglu(c, in[0])};
  if (op == "geglu") return {ggml_geglu(c, in[0])};
  if (op == "residual" || op == "fma") {
    return {ggml_add_inplace(c, ggml_mul(c, in[0], in[1]), in[2])};
  }
  if (op == "matmul") return {ggml_mul_mat(c, in[0], in[1])};
  if (op == "row_sum") return {ggml_sum_rows(c, in[0])};
  if (op == "cumsum") return {ggml_cumsum(c, in[0])};
  if (op == "softmax") return {ggml_soft_max(c, in[0])};
  if (op == "layer_norm") {
    return {ggml_add_inplace(c, ggml_mul_inplace(c, ggml_norm(c, in[0], kEpsilon), in[1]), in[2])};
  }
  if (op == "rms_norm") return {rms_norm(c, in[0], in[1])};
  if (op == "gated_rms_norm") return {ggml_swiglu_split(c, in[2], rms_norm(c, in[0], in[1]))};
  if (op == "residual_rms_norm") {
    ggml_tensor* summed = ggml_add(c, in[0], in[2]);
    return {rms_norm(c, summed, in[1]), summed};
  }
  if (op == "selective_scan") return selective_scan(c, in);
  if (op == "cast_rope") return {ggml_cast(c, rotate(c, in[0], in[1], false), GGML_TYPE_BF16)};
  if (op == "rms_rope") {
    return {rotate(c, ggml_rms_norm_inplace(c, in[0], kEpsilon), in[2], true),
            rotate(c, ggml_rms_norm_inplace(c, in[1], kEpsilon), in[2], true)};
  }
  if (op == "silu_pad_frames") return silu_pad_frames(c, in);
  if (op == "gdn_gating") {
    ggml_tensor* soft = ggml_softplus_inplace(c, ggml_add(c, in[0], in[3]));
    return {ggml_mul_inplace(c, soft, in[2]), ggml_sigmoid(c, in[1])};
  }
  if (op == "causal_conv1d") return {convolve(c, in[0], in[1], in[2])};
  if (op == "causal_conv1d_update") {
    ggml_tensor* window = ggml_concat(c, in[3], in[0], 0);
    return {convolve(c, window, in[1], in[2]), window};
  }
  if (op == "gated_delta_rule") {
    return {ggml_gated_delta_net(c, ggml_l2_norm(c, in[0], kEpsilon),
                                 ggml_l2_norm(c, in[1], kEpsilon), in[2], in[3], in[4], in[5], 1)};
  }
  throw std::invalid_argument("ggml has no graph for " + std::string(op));
}

ggml_threadpool* new_pool(int threads) {
  ggml_threadpool_params params = ggml_threadpool_params_default(threads);
  return ggml_threadpool_new(&params);
}

}  // namespace

GgmlGraph::GgmlGraph(std::string_view op, const std::vector<Tensor>& inputs, int threads,
                     Arena& arena)
    : context_(ggml_init({.mem_size = kMostNodes * ggml_tensor_overhead() + ggml_graph_overhead(),
                          .mem_buffer = nullptr,
                          .no_alloc = true}),
               ggml_free),
      pool_(new_pool(threads), ggml_threadpool_free),
      graph_(ggml_new_graph(context_.get())) {
  ggml_context* c = context_.get();
  Nodes leaves;
  for (const Tensor& input : inputs) leaves.push_back(to_ggml(c, input));
  const Nodes results = outputs_of(op, c, leaves);
  for (ggml_tensor* node = ggml_get_first_tensor(c); node != nullptr;
       node = ggml_get_next_tensor(c, node)) {
    if (node->data != nullptr) continue;
    node->data = node->view_src == nullptr
                     ? arena.allocate(ggml_nbytes(node))
                     : static_cast<std::byte*>(node->view_src->data) + node->view_offs;
  }
  for (ggml_tensor* result : results) {
    ggml_build_forward_expand(graph_, result);
    outputs_.push_back(from_ggml(result));
  }
  plan_ = ggml_graph_plan(graph_, threads, pool_.get());
  plan_.work_data = reinterpret_cast<uint8_t*>(arena.allocate(plan_.work_size));
}

void GgmlGraph::run() {
  if (ggml_graph_compute(graph_, &plan_) != GGML_STATUS_SUCCESS) {
    throw std::runtime_error("ggml failed to compute a graph");
  }
}

}  // namespace lastbit::bench
