#include "key_order.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "parallel.hpp"
#include "tensors.hpp"

namespace lastbit::ggml {
namespace {

/// Each stamp lies in another cache line. Its cost is counted in floats copied.
constexpr int64_t kStampCost = 64;
constexpr int64_t kStampsAhead = 24;

/// Calls `body` with the bits of the mask's -inf, whose type is that of its elements.
template <class Body>
auto with_hidden(const Tensor& mask, const Body& body) {
  return mask.dtype == DType::f16 ? body(uint16_t{0xFC00}) : body(uint32_t{0xFF800000});
}

/// Which keys the queries of one sequence of the batch see. In a unified cache, they may belong to
/// several of llama.cpp's sequences.
template <class Bits>
class Sights {
 public:
  Sights(const Tensor& mask, Bits hidden)
      : mask_(mask), hidden_(hidden), stamps_(width()), first_query_(width(), kNever) {
    for (auto query = static_cast<int32_t>(mask.rows()); query-- > 0;) {
      const Bits* const row = row_of(query);
      for (size_t column = 0; column < width(); ++column) {
        first_query_[column] = row[column] == hidden ? first_query_[column] : query;
      }
    }
  }

  std::vector<int32_t> seen_columns() const {
    std::vector<int32_t> columns;
    for (size_t column = 0; column < width(); ++column) {
      if (first_query_[column] != kNever) columns.push_back(static_cast<int32_t>(column));
    }
    return columns;
  }

  /// 0 until it is set.
  int32_t& stamp(int32_t column) { return stamps_[static_cast<size_t>(column)]; }

  int32_t last_stamp_seen_by(int64_t query) const {
    const Bits* const row = row_of(query);
    int32_t last = 0;
    for (size_t column = 0; column < width(); ++column) {
      last = std::max(last, stamps_[column] & -static_cast<int32_t>(row[column] != hidden_));
    }
    return last;
  }

  /// Arranges the columns so that every query meets rising stamps, and says if that was possible.
  bool sort(std::vector<int32_t>& columns) {
    const auto stamp_of = [&](int32_t column) { return stamp(column); };
    if (std::ranges::adjacent_find(columns, std::greater_equal(), stamp_of) == columns.end() ||
        rise_for_every_query(columns)) {
      return true;
    }
    // Attention skips runs of hidden keys, so first try to keep each sequence's keys together.
    std::ranges::sort(columns, {}, [&](int32_t column) {
      return std::pair(first_query_[static_cast<size_t>(column)], stamp(column));
    });
    if (rise_for_every_query(columns)) return true;
    std::ranges::sort(columns, {}, stamp_of);
    return rise_for_every_query(columns);
  }

 private:
  static constexpr int32_t kNever = std::numeric_limits<int32_t>::max();

  size_t width() const { return static_cast<size_t>(mask_.width()); }
  const Bits* row_of(int64_t query) const {
    return static_cast<const Bits*>(mask_.select(0, query).data);
  }

  bool rise_for_every_query(std::span<const int32_t> columns) {
    for (int64_t query = 0; query < mask_.rows(); ++query) {
      const Bits* const row = row_of(query);
      int32_t last = 0;
      for (const int32_t column : columns) {
        if (row[column] != hidden_ && std::exchange(last, stamp(column)) >= stamp(column)) {
          return false;
        }
      }
    }
    return true;
  }

