#pragma once

#include <cstdint>
#include <vector>

#include "cases/blueprint.hpp"
#include "generator/generate.hpp"

namespace lastbit::cases {

/// What the values of a case's inputs aim at.
struct Aim {
  Values values;
  int64_t seed;
  DType rounded_to;     // The dtype whose ties and subnormals matter.
  Function activation;  // What a Fill::gate goes through.
};

Array random_input(const InputPlan& plan, DType dtype, const Dims& shape, const Aim& aim);

/// The bytes that `terms` weights take. It refuses a part of a block.
int64_t row_bytes_of(WeightFormat format, int64_t terms);
/// For a Fill::blocks.
Array random_weights(WeightFormat format, WeightLayout layout, const Dims& shape, const Aim& aim,
                     std::string_view name = "weight");

/// Where a table's row has each angle: once, in both halves, or in neighbouring pairs.
enum class Repetition : uint8_t { none, halves, pairs };
inline constexpr float kRotaryBase = 10000;
/// The cosines or sines that a model with that base has, a row for each position from `first` on.
Array model_table(Fill fill, DType dtype, const Dims& shape, Repetition repetition,
                  int64_t first = 0);

/// The offsets of sequences of these lengths.
Array offsets_of(const std::vector<int64_t>& lengths);
/// Four lengths that add up to `tokens`; the second is 0.
std::vector<int64_t> random_lengths(int64_t tokens, int64_t seed);
/// Runs of equal ids, and padding at the end of each row.
Array random_sequence_ids(const Dims& shape, int64_t seed);
/// Distinct slots other than `pad_slot`. From three rows on, the second is padding.
Array random_slots(const Dims& shape, int64_t slots, int64_t pad_slot, int64_t seed);
/// Each is one of the `count` numbers from `least` on.
Array random_indices(const char* name, const Dims& shape, int64_t least, int64_t count,
                     int64_t seed);

}  // namespace lastbit::cases
