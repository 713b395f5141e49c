#pragma once

// A panel's weights on their way through shared memory, and their decoding from there.

#include <cstdint>

#include "gpu/ops/quantized_matmul/product.cuh"
#include "gpu/staging.cuh"

namespace lastbit::detail::gpu::quantized {

/// `kPanelRows` rows, in steps of `kStepBytes` of each. Copies are aligned packs, so a buffer keeps
/// the rows' misalignment, and gets the other bytes of their first and last packs too.
template <int kStepBytes>
class Panel {
 public:
  /// An odd number of packs spreads the rows over the banks.
  static constexpr int kPitch = ((kStepBytes + 2 * kPackBytes + 2) / kPackBytes | 1) * kPackBytes;
  static constexpr int kBufferBytes = kPanelRows * kPitch;

  /// The matrix has dense rows, and if it is packed no gaps between them.
  LASTBIT_DEVICE Panel(const Matrix& matrix, int64_t first)
      : data_(matrix.data + first * matrix.row_step),
        row_step_(matrix.row_step),
        row_bytes_(matrix.row_bytes),
        rows_(static_cast<int>(clamp(matrix.rows - first, 0, kPanelRows))),
        is_packed_(matrix.is_packed(first)) {}

  LASTBIT_DEVICE bool is_packed() const { return is_packed_; }

  /// Each of `kThreads` starts its share. Past the last step there is nothing to copy.
  template <int kThreads>
  LASTBIT_DEVICE void request(int64_t step, uint8_t* buffer, int thread) const {
    constexpr int kEach = kThreads / kPanelRows;
    const auto bytes = static_cast<int>(least(row_bytes_ - step * kStepBytes, kStepBytes));
    const int row = thread / kEach;
    if (bytes <= 0 || row >= rows_) return;
    const uint8_t* const from = source(step, row);
    const int shift = shift_of(from);
    if (is_packed_) return copy<kThreads>(buffer, from - shift, shift + kPanelRows * bytes, thread);
    copy<kEach>(buffer + row * kPitch, from - shift, shift + bytes, thread % kEach);
  }

  /// Where a row begins in the step's buffer; if they are packed, where all do.
  LASTBIT_DEVICE int start_of(int64_t step, int row) const {
    return (is_packed_ ? 0 : row * kPitch) + shift_of(source(step, row));
  }

 private:
  LASTBIT_DEVICE const uint8_t* source(int64_t step, int row) const {
    return data_ +
           (is_packed_ ? step * kStepBytes * kPanelRows : step * kStepBytes + row * row_step_);
  }
  static LASTBIT_DEVICE int shift_of(const uint8_t* address) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(address) % kPackBytes);
  }
  template <int kThreads>
  static LASTBIT_DEVICE void copy(uint8_t* to, const uint8_t* from, int bytes, int thread) {
    for (int at = thread * kPackBytes; at < bytes; at += kThreads * kPackBytes) {
      start_copy(to + at, from + at);
    }
  }

  const uint8_t* data_;
  int64_t row_step_;
  int64_t row_bytes_;
  int rows_;
  bool is_packed_;
};

/// A run of weights.
struct DecodedRun {
  int32_t levels[kRunWords];  // Four in each.
  float scales[2];            // Of each group.
  float minima[2];
};

/// A row of a panel in a buffer.
struct StagedRow {
  uint8_t* start;  // As `Panel::start_of` gives it, and aligned to a word if the rows are packed.
  int row;
  bool is_packed;
};

/// One block in registers. With a constant run, the tables of formats.hpp fold away.
template <WeightFormat kFormat>
class FetchedBlock {
 public:
  static constexpr int kRuns = format_of(kFormat).terms / kRunTerms;
  static constexpr int kGroupsInRun = kRunTerms / format_of(kFormat).group;

  LASTBIT_DEVICE FetchedBlock(const StagedRow& staged, int index) {
    staged.is_packed ? fetch<true>(staged, index) : fetch<false>(staged, index);
  }

