#include "values.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "generator/random.hpp"
#include "lastbit/convert.hpp"
#include "memory.hpp"

namespace lastbit::bench {
namespace {

constexpr int64_t kPeriod = 1048573;

float rotary_angle(int64_t index, int64_t width) {
  const int64_t position = kFirstPosition + index / width;
  const auto pair = static_cast<float>(index % (width / 2));
  return static_cast<float>(position) *
         std::pow(kRotaryBase, -2 * pair / static_cast<float>(width));
}

float draw(const Values& values, cases::Random& random, int64_t index, int64_t width) {
  if (values.kind == Values::Kind::cosine) return std::cos(rotary_angle(index, width));
  if (values.kind == Values::Kind::sine) return std::sin(rotary_angle(index, width));
  if (values.has_spikes && random.below(100) == 0) return 80 * (1 + random.uniform());
  constexpr float kBellDeviation = 2 * std::numbers::inv_sqrt3_v<float>;
  const bool flat = values.kind == Values::Kind::uniform;
  return values.offset + values.scale * (flat ? random.uniform() : random.bell() / kBellDeviation);
}

}  // namespace

void fill(const Tensor& tensor, const Values& values, int64_t seed) {
  cases::Random random(seed);
  const int64_t drawn = std::min(tensor.size(), kPeriod);
  for (int64_t index = 0; index < drawn; ++index) {
    const float value = draw(values, random, index, tensor.width());
    if (tensor.dtype == DType::f32) {
      static_cast<float*>(tensor.data)[index] = value;
    } else if (tensor.dtype == DType::i32) {
      static_cast<int32_t*>(tensor.data)[index] = static_cast<int32_t>(value);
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
