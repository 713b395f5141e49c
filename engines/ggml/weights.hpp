#pragma once

// Tensors in GGUF's formats, as the family `quantized_matmul` takes them, and their packing.
//
// Only a graph shows what a weight is for. So a weight is packed, in place, before the first graph
// that multiplies by it, which is llama.cpp's warm-up.

#include <ggml.h>

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <shared_mutex>
#include <span>

#include "lastbit/quantized_matmul.hpp"

namespace lastbit::ggml {

/// `packed_1` interleaves this many rows, so any whole number of such panels is a packed matrix.
inline constexpr int64_t kPanelRows = 16;

/// None for a type that only ggml can decode.
std::optional<WeightFormat> format_of(ggml_type type);

/// How a tensor's rows lie in memory while the plan that is being made runs. Only the weight of
/// MUL_MAT and MUL_MAT_ID and the table of GET_ROWS are ever packed, and only if they have a
/// format. Any other use of a tensor finds it as ggml defines it.
WeightLayout layout_of(const ggml_tensor& tensor);

/// Whether a weight is llama.cpp's input embedding, which many models also multiply their output
/// by.
bool is_token_embedding(const ggml_tensor& tensor);

/// Packs the weights of a graph's products, and unpacks for good any that it reads in another way.
void arrange_weights(const ggml_cgraph& graph, const Context& context);

/// Keeps every weight's layout as it is, against other threads that run the same model.
class LayoutLock {
 public:
  LayoutLock();
  /// Grows with each change of a layout. A plan holds for one generation.
  uint64_t generation() const { return generation_; }

 private:
  std::shared_lock<std::shared_mutex> lock_;
  uint64_t generation_;
};

/// The layouts of one buffer's tensors. To ggml, they all have its own.
class Layouts {
 public:
  /// None while that is undecided.
  std::optional<WeightLayout> find(const ggml_tensor& tensor) const;
  void change(const ggml_tensor& tensor, WeightLayout layout, const Context& context);

  void read(std::span<std::byte> bytes, std::byte* to) const;
  /// Calls `change_bytes` while those bytes are unpacked.
  void write(std::span<std::byte> bytes, const std::function<void()>& change_bytes) const;

 private:
  struct Weight {
    Tensor matrices;
    WeightFormat format;
    WeightLayout layout;
  };

  /// Visits the whole packed panels that `bytes` touch, one matrix at a time.
  void for_each_packed(std::span<std::byte> bytes,
                       const std::function<void(const Tensor&, WeightFormat)>& visit) const;

  std::map<const void*, Weight> weights_;
};

}  // namespace lastbit::ggml
