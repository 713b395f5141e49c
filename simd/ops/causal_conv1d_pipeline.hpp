#pragma once

// What keeps memory and the arithmetic units busy at once in the convolution's loops over tiles.

#include <algorithm>
#include <cstdint>

#include "element.hpp"
#include "simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Prefetches a part of a tensor in the order of its addresses, a block at a time. A tile jumps
/// between rows, which memory serves at half the rate and no hardware prefetcher follows.
class Lookahead {
 public:
  Lookahead() = default;

  /// The rectangle of a [B, T, D] tensor from the given indices on, which may lie beyond it. It is
  /// left open along the axis that is not dense.
  Lookahead(const Tensor& t, int64_t row, int64_t token, int64_t channel, int64_t tokens,
            int64_t channels) {
    if (!t.present() || row >= t.shape[0] || token >= t.shape[1] || channel >= t.shape[2]) return;
    const int64_t element = size_of(t.dtype);
    const bool along_channels = t.strides[2] == 1;
    if (t.size() * element < kLeastBytes || (!along_channels && t.strides[1] != 1)) return;
    const auto bytes = [&](int64_t count) {
      return static_cast<uintptr_t>(count) * static_cast<uintptr_t>(element);
    };
    next_ = reinterpret_cast<uintptr_t>(t.data) + bytes(offset_of(t, row, token, channel));
    run_bytes_ = bytes(along_channels ? std::min(channels, t.shape[2] - channel)
                                      : std::min(tokens, t.shape[1] - token));
    run_step_ = bytes(t.strides[along_channels ? 1 : 2]);
    run_end_ = next_ + run_bytes_;
    block_bytes_ = bytes(block());
  }

  /// Passes over some whole blocks of the first run.
  void skip(int64_t blocks) { next_ += static_cast<uintptr_t>(blocks) * block_bytes_; }

  /// `kElement` is the size of the tensor's elements, or 0 if it is known only at run time.
  template <size_t kElement = 0>
  HWY_INLINE void step() {
    request(next_);
    if (block() * 4 > kCacheLine && (kElement == 0 ? block_bytes_ > kCacheLine : kElement == 4)) {
      request(next_ + kCacheLine);
    }
    next_ += block_bytes_;
    if (HWY_LIKELY(next_ < run_end_)) return;
    run_end_ += run_step_;
    next_ = run_end_ - run_bytes_;
  }

 private:
  /// A smaller tensor is likely in the cache already.
  static constexpr int64_t kLeastBytes = 512 << 10;

  static HWY_INLINE void request(uintptr_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the tensor, and cannot fault.
    __builtin_prefetch(reinterpret_cast<const void*>(address));
  }

  // With nothing to fetch it stands on one line, which costs less than a test in every step.
  uintptr_t next_ = reinterpret_cast<uintptr_t>(&kLeastBytes);
  uintptr_t run_end_ = UINTPTR_MAX;
  uintptr_t run_bytes_ = 0;
  uintptr_t run_step_ = 0;
  uintptr_t block_bytes_ = 0;
};

/// How many blocks `begin` runs ahead of `end` in `pipeline`.
inline constexpr int64_t kLagBlocks = 4;
/// The array functions of math.hpp are called on this many elements.
inline constexpr int64_t kMathPiece = 128;
/// What `begin` leaves for `end` fits a ring of this size, even if it works a piece at a time.
inline constexpr int64_t kRing = 2 * kMathPiece;
static_assert(kLagBlocks * kMaxBlock <= kMathPiece);

HWY_INLINE int64_t in_ring(int64_t i) { return i & (kRing - 1); }

/// Calls begin(i), and a little later end(i, row, column), for each block of a dense tile. Two
/// short chains of dependent operations fill the processor's pipes where one long chain cannot.
template <DType kType, class Begin, class End>
HWY_INLINE void pipeline(int64_t rows, int64_t columns, Lookahead& lookahead, const Begin& begin,
                         const End& end) {
  Lookahead ahead = lookahead;
  const int64_t count = rows * columns;
  const int64_t lag = kLagBlocks * block();
  for (int64_t i = 0; i < std::min(lag, count); i += block()) begin(i);
  for (int64_t row = 0, i = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += block(), i += block()) {
      ahead.step<sizeof(Raw<kType>)>();
      if (HWY_LIKELY(i < count - lag)) begin(i + lag);
      end(i, row, column);
    }
  }
  lookahead = ahead;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
