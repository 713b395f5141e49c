#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "simd/memory/copy.hpp"

namespace lastbit::detail::simd {

/// The size of a RowWriter's buffer, given its longest row.
constexpr int64_t row_buffer_bytes(int64_t row_bytes) {
  return round_up(row_bytes, kCacheLine) + 2 * kCacheLine;
}

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Gives a kernel dense memory to compute an output row in, and sees that it reaches the tensor.
/// That is the tensor itself where possible. When streaming, rows that follow each other are joined
/// in a buffer, so that rows of any length and alignment leave as whole cache lines.
class RowWriter {
 public:
  /// `buffer` is aligned to a cache line.
  RowWriter(std::byte* buffer, bool stream) : buffer_(buffer), stream_(stream) {}

  void* begin_row(const Run& row) {
    row_ = row;
    if (row.step != 1) return buffer_;
    if (!stream_) return row.data;
    const auto address = reinterpret_cast<uintptr_t>(row.data);
    if (address != line_ + static_cast<uintptr_t>(end_)) {
      write_part(end_);
      begin_ = end_ = static_cast<int64_t>(address % kCacheLine);
      line_ = address - address % kCacheLine;
    }
    return buffer_ + end_;
  }

  void end_row(int64_t count) {
    if (row_.step != 1) copy({buffer_, row_.dtype}, row_, count);
    if (row_.step != 1 || !stream_) return;
    end_ += count * size_of(row_.dtype);
    if (end_ < kCacheLine) return;
    int64_t done = 0;
    if (begin_ != 0) write_part(done = kCacheLine);
    const int64_t whole = end_ & -kCacheLine;
    auto* target = reinterpret_cast<float*>(line_);  // NOLINT(performance-no-int-to-ptr)
    const auto* source = reinterpret_cast<const float*>(buffer_);
    for (int64_t i = done / 4; i < whole / 4; i += lanes())
      write(hn::Load(df, source + i), df, target + i, true);
    std::memcpy(buffer_, buffer_ + whole, kCacheLine);
    line_ += static_cast<uintptr_t>(whole);
    begin_ = 0;
    end_ -= whole;
  }

  void finish() {
    write_part(end_);
    if (stream_) hwy::FlushStream();
  }

 private:
  void write_part(int64_t end) const {
    if (end == begin_) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the line may start before the tensor.
    auto* target = reinterpret_cast<void*>(line_ + static_cast<uintptr_t>(begin_));
    std::memcpy(target, buffer_ + begin_, static_cast<size_t>(end - begin_));
  }

  std::byte* buffer_;
  bool stream_;
  Run row_{nullptr, DType::f32};
  // The buffer's bytes [begin_, end_) wait to go to the same offsets from the address line_.
  uintptr_t line_ = 0;
  int64_t begin_ = 0;
  int64_t end_ = 0;
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
