#include "stamps.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "nodes/copy.hpp"
#include "tensors.hpp"

namespace lastbit::ggml {
namespace {

static_assert(std::endian::native == std::endian::little,
              "A value's first byte has its lowest bit");

constexpr int kBits = Stamps::kBits;
constexpr int kStampBits = std::bit_width(uint32_t{Stamps::kLast});
/// A block of Q8_0 has a scale of this size, and then 32 values of a byte.
constexpr int64_t kScaleBytes = 2;

uint32_t with_check(uint32_t stamp) {
  return (~(stamp * 0x9E3779B1U) >> kStampBits << kStampBits) | stamp;
}

uint32_t lowest_bits(const uint8_t* values, int64_t step) {
  uint32_t word = 0;
  if (step != 2) {
    for (int bit = 0; bit < kBits; ++bit) word |= (values[bit * step] & 1U) << bit;
    return word;
  }
  // Each step of decoding reads every stamp. A product moves the bits of four values to its top.
  for (int bit = 0; bit < kBits; bit += 4) {
    uint64_t four = 0;
    std::memcpy(&four, values + bit * step, sizeof four);
    word |= static_cast<uint32_t>((four & 0x0001000100010001U) * 0x1000200040008000U >> 60) << bit;
  }
  return word;
}

/// For each token that a SET_ROWS stores, the bytes of the cache before its first value.
std::vector<int64_t> offsets_of(const ggml_tensor& store) {
  const Tensor rows = view(store.src[1], 1);
  // In a transposed cache each value of a token is a row of its own.
  const int64_t rows_of_token = store.view_src->ne[0] / store.ne[0];
  std::vector<int64_t> offsets;
  for (int64_t row = 0; row < rows.width(); row += rows_of_token) {
    offsets.push_back(index_at(rows, 0, row) * static_cast<int64_t>(store.nb[1]));
  }
  return offsets;
}

}  // namespace

bool Stamps::fit(const Tensor& values) {
  const bool are_heads_joined = values.strides[1] == values.width() * values.step();
  return values.width() * (are_heads_joined ? values.shape[1] : 1) >= kBits;
}

Stamps::Stamps(const ggml_tensor& cache, const Tensor& values)
    : cache_(&cache),
      first_(static_cast<uint8_t*>(cache.data)),
      stream_step_(static_cast<int64_t>(cache.nb[2])),
      cell_step_(values.strides[2] * size_of(values.dtype)),
      value_step_(values.step() * size_of(values.dtype)),
      sequence_step_(values.strides[0] == 0 ? 0 : 1) {
  const int64_t offset = static_cast<uint8_t*>(values.data) - first_;
  first_stream_ = offset / stream_step_;
  first_ += offset % stream_step_ + (values.dtype == DType::u8 ? kScaleBytes : 0);
}

Stamps Stamps::for_streams_of(const Stamps& other) const {
  Stamps moved = *this;
  moved.first_stream_ = other.first_stream_;
  moved.sequence_step_ = other.sequence_step_;
  return moved;
}

std::vector<int32_t> Stamps::cells_of(const ggml_tensor& store) const {
  std::vector<int32_t> cells;
  for (const int64_t offset : offsets_of(store)) {
    cells.push_back(static_cast<int32_t>(offset % stream_step_ / cell_step_));
  }
  return cells;
}

int32_t Stamps::read(int64_t sequence, int32_t cell) const {
  const uint32_t word = lowest_bits(first_value(sequence, cell), value_step_);
  const uint32_t stamp = word & kLast;
  return word == with_check(stamp) ? static_cast<int32_t>(stamp) : 0;
}

void Stamps::write(int64_t sequence, int32_t cell, int32_t stamp) const {
  write_at(first_value(sequence, cell), stamp);
}

void Stamps::write_positions(const ggml_tensor& store, const Tensor& positions) const {
  const std::vector<int64_t> offsets = offsets_of(store);
  require(std::ssize(offsets) <= positions.width(), "a position for each token");
  for (int64_t token = 0; const int64_t offset : offsets) {
    const int64_t stamp = std::clamp<int64_t>(index_at(positions, 0, token++) + 1, 1, kLast);
    write_at(first_ + offset, static_cast<int32_t>(stamp));
  }
}

void Stamps::write_at(uint8_t* values, int32_t stamp) const {
  const uint32_t word = with_check(static_cast<uint32_t>(stamp));
  for (int bit = 0; bit < kBits; ++bit) {
    uint8_t& value = values[bit * value_step_];
    value = static_cast<uint8_t>((value & ~1U) | (word >> bit & 1U));
  }
}

}  // namespace lastbit::ggml