  LASTBIT_DEVICE DecodedRun decode(int run) {
    const Matrix matrix{bytes(), 1, kBytes, kBytes, 1, kFormat, WeightLayout::gguf};
    const weights::Block block(matrix, 0, 0);
    DecodedRun decoded = {};
#pragma unroll
    for (int i = 0; i < kRunWords; ++i) {
      const weights::Field field = weights::code_field(kFormat, run * kRunTerms + 4 * i, true);
      const uint32_t codes = read(field.low) | read(field.high) << field.low.count;
      decoded.levels[i] = static_cast<int32_t>(levels_of(codes));
    }
#pragma unroll
    for (int i = 0; i < kGroupsInRun; ++i) {
      decoded.scales[i] = block.scale(run * kGroupsInRun + i);
      if (format_of(kFormat).has_minimum())
        decoded.minima[i] = block.minimum(run * kGroupsInRun + i);
    }
    return decoded;
  }

 private:
  static constexpr int kBytes = format_of(kFormat).bytes;
  static constexpr int kFirstWord = format_of(kFormat).first_word;
  static constexpr int kWordsEnd = format_of(kFormat).words_end;
  static constexpr int kWords = (kWordsEnd - kFirstWord) / 4;
  static constexpr uint32_t kEachByte = 0x01010101;

  /// In GGUF's order, but with a list of bits as a packed block has it.
  LASTBIT_DEVICE uint8_t* bytes() { return reinterpret_cast<uint8_t*>(cells_ + 1) - kFirstWord; }

  template <bool kIsPacked>
  LASTBIT_DEVICE void fetch(const StagedRow& staged, int index) {
    constexpr auto kLayout = kIsPacked ? WeightLayout::packed_1 : WeightLayout::gguf;
    uint8_t* const start = staged.start + index * kBytes * (kIsPacked ? kPanelRows : 1);
    const Matrix panel{start, kPanelRows, kBytes, kBytes, 1, kFormat, kLayout};
    const weights::Block block(panel, kIsPacked ? staged.row & (kPanelRows - 1) : 0, 0);
    const uint8_t* const first = &block.byte(kFirstWord);
    const uint32_t shift =
        kIsPacked ? 0 : static_cast<uint32_t>(__cvta_generic_to_shared(first)) % 4;
    const auto* const words = reinterpret_cast<const uint32_t*>(first - shift);
    uint32_t word = words[0];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kIsPacked) {
        cells_[1 + i] = words[i * kPanelRows];
      } else {
        const uint32_t next = words[i + 1];
        cells_[1 + i] = __funnelshift_r(word, next, 8 * shift);
        word = next;
      }
    }
    if (!kIsPacked && weights::has_bit_list(kFormat))
      cells_[1] = weights::move_bit_list(cells_[1], false);
#pragma unroll
    for (int i = 0; i < kFirstWord; ++i) bytes()[i] = block.byte(i);
#pragma unroll
    for (int i = kWordsEnd; i < kBytes; ++i) bytes()[i] = block.byte(i);
  }

  /// These bits of four neighbouring bytes.
  LASTBIT_DEVICE uint32_t read(const weights::Bits& bits) const {
    if (bits.count == 0) return 0;
    return cells_[1 + (bits.byte - kFirstWord) / 4] >> bits.shift &
           ((1U << bits.count) - 1) * kEachByte;
  }

  static LASTBIT_DEVICE uint32_t levels_of(uint32_t codes) {
    constexpr uint32_t kZero = format_of(kFormat).zero_code;
    if constexpr (weights::has_table(kFormat)) {
      // A permutation takes four selectors from the nibbles of 16 bits, and chooses among 8 bytes.
      constexpr weights::Table kTable = weights::table_of(kFormat);
      const uint32_t nibbles = __byte_perm(codes | codes >> 4, 0, 0x4420);
      const auto among = [&](uint64_t bytes) {
        return __byte_perm(static_cast<uint32_t>(bytes), static_cast<uint32_t>(bytes >> 32),
                           nibbles & 0x7777);
      };
      return __byte_perm(among(kTable.low), among(kTable.high), 0x3210 | (nibbles & 0x8888) >> 1);
    } else if constexpr (kZero == 0) {
      return codes;
    } else {
      return (codes + (0x80 - kZero) * kEachByte) ^ 0x80 * kEachByte;  // No byte carries.
    }
  }

  static_assert(kFirstWord <= 4 && kBytes - kWordsEnd <= 4);
  uint32_t cells_[1 + kWords + 1] = {};
};

/// Continues a block's total with one group.
template <WeightFormat kFormat>
LASTBIT_DEVICE float add_group(float total, float products, float scale, float levels,
                               float minimum) {
  total = fma(products, scale, total);
  return format_of(kFormat).has_minimum() ? fma(levels, minimum, total) : total;
}

}  // namespace lastbit::detail::gpu::quantized
