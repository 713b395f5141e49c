#pragma once

#include <cstdint>

#include "lastbit/tensor.hpp"

namespace lastbit::bench {

inline constexpr int kFirstPosition = 1000;
inline constexpr float kRotaryBase = 10000;

/// A distribution of finite values, or a rotary table: a row for each position from the first.
struct Values {
  enum class Kind : uint8_t { normal, uniform, cosine, sine };
  Kind kind = Kind::normal;
  float offset = 0;
  float scale = 1;
  bool has_spikes = false;  // Whether one value in a hundred is from 80 to 160 instead.
};

constexpr Values normal(float deviation = 1) { return {Values::Kind::normal, 0, deviation}; }
constexpr Values uniform(float low, float high) { return {Values::Kind::uniform, low, high - low}; }
constexpr Values cosine() { return {Values::Kind::cosine}; }
constexpr Values sine() { return {Values::Kind::sine}; }
constexpr Values spiked(Values values) {
  values.has_spikes = true;
  return values;
}

/// Fills a contiguous tensor. A large one repeats about a million values, with a prime period.
void fill(const Tensor& tensor, const Values& values, int64_t seed);

}  // namespace lastbit::bench
