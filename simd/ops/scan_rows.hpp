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
  return {run_at(x, offset_of(x, tokens.batch, tokens.begin, head, column), x.step()), x.strides[1],
          tokens.end - tokens.begin, width};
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
HWY_INLINE void prefetch_at(const void* base, int64_t bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + static_cast<uintptr_t>(bytes);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the tensor.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// Prefetches the next chunk, token by token, during the work on this one. One head's rows are
/// short and a page or more apart, so no hardware prefetcher follows them. A token's rows are asked
/// for together, so that their page walks overlap.
class Lookahead {
 public:
  /// Every call brings the same number of rows.
  void add(const Rows& rows) {
    if (rows.first.step != 1 && rows.width > 1) return;
    const int64_t size = size_of(rows.first.dtype);
    streams_[count_++] = {rows.first.data, rows.stride * size, rows.width * size};
    tokens_ = rows.count;
  }
  /// How many calls of `step` are to come.
  void spread_over(int64_t steps) { steps_ = std::max<int64_t>(steps, 1); }
  void step() {
    due_ += tokens_;
    if (due_ >= steps_) fetch();
  }

 private:
  struct Stream {
    const void* first;
    int64_t stride;
    int64_t bytes;
  };
  static constexpr int kMaxStreams = 6;

  void fetch();

  Stream streams_[kMaxStreams];
  int count_ = 0;
  int64_t tokens_ = 0;
  int64_t steps_ = 1;
  int64_t due_ = 0;  // Tokens to fetch, times `steps_`.
  int64_t next_ = 0;
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
