// Reading and writing the rows that a list of indices names.

#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"
#include "weights.hpp"

namespace lastbit::ggml::nodes {

void get_rows(const ggml_tensor& node, Plan& plan) {
  const ggml_tensor& source = *node.src[0];
  const Tensor indices = view(node.src[1], 3);
  const Stored y = Stored::of(&node);
  if (const std::optional<WeightFormat> format = format_of(source.type);
      format && layout_of(source) != WeightLayout::gguf) {
    const Tensor table = bytes_of(&source);
    for (int64_t i = 0; i < indices.shape[0]; ++i) {
      for (int64_t j = 0; j < indices.shape[1]; ++j) {
        const auto plane = [&](const Tensor& tensor) { return tensor.select(0, i).select(0, j); };
        plan.call(dequantize, {.weight = plane(table),
                               .rows = plane(indices),
                               .y = plane(y.view),
                               .format = *format,
                               .layout = layout_of(source),
                               .terms = source.ne[0]});
      }
    }
    return;
  }
  const bool converts = source.type != node.type;
  const Stored rows = converts ? Stored::temporary(plan, source.type, y.view.dims()) : y;
  gather(plan, Stored::of(&source).view, indices, rows.view);
  if (converts) copy(plan, rows, y);
}

void set_rows(const ggml_tensor& node, Plan& plan) {
  Stored rows = Stored::of(node.src[0]);
  if (rows.type != node.type) {
    const Stored converted = Stored::temporary(plan, node.type, rows.view.dims());
    copy(plan, rows, converted);
    rows = converted;
  }
  // One list may serve several planes, which take turns.
  const Tensor lists = view(node.src[1], 3);
  const Tensor table = Stored::of(&node).view;
  for (int64_t i = 0; i < table.shape[0]; ++i) {
    const Tensor own = lists.select(0, i % lists.shape[0]);
    const Tensor planes = split(table.select(0, i), 0, own.shape[0]);
    scatter(plan, split(rows.view.select(0, i), 0, own.shape[0]), own.unsqueeze(0, planes.shape[0]),
            planes);
  }
}

}  // namespace lastbit::ggml::nodes
