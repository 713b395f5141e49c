#include "attention.hpp"

#include <ggml-backend.h>

#include <memory>
#include <string>

#include "buffers.hpp"
#include "graph.hpp"
#include "key_order.hpp"
#include "lastbit/operations.hpp"
#include "nodes/formulas.hpp"
#include "settings.hpp"

namespace lastbit::ggml {
namespace {

/// Keys or values as [B, G, S, channels], for each of `batch` sequences.
Tensor keys_or_values(const ggml_tensor& tensor, bool is_transposed, int64_t batch) {
  ggml_tensor rows = tensor;
  if (is_transposed) {
    std::swap(rows.ne[0], rows.ne[1]);
    std::swap(rows.nb[0], rows.nb[1]);
  }
  const Tensor all = tensor.type == GGML_TYPE_Q8_0 ? bytes_of(&rows) : view(&rows);
  return all.shape[0] == 1 ? all.select(0, 0).unsqueeze(0, batch) : all;
}

/// A mask may have more rows than there are queries.
Tensor mask_of(const ggml_tensor* mask, const Attention& attention) {
  return mask == nullptr ? Tensor{} : view(mask).slice(2, 0, attention.q->ne[1]);
}

AttentionArgs arguments_of(const Attention& attention, Plan& plan) {
  AttentionArgs args{.q = view(attention.q),
                     .key_rows = view(attention.key_rows, 2),
                     .mask = mask_of(attention.mask, attention),
                     .sinks = view(attention.sinks, 1),
                     .y = view(attention.result),
                     .scale = attention.scale,
                     .order = AttentionOrder::portable};
  args.k = keys_or_values(*attention.k, false, args.q.shape[0]);
  args.v = keys_or_values(*attention.v, attention.is_v_transposed, args.q.shape[0]);
  if (attention.result->op == GGML_OP_FLASH_ATTN_EXT) args.y = args.y.transpose(1, 2);
  if (attention.soft_cap != 0) args.soft_cap = attention.soft_cap;
  if (attention.max_bias > 0 && args.mask.present()) {
    args.slopes = alibi_slopes(args.q.shape[1], attention.max_bias, plan);
  }
  if (attention.bias != nullptr) {
    const Tensor bias = view(attention.bias);
    args.mask = args.mask.present() ? combine(plan, BinaryFunction::add, bias, args.mask,
                                              temporary_like(plan, bias))
                                    : bias;
  }
  return args;
}

/// Null if that cannot be known. The layers of a cache have their tokens in the same cells, so all
/// that have the same mask share one order.
std::shared_ptr<KeyOrder> order_of(const Attention& attention, const Tensor& v,
                                   const ggml_tensor* store, Plan& plan) {
  const ggml_tensor& cache = root_of(*attention.v);
  Buffer* const buffer = buffer_of(cache);
  const ggml_tensor* const mask = input_mask(attention);
  if (buffer == nullptr || mask == nullptr || !Stamps::fit(v)) {
    require_fallback(
        *attention.result,
        "expected llama.cpp's own mask, and a cache on lastbit with 32 values a token");
    return nullptr;
  }
  auto& order =
      plan.shared<std::shared_ptr<KeyOrder>>("key order", mask, attention.key_rows, buffer);
  if (order != nullptr) return order;
  order = std::make_shared<KeyOrder>(mask_of(mask, attention), view(attention.key_rows, 2));
  const Stamps own(cache, v);
  plan.then([order, buffer, own, store, node = attention.result](const Context& context) {
    std::vector<int32_t> new_cells;
    if (store != nullptr) {
      buffer->stamps = own;
      new_cells = own.cells_of(*store);
    }
    if (!buffer->stamps || !order->find(buffer->stamps->for_streams_of(own), new_cells, context)) {
      require_fallback(*node,
                       "the order of the cached tokens is unknown, as in a state that was saved "
                       "without lastbit");
      order->keep_cell_order();
    }
  });
  return order;
}

}  // namespace

bool reads_cache(const Attention& attention) {
  ggml_backend_buffer_t buffer = attention.result->buffer;
  return is_cache(*attention.v) && buffer != nullptr &&
         ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE;
}

void place_stamps(const Attention& attention) {
  const ggml_tensor& cache = root_of(*attention.v);
  Buffer* const buffer = buffer_of(cache);
  if (buffer == nullptr) return;
  const Tensor values = keys_or_values(*attention.v, attention.is_v_transposed, 1);
  if (Stamps::fit(values)) buffer->stamps.emplace(cache, values);
}

void attend(const Attention& attention, const ggml_tensor* store, Plan& plan) {
  const AttentionArgs args = arguments_of(attention, plan);
  const std::shared_ptr<KeyOrder> order = plan.only_checks() || !reads_cache(attention)
                                              ? nullptr
                                              : order_of(attention, args.v, store, plan);
  if (order == nullptr) return plan.call(lastbit::attention, args);
  if (input_mask(attention) != attention.mask) {
    plan.then([order, node = attention.result](const Context& /*context*/) {
      if (order->is_cell_order()) return;
      require_fallback(*node,
                       "expected the cached tokens in order, since an indexer chooses "
                       "among equal keys by their cells");
    });
  }
  plan.then([order, args](const Context& context) {
    require(lastbit::attention(order->applied_to(args), context));
  });
}

}  // namespace lastbit::ggml
