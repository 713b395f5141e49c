// Finds the constants in simd/math/logistic/formulas.hpp: ones for which its cheap formulas round
// as SiLU does on every 16-bit input in their range. Build it against the library with
// -ffp-contract=off.

#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "lastbit/lastbit.hpp"

namespace {

using lastbit::Function;
using Constants = std::array<float, 6>;

struct Sample {
  float x;
  uint16_t expected;
};

uint16_t narrow(bool f16, float value) {
  return f16 ? lastbit::float_to_f16(value) : lastbit::float_to_bf16(value);
}

uint16_t estimate(bool f16, const Constants& c, float x) {
  constexpr float kShift = 0x1.8p23F + 127;
  const float shifted = std::fma(x, c[0], kShift);
  const float r = std::fma(x, c[0], kShift - shifted);
  const auto scale = std::bit_cast<float>(std::bit_cast<uint32_t>(shifted) << 23);
  if (f16) {
    float p = c[5];
    for (const float next : {c[4], c[3], c[2], c[1], 1.0F}) p = std::fma(p, r, next);
    return lastbit::float_to_f16(x / std::fma(p, scale, 1.0F));
  }
  const float even = std::fma(r, r, c[1]);
  const float below = std::fma(-r, c[2], even);
  const float y = x * below / std::fma(std::fma(r, c[2], even), scale, below);
  return static_cast<uint16_t>((std::bit_cast<uint32_t>(y) + 0x7FFF) >> 16);
}

/// The inputs whose result lies so near a rounding boundary that the constants matter.
std::vector<Sample> close_calls(bool f16, const std::vector<Function>& flavours) {
  std::vector<Sample> samples;
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    const float x =
        (f16 ? lastbit::f16_to_float : lastbit::bf16_to_float)(static_cast<uint16_t>(bits));
    if (!(std::fabs(x) <= 80) || std::fabs(x) < 0x1p-125F) continue;
    for (const Function silu : flavours) {
      const float y = lastbit::evaluate(silu, x);
      constexpr float kSlack = 5e-5F;
      if (narrow(f16, y * (1 + kSlack)) != narrow(f16, y * (1 - kSlack)))
        samples.push_back({x, narrow(f16, y)});
    }
  }
  return samples;
}

/// A random walk from the minimax constants, by at most `reach` units in each one's last place.
void search(bool f16, const std::vector<Function>& flavours, Constants best,
            const std::array<uint32_t, 6>& reach) {
  const std::vector<Sample> samples = close_calls(f16, flavours);
  std::mt19937 random(1);  // NOLINT(*-seed): the result must be reproducible.
  size_t fewest = samples.size();
  for (int trial = 0; trial < 2000000 && fewest > 0; ++trial) {
    Constants tried = best;
    for (size_t i = 0; i < tried.size(); ++i) {
      const auto step = static_cast<uint32_t>(random() % (2 * reach[i] + 1)) - reach[i];
      tried[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(tried[i]) + step);
    }
    size_t misses = 0;
    for (const Sample& sample : samples) {
      if (estimate(f16, tried, sample.x) != sample.expected && ++misses > fewest) break;
    }
    if (misses <= fewest) {
      fewest = misses;
      best = tried;
    }
  }
  std::printf("%s:", f16 ? "f16" : "bf16");
  for (const float constant : best) std::printf(" %aF", constant);
  for (const Sample& sample : samples) {
    if (estimate(f16, best, sample.x) != sample.expected)
      std::printf("\n  misses 0x%04X", narrow(f16, sample.x));
  }
  std::printf("\n");
}

}  // namespace

int main() {
  search(false, {Function::silu_fast, Function::silu_precise, Function::silu_portable},
         {-0x1.715476p0F, 25.0264F, 8.67355F}, {1, 30, 30});
  const Constants minimax{-0x1.715476p0F, 0x1.62E42Ap-1F, 0x1.EBF9BCp-3F,
                          0x1.C6B752p-5F, 0x1.3CEA88p-7F, 0x1.5BBA14p-10F};
  const std::array<uint32_t, 6> reach{1, 3, 30, 200, 2000, 20000};
  // In f16 the fast flavour differs from the others at two inputs.
  search(true, {Function::silu_fast}, minimax, reach);
  search(true, {Function::silu_precise, Function::silu_portable}, minimax, reach);
}
