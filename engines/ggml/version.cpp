#include "version.hpp"

#include <ggml-backend-impl.h>
#include <ggml-cpp.h>
#include <ggml-impl.h>
#include <strings.h>

#include <string>

#include "built_for.hpp"
#include "tensors.hpp"

namespace lastbit::ggml {
namespace {

void require_same(bool is_same, const std::string& expected, const std::string& got) {
  if (is_same) return;
  refuse("it was built for another ggml: expected " + expected + ", got " + got +
         ". Build it again, with -DLASTBIT_LLAMA_SOURCE set to this llama.cpp's checkout");
}

void require_layout(bool is_same, const std::string& name) {
  require_same(is_same, "its own layout of struct " + name, "another");
}

/// Stops at the first difference, which comes before the end of a shorter table of ggml's.
template <class Names, class Enum>
void require_names(const std::string& kind, const Names& names, const char* (*name_of)(Enum)) {
  for (const auto& [value, expected] : names) {
    const char* const name = name_of(value);
    require_same(name != nullptr && strcasecmp(name, expected) == 0,
                 kind + " " + std::to_string(value) + " to be " + expected,
                 name != nullptr ? name : "none");
  }
}

/// Has ggml build a graph, and looks for what it wrote.
void require_graph_layout() {
  constexpr size_t kObjectHeader = 32;  // struct ggml_object, which is private.
  require_layout(ggml_tensor_overhead() == kObjectHeader + sizeof(ggml_tensor), "ggml_tensor");
  const ggml_context_ptr context(
      ggml_init({ggml_graph_overhead() + 4 * ggml_tensor_overhead(), nullptr, true}));
  ggml_tensor* const leaf = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, 3, 5);
  ggml_tensor* const node = ggml_set_name(ggml_scale_inplace(context.get(), leaf, 7), "node");
  ggml_cgraph* const graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, node);
  require_layout(node->ne[1] == 5 && node->nb[1] == 12 && node->op == GGML_OP_SCALE &&
                     parameter<float>(*node, 0) == 7 && node->flags == GGML_TENSOR_FLAG_COMPUTE &&
                     node->src[0] == leaf && node->view_src == leaf &&
                     ggml_get_name(node) == node->name,
                 "ggml_tensor");
  // The list of nodes follows the struct, and so shows its size.
  require_layout(graph->n_nodes == 1 && graph->nodes == ggml_graph_nodes(graph) &&
                     static_cast<void*>(graph->nodes) == graph + 1,
                 "ggml_cgraph");
}

/// Whether ggml finds the member that follows a struct's table of functions. The struct has room
/// behind it, in case ggml's is longer.
template <class Struct, class Member>
bool is_found(Member* Struct::*member, Member* (*get)(Struct*)) {
  Struct room[2] = {};
  Member target{};
  room[0].*member = &target;
  return get(room) == &target;
}

void require_backend_layout() {
  require_layout(is_found(&ggml_backend_buffer_type::device, ggml_backend_buft_get_device),
                 "ggml_backend_buffer_type");
  require_layout(is_found(&ggml_backend_buffer::buft, ggml_backend_buffer_get_type),
                 "ggml_backend_buffer");
  require_layout(is_found(&ggml_backend::device, ggml_backend_get_device), "ggml_backend");
  require_layout(is_found(&ggml_backend_device::reg, ggml_backend_dev_backend_reg),
                 "ggml_backend_device");
}

}  // namespace

void require_same_ggml() {
  const std::string version = ggml_version();
  require_same(version == built_for::kVersion, std::string("version ") + built_for::kVersion,
               version);
  require_names("operation", built_for::kOps, ggml_op_name);
  require_names("unary operation", built_for::kUnaryOps, ggml_unary_op_name);
  require_names("gated operation", built_for::kGluOps, ggml_glu_op_name);
  require_names("type", built_for::kTypes, ggml_type_name);
  require_graph_layout();
  require_backend_layout();
}

}  // namespace lastbit::ggml
