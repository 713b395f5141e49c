#include "support/random.hpp"

#include <algorithm>
#include <bit>
#include <iterator>

namespace lastbit::test {

int64_t Random::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
}

bool Random::chance(double probability) { return uniform(0, 1) < probability; }

double Random::uniform(double low, double high) {
  return low + (high - low) * (static_cast<double>(bits() >> 11) * 0x1p-53);
}

float Random::normal() {
  return static_cast<float>(uniform(-1, 1) + uniform(-1, 1) + uniform(-1, 1));
}

float Random::special() {
  constexpr float kMagnitudes[] = {
      0.0F,        0x1p-149F,      0x1p-133F,  0x1.8p-128F, 0x1.fffffcp-127F,
      0x1p-126F,   0x1p-64F,       0x1p-25F,   0x1p-24F,    0x1p-14F,
      1.0F,        0x1.01p0F,      0x1.002p0F, 17.0F,       20.0F,
      87.0F,       87.5F,          88.5F,      89.0F,       103.0F,
      104.5F,      126.5F,         128.0F,     150.0F,      65504.0F,
      65520.0F,    105615.0F,      0x1p64F,    0x1p126F,    0x1p127F,
      0x1.fep127F, 0x1.fffffep127F};
  const auto sign = static_cast<uint32_t>(bits()) & 0x80000000;
  if (chance(0.15)) return std::bit_cast<float>(static_cast<uint32_t>(bits()));
  if (chance(0.15)) {
    return std::bit_cast<float>(sign | pick({0x7F800000U, 0x7F800000U, 0x7FC00000U, 0x7F810001U}));
  }
  const float magnitude = kMagnitudes[between(0, std::ssize(kMagnitudes) - 1)];
  return sign != 0 ? -magnitude : magnitude;
}

int64_t Random::length(int64_t most) {
  if (chance(0.015)) return 0;
  if (most < 8 || chance(0.5)) return between(1, most);
  const int64_t unit = std::min(most, pick<int64_t>({8, 16, 32, 64}));
  return std::min(most, unit * between(1, most / unit) + pick({-1, 0, 0, 1}));
}

}  // namespace lastbit::test
