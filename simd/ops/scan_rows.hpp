#pragma once

// How the scans move a chunk of tokens between the tensors and their buffers.

#include <algorithm>
#include <cstdint>

#include "simd/copy.hpp"
#include "simd/ops/scan_work.hpp"
#include "simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// `count` rows of `width` elements in a tensor, `stride` elements apart.
struct Rows {
  Run first;
  int64_t stride;
  int64_t count;
  int64_t width;

  Run operator[](int64_t row) const {
    return {static_cast<std::byte*>(first.data) + row * stride * size_of(first.dtype), first.dtype,
            first.step};
  }
};

/// Tokens of a [B, T, heads, width] tensor, from `column` on.
inline Rows token_rows(const Tensor& x, const Sequence& tokens, int64_t head, int64_t column,
                       int64_t width) {
  // An axis of length 1 may have any stride, even one that overflows in a prefetch's address.
  return {run_at(x, offset_of(x, tokens.batch, tokens.begin, head, column), x.step()),
          x.shape[1] > 1 ? x.strides[1] : 0, tokens.end - tokens.begin, width};
}

/// Widens the rows, and fills each with +0 up to a multiple of block().
void load_rows(const Rows& from, float* to, int64_t pitch);
/// NaNs become canonical.
void store_rows(const float* from, int64_t pitch, const Rows& to);

/// `count` is a multiple of lanes().
HWY_INLINE void fill_zeros(float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes()) hn::StoreU(hn::Zero(df), df, to + i);
}

/// Two consecutive vectors in the lane order of `kType`'s pairs.
template <DType kType>
HWY_INLINE void pair_of(VF low, VF high, VF& a, VF& b) {
  a = kType == DType::bf16 ? hn::ConcatEven(df, high, low) : low;
  b = kType == DType::bf16 ? hn::ConcatOdd(df, high, low) : high;
}

/// Asks for a line that need not lie in any tensor, into the second-level cache.
HWY_INLINE void prefetch_address(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the tensor.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}
HWY_INLINE void prefetch_at(const void* base, int64_t bytes) {
  prefetch_address(reinterpret_cast<uintptr_t>(base) + static_cast<uintptr_t>(bytes));
}

/// Prefetches rows that are needed next, in small steps between the arithmetic. One head's rows are
/// short and a page or more apart, so no hardware prefetcher follows them, and a burst of requests
/// would stall.
class RowLookahead {
 public:
  /// Every call brings the same number of rows.
  void add(const Rows& rows) {
    if (rows.first.step != 1 && rows.width > 1) return;
    const int64_t size = size_of(rows.first.dtype);
    streams_[count_++] = {reinterpret_cast<uintptr_t>(rows.first.data),
                          static_cast<uintptr_t>(rows.stride) * static_cast<uintptr_t>(size),
                          static_cast<uintptr_t>(rows.width * size)};
    rows_left_ += rows.count;
    const auto lead =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(rows.first.data) % kCacheLine);
    lines_ += rows.count * ceil_div(lead + rows.width * size, kCacheLine);
  }
  /// How many calls of `step` are to come.
  void spread_over(int64_t steps) {
    if (lines_ == 0 || steps == 0) return;
    period_ = std::max<int64_t>(steps / lines_, 1);
    burst_ = ceil_div(lines_, steps);
  }
  /// `countdown` is the calling loop's, and starts at 1.
  HWY_INLINE void step(int64_t& countdown) {
    if (--countdown > 0) return;
    countdown = period_;
    for (int64_t i = 0; i < burst_ && (line_ < end_ || begin_row()); ++i, line_ += kCacheLine) {
      prefetch_address(line_);
    }
  }

 private:
  struct Stream {
    uintptr_t row;
    uintptr_t stride;
    uintptr_t bytes;
  };
  static constexpr int kMaxStreams = 6;

  HWY_INLINE bool begin_row() {
    if (rows_left_ == 0) return false;
    --rows_left_;
    Stream& stream = streams_[next_];
    next_ = next_ + 1 == count_ ? 0 : next_ + 1;
    line_ = stream.row / kCacheLine * kCacheLine;
    end_ = stream.row + stream.bytes;
    stream.row += stream.stride;
    return true;
  }

  Stream streams_[kMaxStreams];
  int count_ = 0;
  int next_ = 0;
  int64_t rows_left_ = 0;
  int64_t lines_ = 0;
  int64_t period_ = INT64_MAX;
  int64_t burst_ = 0;
  uintptr_t line_ = 0;
  uintptr_t end_ = 0;
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
