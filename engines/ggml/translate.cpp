#include "translate.hpp"

namespace lastbit::ggml {
namespace {

Translation* translation_of(const ggml_tensor& node) {
  switch (node.op) {
    default:
      return nullptr;
  }
}

}  // namespace

void translate(const ggml_tensor& node, Plan& plan) {
  Translation* const translation = translation_of(node);
  if (translation == nullptr) refuse("lastbit lacks this operation");
  translation(node, plan);
}

}  // namespace lastbit::ggml
