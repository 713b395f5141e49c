#include "values.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "lastbit/convert.hpp"
#include "memory.hpp"

namespace lastbit::bench {
namespace {

constexpr int64_t kPeriod = 1048573;

/// SplitMix64.
uint64_t random_bits(uint64_t counter) {
  uint64_t bits = (counter + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

float unit(uint64_t bits) { return static_cast<float>(bits & 0xFFFFFF) * 0x1p-24F; }

float rotary_angle(int64_t index, int64_t width) {
  const int64_t position = kFirstPosition + index / width;
  const auto pair = static_cast<float>(index % (width / 2));
  return static_cast<float>(position) *
         std::pow(kRotaryBase, -2 * pair / static_cast<float>(width));
}

float draw(const Values& values, uint64_t seed, int64_t index, int64_t width) {
  if (values.kind == Values::Kind::cosine) return std::cos(rotary_angle(index, width));
  if (values.kind == Values::Kind::sine) return std::sin(rotary_angle(index, width));
  const uint64_t bits = random_bits((seed << 32) + static_cast<uint64_t>(index));
  if (values.kind == Values::Kind::uniform) return values.offset + values.scale * unit(bits);
  // Four uniform terms are near enough to a Gaussian, and far cheaper.
  const float sum = unit(bits) + unit(bits >> 13) + unit(bits >> 26) + unit(bits >> 40);
  return values.offset + values.scale * std::numbers::sqrt3_v<float> * (sum - 2);
}

}  // namespace

void fill(const Tensor& tensor, const Values& values, uint64_t seed) {
  const int64_t drawn = std::min(tensor.size(), kPeriod);
  for (int64_t index = 0; index < drawn; ++index) {
    const float value = draw(values, seed, index, tensor.width());
    if (tensor.dtype == DType::f32) {
      static_cast<float*>(tensor.data)[index] = value;
    } else {
      static_cast<uint16_t*>(tensor.data)[index] =
          tensor.dtype == DType::f16 ? float_to_f16(value) : float_to_bf16(value);
    }
  }
  auto* const data = static_cast<std::byte*>(tensor.data);
  const int64_t block = drawn * size_of(tensor.dtype);
  const int64_t total = bytes_of(tensor);
  for (int64_t start = block; start < total; start += block) {
    std::memcpy(data + start, data, static_cast<size_t>(std::min(block, total - start)));
  }
}

}  // namespace lastbit::bench
