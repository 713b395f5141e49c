#include "joint_products.hpp"

#include <ggml-backend.h>
#include <ggml-impl.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "nodes/copy.hpp"
#include "products.hpp"
#include "translate.hpp"
#include "weights.hpp"

namespace lastbit::ggml {
namespace {

/// With more rows, copying the results apart costs what the joint call saves.
constexpr int64_t kMostCopiedRows = 16;

/// In nodes. Such products are in one layer.
constexpr int64_t kFarthest = 32;

/// The ends of the names of a weight and of the one that follows it.
constexpr std::pair<std::string_view, std::string_view> kSuccessors[] = {
    {"attn_q.weight", "attn_k.weight"},
    {"attn_k.weight", "attn_v.weight"},
    {"ffn_gate.weight", "ffn_up.weight"},
    {"ffn_gate_shexp.weight", "ffn_up_shexp.weight"},
};

bool is_joinable(const ggml_tensor& node) {
  return node.op == GGML_OP_MUL_MAT && node.src[0]->op == GGML_OP_NONE && is_one_call(node) &&
         node.src[0]->buffer != nullptr &&
         ggml_backend_buffer_get_usage(node.src[0]->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

bool continues(const ggml_tensor& first, const ggml_tensor& second) {
  if (!is_joinable(second) || first.src[1] != second.src[1]) return false;
  const ggml_tensor& weight = *first.src[0];
  const ggml_tensor& next = *second.src[0];
  return static_cast<char*>(weight.data) + ggml_nbytes(&weight) == next.data &&
         weight.type == next.type && layout_of(weight) == layout_of(next) &&
         weight.ne[1] % kPanelRows == 0 && ggml_is_contiguous(&weight) && ggml_is_contiguous(&next);
}

/// `node`, and the nodes after it that the same call can compute.
std::vector<const ggml_tensor*> joint_run(const ggml_tensor& node, const Graph& graph) {
  std::vector<const ggml_tensor*> run{&node};
  for (const ggml_tensor* next = graph.after(node);
       next != nullptr && !graph.is_skipped(*next) && continues(*run.back(), *next);
       next = graph.after(*next)) {
    run.push_back(next);
  }
  return run;
}

/// The gated activation that follows two products, if nothing else needs them.
const ggml_tensor* gate_of(std::span<const ggml_tensor* const> run, const Graph& graph) {
  const ggml_tensor* const gate = graph.after(*run.back());
  const bool is_gate = run.size() == 2 && gate != nullptr && gate->op == GGML_OP_GLU &&
                       graph.only_user(*run[0]) == gate && graph.only_user(*run[1]) == gate;
  return is_gate ? gate : nullptr;
}

/// `node` as if its values lay in `values`.
ggml_tensor moved_to(const ggml_tensor& node, const Tensor& values) {
  ggml_tensor moved = node;
  moved.data = values.data;
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    moved.nb[axis] = static_cast<size_t>(values.strides[3 - axis]) * sizeof(float);
  }
  return moved;
}

}  // namespace

void place_joint_weights(std::span<ggml_tensor*> weights) {
  for (size_t index = 0; index < weights.size(); ++index) {
    const std::string_view name = weights[index]->name;
    for (const auto& [end, next_end] : kSuccessors) {
      if (!name.ends_with(end)) continue;
      const std::string next =
          std::string(name.substr(0, name.size() - end.size())).append(next_end);
      const auto rest = weights.subspan(index + 1);
      const auto found =
          std::ranges::find_if(rest, [&](auto* weight) { return weight->name == next; });
      if (found != rest.end()) std::rotate(rest.begin(), found, found + 1);
    }
  }
}

void gather_joint_products(std::span<ggml_tensor*> nodes) {
  for (auto last = nodes.begin(); last != nodes.end(); ++last) {
    if (!is_joinable(**last)) continue;
    const auto first = last;
    const ggml_tensor* const input = (*first)->src[1];
    // A product may move ahead, but not past a node that writes to its input.
    for (auto next = first + 1; next != nodes.end() && next - first < kFarthest; ++next) {
      if (!ggml_op_is_empty((*next)->op) && (*next)->view_src == &root_of(*input)) break;
      if (is_joinable(**next) && (*next)->src[1] == input) std::rotate(++last, next, next + 1);
    }
    std::ranges::stable_sort(first, last + 1, {}, [](auto* node) { return node->src[0]->data; });
  }
}

bool fuse_products(const ggml_tensor& node, Graph& graph, Plan& plan) {
  if (!is_joinable(node)) return false;
  const std::vector<const ggml_tensor*> run = joint_run(node, graph);
  if (run.size() < 2) return false;
  const ggml_tensor* const gate = gate_of(run, graph);
  if (gate == nullptr && ggml_nrows(&node) > kMostCopiedRows) return false;

  int64_t columns = 0;
  for (const ggml_tensor* product : run) columns += product->ne[0];
  QuantizedMatmulArgs args = product_args(*run[0], plan);
  args.weight.shape[0] = columns;
  args.y = plan.temporary(DType::f32, {node.ne[3], node.ne[2], node.ne[1], columns});
  plan.call(quantized_matmul, args);

  std::vector<std::pair<Tensor, Tensor>> copies;
  int64_t begin = 0;
  for (const ggml_tensor* product : run) {
    copies.emplace_back(args.y.slice(3, begin, begin + product->ne[0]), view(product));
    begin += product->ne[0];
    graph.skip(*product);
  }
  if (gate == nullptr) {
    plan.then([copies](const Context& context) {
      for (const auto& [from, to] : copies) move(context, from, to);
    });
    return true;
  }
  ggml_tensor halves[] = {moved_to(*run[0], copies[0].first), moved_to(*run[1], copies[1].first)};
  ggml_tensor gated = *gate;
  for (int side = 0; side < 2; ++side) gated.src[side] = &halves[gate->src[side] == run[0] ? 0 : 1];
  translate(gated, plan);
  graph.skip(*gate);
  return true;
}

}  // namespace lastbit::ggml
