#pragma once

// Weights for the tests of the family quantized_matmul.

#include <vector>

#include "generator/weights.hpp"
#include "lastbit/names.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {

inline constexpr WeightLayout kWeightLayouts[] = {WeightLayout::gguf, WeightLayout::packed_1};

inline std::vector<WeightFormat> weight_formats() {
  std::vector<WeightFormat> formats(names(WeightFormat{}).size());
  for (size_t i = 0; i < formats.size(); ++i) formats[i] = static_cast<WeightFormat>(i);
  return formats;
}

inline WeightFormat any_format(Random& random) {
  return static_cast<WeightFormat>(random.between(0, std::ssize(names(WeightFormat{})) - 1));
}

inline int64_t block_terms(WeightFormat format) { return detail::weights::format_of(format).terms; }

/// Rounded up to whole blocks.
inline int64_t whole_terms(WeightFormat format, int64_t terms) {
  return (terms + block_terms(format) - 1) / block_terms(format) * block_terms(format);
}

inline Dims with_axis(Dims shape, int64_t length) {
  shape.values[shape.rank++] = length;
  return shape;
}

/// In the layout `gguf`; `rows` are the axes before the bytes.
inline Array drawn_weights(Random& random, WeightFormat format, const Dims& rows, int64_t terms,
                           bool special = false) {
  const int64_t bytes = terms / block_terms(format) * detail::weights::format_of(format).bytes;
  const Array weight = blank(DType::u8, with_axis(rows, bytes));
  cases::Random draws(static_cast<int64_t>(random.bits() >> 1));
  cases::BlockDraws(format, draws)
      .fill({static_cast<uint8_t*>(weight.data), static_cast<size_t>(weight.size())}, special);
  return weight;
}

/// A copy of such weights.
inline Array in_layout(const Tensor& weight, WeightFormat format, WeightLayout layout) {
  if (layout == WeightLayout::gguf) return copy_of(weight);
  const Call call = call_of(PackWeightsArgs{.weight = weight, .format = format});
  return copy_of(result_of(described(call)).output("packed"));
}

/// For a sweep, at times with special scales.
inline Tensor weights_of(Source& source, WeightFormat format, WeightLayout layout, const Dims& rows,
                         int64_t terms) {
  const Array weight = drawn_weights(source, format, rows, terms, source.chance(0.2));
  return source.keep(in_layout(weight, format, layout));
}

inline Array indices_below(Random& random, const Dims& shape, int64_t count) {
  const Array indices = blank(random.index_dtype(), shape);
  for (int64_t i = 0; i < indices.size(); ++i) {
    set_bits(indices, i, static_cast<uint64_t>(random.between(0, count - 1)));
  }
  return indices;
}

}  // namespace lastbit::test
