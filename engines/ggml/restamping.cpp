#include "restamping.hpp"

#include "buffers.hpp"
#include "graph.hpp"
#include "nodes/copy.hpp"
#include "translate.hpp"

namespace lastbit::ggml {

bool writes_stamped_values(const ggml_tensor& node) {
  const Buffer* const buffer = buffer_of(root_of(node));
  return buffer != nullptr && buffer->stamps && buffer->stamps->are_in(root_of(node));
}

void store_and_stamp(const ggml_tensor& store, const ggml_tensor& positions, Plan& plan) {
  translate(store, plan);
  const Tensor numbers = view(&positions, 1);
  plan.then([&store, numbers, stamps = buffer_of(root_of(store))->stamps](const Context&) {
    if (stamps) stamps->write_positions(store, numbers);
  });
}

void copy_around_stamps(const ggml_tensor& node, Plan& plan) {
  const auto size = static_cast<int64_t>(ggml_row_size(node.type, Stamps::kBits));
  const Tensor stamped = bytes_of(&root_of(node)).slice(-1, 0, size);
  const Tensor kept = plan.temporary(DType::u8, stamped.dims());
  copy(plan, stamped, kept);
  translate(node, plan);
  copy(plan, kept, stamped);
}

}  // namespace lastbit::ggml
