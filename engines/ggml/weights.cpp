#include "weights.hpp"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <algorithm>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "buffers.hpp"
#include "graph.hpp"
#include "settings.hpp"

namespace lastbit::ggml {
namespace {

std::shared_mutex layout_mutex;
std::mutex turnstile;  // Keeps a stream of readers from starving a writer.
uint64_t layout_generation = 0;

void rearrange(const Tensor& from, const Tensor& to, WeightFormat format, WeightLayout layout,
               const Context& context = settings().context) {
  const bool unpack = layout == WeightLayout::gguf;
  require(
      pack_weights({.weight = from, .packed = to, .format = format, .unpack = unpack}, context));
}

/// llama.cpp itself reads weights in host memory, but not the embedding.
bool may_be_packed(const ggml_tensor& tensor) {
  return buffer_of(tensor) != nullptr &&
         (!ggml_backend_buffer_is_host(tensor.buffer) || is_token_embedding(tensor)) &&
         ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
         tensor.ne[1] >= kPanelRows && format_of(tensor.type) && ggml_is_contiguous(&tensor);
}

/// The layout that each weight needs, or gains from. A table of rows is content with either.
std::unordered_map<const ggml_tensor*, WeightLayout> wanted_layouts(const ggml_cgraph& graph) {
  std::unordered_map<const ggml_tensor*, WeightLayout> wanted;
  for (const ggml_tensor* node : std::span(graph.nodes, static_cast<size_t>(graph.n_nodes))) {
    for (int index = 0; index < GGML_MAX_SRC; ++index) {
      const ggml_tensor* const source = node->src[index];
      if (source == nullptr || !may_be_packed(root_of(*source))) continue;
      const bool is_first_and_whole = index == 0 && source->view_src == nullptr;
      if (is_first_and_whole && (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID)) {
        wanted.emplace(source, WeightLayout::packed_1);
      } else if (!is_first_and_whole || node->op != GGML_OP_GET_ROWS) {
        wanted[&root_of(*source)] = WeightLayout::gguf;
      }
    }
  }
  return wanted;
}

}  // namespace

std::optional<WeightFormat> format_of(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F32:
      return WeightFormat::f32;
    case GGML_TYPE_F16:
      return WeightFormat::f16;
    case GGML_TYPE_BF16:
      return WeightFormat::bf16;
    case GGML_TYPE_Q4_0:
      return WeightFormat::q4_0;
    case GGML_TYPE_Q4_1:
      return WeightFormat::q4_1;
    case GGML_TYPE_Q5_0:
      return WeightFormat::q5_0;
    case GGML_TYPE_Q5_1:
      return WeightFormat::q5_1;
    case GGML_TYPE_Q8_0:
      return WeightFormat::q8_0;
    case GGML_TYPE_Q2_K:
      return WeightFormat::q2_k;
    case GGML_TYPE_Q3_K:
      return WeightFormat::q3_k;
    case GGML_TYPE_Q4_K:
      return WeightFormat::q4_k;
    case GGML_TYPE_Q5_K:
      return WeightFormat::q5_k;
    case GGML_TYPE_Q6_K:
      return WeightFormat::q6_k;
    case GGML_TYPE_IQ4_NL:
      return WeightFormat::iq4_nl;
    case GGML_TYPE_IQ4_XS:
      return WeightFormat::iq4_xs;
    case GGML_TYPE_MXFP4:
      return WeightFormat::mxfp4;
    default:
      return std::nullopt;
  }
}

WeightLayout layout_of(const ggml_tensor& tensor) {
  const Buffer* const buffer = buffer_of(tensor);
  return buffer == nullptr ? WeightLayout::gguf
                           : buffer->layouts.find(tensor).value_or(WeightLayout::gguf);
}

bool is_token_embedding(const ggml_tensor& tensor) {
  return std::string_view(tensor.name) == "token_embd.weight";
}

