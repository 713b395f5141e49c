#include "support/sweep.hpp"

#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace lastbit::test {
namespace {

struct Entry {
  std::string_view operation;
  Generator generator;
};

std::vector<Entry>& registry() {
  static std::vector<Entry> entries;
  return entries;
}

int scaled(int count) {
  const char* scale = std::getenv("LASTBIT_SWEEP_SCALE");
  if (scale == nullptr) return count;
  char* end = nullptr;
  const double factor = std::strtod(scale, &end);
  if (*end != '\0' || !(factor > 0 && factor <= 1e6)) {
    throw std::invalid_argument(
        std::string("LASTBIT_SWEEP_SCALE: expected a number above 0 and up to 1e6, got ") + scale);
  }
  return static_cast<int>(std::ceil(count * factor));
}

/// The reference is slow and has no tiles, so large calls need not repeat it.
std::vector<Setting> settings_for(bool large) {
  std::vector<Setting> settings = all_settings();
  std::erase_if(settings, [&](const Setting& setting) {
    return large && setting.context.backend == Backend::scalar;
  });
  return settings;
}

void sweep_size(Generator generator, bool large, int calls) {
  const std::vector<Setting> settings = settings_for(large);
  for (int seed = 0; seed < calls; ++seed) {
    INFO("seed ", seed, ", large ", large);
    Source source(static_cast<uint64_t>(seed), large);
    if (!CHECK_OK(agreement_fault(generator(source), source, settings))) return;
  }
}

}  // namespace

Source::Source(uint64_t seed, bool large)
    : Random(2 * seed + (large ? 1 : 0)),
      large(large),
      special_share_(large ? pick({0.0, 0.0, 1e-4}) : pick({0.0, 0.0, 0.002, 0.02, 0.4})) {}

Tensor Source::values(DType dtype, const Dims& shape, float deviation) {
  return keep(test::normal(*this, dtype, shape, deviation, special_share_));
}

Dims Source::rows_shape(int least_rank) {
  if (large) {
    const auto width = pick<int64_t>({33, 1152, 3072, 4097, 5120, 14336, 70001, 131072});
    return {between(1, 2), between(1, 131072 / width), width};
  }
  Dims shape;
  shape.rank = chance(0.7) ? 2 : static_cast<int>(between(least_rank, kMaxRank));
  for (int axis = 0; axis < shape.rank; ++axis) {
    shape.values[axis] = length(axis + 1 < shape.rank ? 12 / shape.rank : 400 / shape.rank);
  }
  return shape;
}

Tensor Source::keep(const Array& array) { return kept_.emplace_back(array); }

Generator find_generator(const Operation& operation) {
  for (const Entry& entry : registry()) {
    if (entry.operation == operation.name) return entry.generator;
  }
  return nullptr;
}

bool register_generator(const char* operation, Generator generator) {
  registry().push_back({operation, generator});
  return true;
}

void sweep(Generator generator, int small_calls, int large_calls) {
  sweep_size(generator, false, scaled(small_calls));
  sweep_size(generator, true, scaled(large_calls));
}

}  // namespace lastbit::test
