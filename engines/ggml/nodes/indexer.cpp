// DeepSeek's sparse attention, in which an indexer scores the cached keys and only the best count.

#include <cmath>
#include <cstring>

#include "lastbit/matmul.hpp"
#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {
namespace {

struct Picks {
  Tensor picks;
  Tensor scores;  // If given, a pick whose score is -inf does not count.
  Tensor blocks;  // If given, a pick stands for the cells in its row here.
  Tensor extra;   // Cells that are kept anyway.

  /// Calls keep(cell), whose range it leaves to be checked.
  template <class Keep>
  void for_each_cell(int64_t row, const Keep& keep) const {
    for (int64_t i = 0; i < picks.width(); ++i) {
      const int64_t pick = index_at(picks, row, i);
      if (!counts(row, pick)) continue;
      if (!blocks.present()) keep(pick);
      for (int64_t j = 0; blocks.present() && j < blocks.width(); ++j)
        keep(index_at(blocks, pick, j));
    }
    for (int64_t i = 0; extra.present() && i < extra.width(); ++i) keep(index_at(extra, row, i));
  }

  bool counts(int64_t row, int64_t pick) const {
    if (pick < 0 || (blocks.present() && pick >= blocks.rows())) return false;
    if (!scores.present()) return true;
    const auto* const own = reinterpret_cast<const float*>(row_at(scores, row));
    return pick < scores.width() && own[pick * scores.step()] > -INFINITY;
  }
};

}  // namespace

/// mask + the sum over the heads of weight * relu(q . k), a head at a time.
void indexer_scores(const ggml_tensor& node, Plan& plan) {
  using enum BinaryFunction;
  const Tensor queries = view(node.src[0]);
  const Tensor masks = view(node.src[3]);
  const Tensor all_scores = view(&node).select(1, 0);
  const Stored stored = Stored::of(node.src[1]);
  const Stored keys =
      Stored::temporary(plan, GGML_TYPE_F32, {1, 1, all_scores.width(), queries.width()});
  const Tensor products = temporary_like(plan, all_scores.select(0, 0));
  for (int64_t stream = 0; stream < queries.shape[0]; ++stream) {
    const Tensor scores = all_scores.select(0, stream);
    const Tensor weights = view(node.src[2]).select(0, stream).select(0, 0);
    copy(plan, {stored.view.slice(0, stream, stream + 1).transpose(1, 2), stored.type}, keys);
    apply(plan, Function::identity, 0.0F, scores);
    for (int64_t head = 0; head < queries.shape[2]; ++head) {
      plan.call(matmul, {.a = queries.select(0, stream).select(1, head),
                         .b = trailing(keys.view, 2).transpose(0, 1),
                         .y = products,
                         .order = ProductOrder::portable});
      multiply_add(plan, combine(plan, maximum, products, 0.0F, products),
                   weights.slice(1, head, head + 1), scores, scores);
    }
    const Tensor mask = masks.select(0, stream % masks.shape[0]).select(0, 0);
    combine(plan, add, scores, mask.slice(0, 0, scores.shape[0]), scores);
  }
}

/// Keeps the mask at the cells that were picked, and hides all others.
void top_k_mask(const ggml_tensor& node, Plan& plan) {
  const Tensor y = view(&node);
  const Tensor mask = view(node.src[0]);
  const Picks picks{view(node.src[1]), view(node.src[2]), view(node.src[3]), view(node.src[4])};
  require(mask.step() == 1, "a mask without gaps in its rows");
  apply(plan, Function::identity, -INFINITY, y);
  plan.then([=](const Context& /*context*/) {
    const int64_t size = size_of(y.dtype);
    for (int64_t row = 0; row < y.rows(); ++row) {
      const int64_t plane = row / y.shape[2];
      const Tensor own = mask.select(0, plane / y.shape[1] % mask.shape[0])
                             .select(0, plane % y.shape[1] % mask.shape[1]);
      const std::byte* const from = row_at(own, row % y.shape[2] % mask.shape[2]);
      std::byte* const to = row_at(y, row);
      picks.for_each_cell(row, [&](int64_t cell) {
        if (cell < 0 || cell >= y.width()) return;
        std::memcpy(to + cell * size, from + cell * size, static_cast<size_t>(size));
      });
    }
  });
}

}  // namespace lastbit::ggml::nodes
