#pragma once

// The order in which attention sums the keys of a cache: that of their stamps.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lastbit/attention.hpp"
#include "stamps.hpp"

namespace lastbit::ggml {

class KeyOrder {
 public:
  /// `mask` is [B, 1, M, N]. Its column n is the cell `key_rows[b, n]` of a stream, or the cell n.
  KeyOrder(const Tensor& mask, const Tensor& key_rows);

  /// Stamps `new_cells`, if there are any: those of the B * M queries' own tokens. Then it orders
  /// the keys. It fails if a query sees a key without a stamp, or two with the same.
  bool find(const Stamps& stamps, std::span<const int32_t> new_cells, const Context& context);
  void keep_cell_order();
  bool is_cell_order() const { return is_in_order_; }

  /// The arguments with their keys in that order. They hold until the next call.
  AttentionArgs applied_to(AttentionArgs args);

 private:
  bool sort(int64_t sequence, const Stamps& stamps, std::span<const int32_t> new_cells,
            const Context& context);
  void arrange();
  int32_t cell_of(int64_t sequence, int64_t column) const;
  Tensor gathered(const Tensor& mask, std::vector<std::byte>& room) const;

  Tensor mask_;
  Tensor key_rows_;

  /// For each sequence, the columns that any query sees, in order.
  std::vector<std::vector<int32_t>> columns_;
  /// If that is the order that they have, only the columns [begin_, end_) are needed.
  bool is_in_order_ = true;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  /// Otherwise these replace the list and the mask.
  std::vector<int32_t> rows_;
  std::vector<std::byte> mask_room_;
  std::vector<std::byte> other_mask_room_;
  Tensor ordered_mask_;
};

}  // namespace lastbit::ggml
