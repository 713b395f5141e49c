#include "stamps.hpp"

#include <bit>
#include <cstring>

#include "tensors.hpp"

namespace lastbit::ggml {
namespace {

static_assert(std::endian::native == std::endian::little,
              "A value's first byte has its lowest bit");

constexpr int kBits = 32;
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

}  // namespace

bool Stamps::fit(const Tensor& values) {
  const bool are_heads_joined = values.strides[1] == values.width() * values.step();
  return values.width() * (are_heads_joined ? values.shape[1] : 1) >= kBits;
}

Stamps::Stamps(const ggml_tensor& cache, const Tensor& values)
    : first_(static_cast<uint8_t*>(cache.data)),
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
  const Tensor rows = view(store.src[1], 1);
  require(rows.dtype == DType::i64, "the cache's rows as i64");
  // In a transposed cache each value of a token is a row of its own.
  const int64_t rows_of_token = store.view_src->ne[0] / store.ne[0];
  std::vector<int32_t> cells;
  for (int64_t row = 0; row < rows.width(); row += rows_of_token) {
    const int64_t offset =
        *static_cast<const int64_t*>(rows.select(0, row).data) * static_cast<int64_t>(store.nb[1]);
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
  uint8_t* const values = first_value(sequence, cell);
  const uint32_t word = with_check(static_cast<uint32_t>(stamp));
  for (int bit = 0; bit < kBits; ++bit) {
    uint8_t& value = values[bit * value_step_];
    value = static_cast<uint8_t>((value & ~1U) | (word >> bit & 1U));
  }
}

}  // namespace lastbit::ggml