void arrange_weights(const ggml_cgraph& graph, const Context& context) {
  const auto wanted = wanted_layouts(graph);
  const auto is_due = [](const auto& wish) {
    const auto layout = buffer_of(*wish.first)->layouts.find(*wish.first);
    return !layout || (layout != wish.second && wish.second == WeightLayout::gguf);
  };
  if (const LayoutLock lock; std::ranges::none_of(wanted, is_due)) return;
  const std::lock_guard first(turnstile);
  const std::lock_guard second(layout_mutex);
  ++layout_generation;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): any order will do.
  for (const auto& wish : wanted) {
    if (is_due(wish)) buffer_of(*wish.first)->layouts.change(*wish.first, wish.second, context);
  }
}

LayoutLock::LayoutLock() {
  const std::lock_guard passing(turnstile);
  lock_ = std::shared_lock(layout_mutex);
  generation_ = layout_generation;
}

std::optional<WeightLayout> Layouts::find(const ggml_tensor& tensor) const {
  const auto found = weights_.find(tensor.data);
  return found == weights_.end() ? std::nullopt : std::optional(found->second.layout);
}

void Layouts::change(const ggml_tensor& tensor, WeightLayout layout, const Context& context) {
  const Tensor bytes = bytes_of(&tensor);
  const Weight weight{reshaped(bytes, {tensor.ne[3] * tensor.ne[2], tensor.ne[1], bytes.width()}),
                      format_of(tensor.type).value_or(WeightFormat::f32), layout};
  if (layout != find(tensor).value_or(WeightLayout::gguf)) {
    rearrange(weight.matrices, weight.matrices, weight.format, layout, context);
    tensor.buffer->buft = device_buffer_type();  // Host memory promises ggml's layout.
  }
  weights_[tensor.data] = weight;
}

void Layouts::for_each_packed(std::span<std::byte> bytes,
                              const std::function<void(const Tensor&, WeightFormat)>& visit) const {
  for (const auto& [data, weight] : weights_) {
    if (weight.layout == WeightLayout::gguf) continue;
    for (int64_t index = 0; index < weight.matrices.shape[0]; ++index) {
      const Tensor matrix = weight.matrices.select(0, index);
      const int64_t begin = bytes.data() - static_cast<std::byte*>(matrix.data);
      const int64_t end = begin + std::ssize(bytes);
      if (end <= 0 || begin >= matrix.size()) continue;
      const int64_t panel = kPanelRows * matrix.width();
      const int64_t first = std::max<int64_t>(begin, 0) / panel * kPanelRows;
      const int64_t last = std::min((end + panel - 1) / panel * kPanelRows, matrix.rows());
      visit(matrix.slice(0, first, last), weight.format);
    }
  }
}

void Layouts::read(std::span<std::byte> bytes, std::byte* to) const {
  const LayoutLock lock;
  std::ranges::copy(bytes, to);
  for_each_packed(bytes, [&](const Tensor& panels, WeightFormat format) {
    std::vector<std::byte> plain(static_cast<size_t>(panels.size()));
    rearrange(panels, Tensor::contiguous(plain.data(), DType::u8, panels.dims()), format,
              WeightLayout::gguf);
    const int64_t offset = static_cast<std::byte*>(panels.data) - bytes.data();
    const int64_t begin = std::max<int64_t>(offset, 0);
    const int64_t end = std::min(offset + panels.size(), std::ssize(bytes));
    std::copy_n(plain.begin() + (begin - offset), end - begin, to + begin);
  });
}

void Layouts::write(std::span<std::byte> bytes, const std::function<void()>& change_bytes) const {
  const LayoutLock lock;
  const auto rearrange_all = [&](WeightLayout layout) {
    for_each_packed(bytes, [&](const Tensor& panels, WeightFormat format) {
      rearrange(panels, panels, format, layout);
    });
  };
  rearrange_all(WeightLayout::gguf);
  change_bytes();
  rearrange_all(WeightLayout::packed_1);
}

}  // namespace lastbit::ggml