  Tensor mask_;
  Bits hidden_;
  std::vector<int32_t> stamps_;
  std::vector<int32_t> first_query_;
};

}  // namespace

KeyOrder::KeyOrder(const Tensor& mask, const Tensor& key_rows)
    : mask_(mask), key_rows_(key_rows), columns_(static_cast<size_t>(mask.shape[0])) {
  require(mask.step() == 1 && (mask.dtype == DType::f16 || mask.dtype == DType::f32),
          "a dense mask in f16 or f32");
}

bool KeyOrder::find(const Stamps& stamps, std::span<const int32_t> new_cells,
                    const Context& context) {
  const size_t count = new_cells.size() / columns_.size();
  if (!new_cells.empty() && std::ssize(new_cells) != mask_.rows()) return false;
  bool is_known = true;
  for (size_t sequence = 0; sequence < columns_.size(); ++sequence) {
    is_known &= sort(static_cast<int64_t>(sequence), stamps,
                     new_cells.subspan(sequence * count, count), context);
  }
  if (is_known) arrange();
  return is_known;
}

bool KeyOrder::sort(int64_t sequence, const Stamps& stamps, std::span<const int32_t> new_cells,
                    const Context& context) {
  return with_hidden(mask_, [&](auto hidden) {
    Sights sights(mask_.select(0, sequence).select(0, 0), hidden);
    std::vector<int32_t>& columns = columns_[static_cast<size_t>(sequence)];
    columns = sights.seen_columns();
    const auto cell_at = [&](int64_t index) {
      return cell_of(sequence, columns[static_cast<size_t>(index)]);
    };
    in_parallel(context, std::ssize(columns), kStampCost, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        stamps.prefetch(sequence, cell_at(std::min(index + kStampsAhead, end - 1)));
        sights.stamp(columns[static_cast<size_t>(index)]) = stamps.read(sequence, cell_at(index));
      }
    });

    // llama.cpp lists cells in rising order. What was read from the new ones is no stamp yet.
    const auto cell_of_column = [&](int32_t column) { return cell_of(sequence, column); };
    std::vector<int32_t> new_columns;
    for (const int32_t cell : new_cells) {
      const auto found = std::ranges::lower_bound(columns, cell, {}, cell_of_column);
      if (found == columns.end() || cell_of_column(*found) != cell) return false;
      new_columns.push_back(*found);
      sights.stamp(*found) = 0;
    }
    // A sequence's tokens come in order, and each follows the last one that it sees.
    for (int64_t query = 0; const int32_t column : new_columns) {
      sights.stamp(column) = std::min(sights.last_stamp_seen_by(query++) + 1, Stamps::kLast);
      stamps.write(sequence, cell_of_column(column), sights.stamp(column));
    }
    return std::ranges::all_of(columns,
                               [&](int32_t column) { return sights.stamp(column) != 0; }) &&
           sights.sort(columns);
  });
}

void KeyOrder::arrange() {
  is_in_order_ = std::ranges::all_of(columns_, std::ranges::is_sorted);
  begin_ = is_in_order_ ? mask_.width() - 1 : 0;
  end_ = 0;
  for (const std::vector<int32_t>& columns : columns_) {
    if (columns.empty()) continue;
    begin_ = std::min<int64_t>(begin_, columns.front());
    end_ = std::max(end_, is_in_order_ ? columns.back() + 1 : std::ssize(columns));
  }
  end_ = std::max(end_, begin_ + 1);
  if (is_in_order_) return;
  rows_.clear();
  for (int64_t sequence = 0; sequence < mask_.shape[0]; ++sequence) {
    for (const int32_t column : columns_[static_cast<size_t>(sequence)]) {
      rows_.push_back(cell_of(sequence, column));
    }
    rows_.resize(static_cast<size_t>((sequence + 1) * end_), -1);
  }
  ordered_mask_ = gathered(mask_, mask_room_);
}

void KeyOrder::keep_cell_order() {
  is_in_order_ = true;
  begin_ = 0;
  end_ = mask_.width();
}

AttentionArgs KeyOrder::applied_to(AttentionArgs args) {
  if (!is_in_order_) {
    args.key_rows = Tensor::contiguous(rows_.data(), DType::i32, {mask_.shape[0], end_});
    args.mask =
        args.mask.data == mask_.data ? ordered_mask_ : gathered(args.mask, other_mask_room_);
    return args;
  }
  args.mask = args.mask.slice(3, begin_, end_);
  if (args.key_rows.present()) {
    args.key_rows = args.key_rows.slice(1, begin_, end_);
  } else {
    args.k = args.k.slice(2, begin_, end_);
    args.v = args.v.slice(2, begin_, end_);
  }
  return args;
}

int32_t KeyOrder::cell_of(int64_t sequence, int64_t column) const {
  if (!key_rows_.present()) return static_cast<int32_t>(column);
  return static_cast<const int32_t*>(key_rows_.data)[sequence * key_rows_.strides[0] + column];
}

Tensor KeyOrder::gathered(const Tensor& mask, std::vector<std::byte>& room) const {
  room.resize(static_cast<size_t>(mask.rows() * end_ * size_of(mask.dtype)));
  with_hidden(mask, [&]<class Bits>(Bits hidden) {
    auto* to = reinterpret_cast<Bits*>(room.data());
    const int64_t queries = mask.shape[2];
    for (int64_t sequence = 0; sequence < mask.shape[0]; ++sequence) {
      const std::vector<int32_t>& columns = columns_[static_cast<size_t>(sequence)];
      for (int64_t row = 0; row < mask.shape[1] * queries; ++row) {
        const auto* const from = static_cast<const Bits*>(
            mask.select(0, sequence).select(0, row / queries).select(0, row % queries).data);
        for (const int32_t column : columns) *to++ = from[column];
        to = std::fill_n(to, end_ - std::ssize(columns), hidden);
      }
    }
  });
  return Tensor::contiguous(room.data(), mask.dtype,
                            {mask.shape[0], mask.shape[1], mask.shape[2], end_});
}

}  // namespace lastbit::ggml
