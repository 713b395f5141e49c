#include "plan.hpp"

#include <utility>

namespace lastbit::ggml {
namespace {

Tensor allocate(Arena* arena, DType dtype, const Dims& shape) {
  Tensor tensor = Tensor::contiguous(nullptr, dtype, shape);
  if (arena != nullptr)
    tensor.data = arena->take(static_cast<size_t>(tensor.size() * size_of(dtype)));
  return tensor;
}

}  // namespace

Plan::Plan(Arena& temporaries, Arena& lasting) : temporaries_(&temporaries), lasting_(&lasting) {
  temporaries.rewind();
  lasting.rewind();
}

void Plan::then(Work work) {
  if (!only_checks()) steps_.push_back({node_, std::move(work)});
}

Tensor Plan::temporary(DType dtype, const Dims& shape) {
  return allocate(temporaries_, dtype, shape);
}

Tensor Plan::lasting(DType dtype, const Dims& shape) { return allocate(lasting_, dtype, shape); }

void Plan::begin(const ggml_tensor& node) {
  node_ = &node;
  if (!only_checks()) temporaries_->rewind();
}

bool Plan::run(const Context& context, ggml_abort_callback is_aborted, void* state) const {
  for (const Step& step : steps_) {
    if (is_aborted != nullptr && is_aborted(state)) return false;
    try {
      step.work(context);
    } catch (const Refusal& refusal) {
      throw NodeRefusal(*step.node, refusal.what());
    }
  }
  return true;
}

}  // namespace lastbit::ggml
