#include "generator/fill.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>

#include "cases/text.hpp"
#include "generator/random.hpp"
#include "generator/weights.hpp"

namespace lastbit::cases {
namespace {

/// How many of a float32's fraction bits a dtype lacks.
int dropped_bits(DType dtype) { return 23 - info_of(dtype).fraction_bits; }

float widened(DType dtype, uint32_t bits) { return static_cast<float>(value_of(dtype, bits)); }

class Filler {
 public:
  Filler(const InputPlan& plan, DType dtype, const Tensor& view, const Aim& aim)
      : plan_(plan),
        aim_(aim),
        dtype_(dtype),
        size_(view.size()),
        width_(view.width()),
        slab_(view.rank > 1 ? view.strides[0] : size_),
        // A cosine and its sine share their angle.
        random_(aim.seed, plan.is_table() ? "angle" : plan.name) {
    for (int64_t covered = 1; covered < width_; covered *= 4) key_scale_ /= 2;
  }

  float at(int64_t position) {
    Fill fill = plan_.fill;
    if (fill == Fill::gate_and_value) {
      fill = position % width_ < width_ / 2 ? Fill::gate : Fill::factor;
    }
    const float value = ordinary(fill);
    switch (aim_.values) {
      case Values::special:
        return random_.below(16) == 0 ? special(fill, position) : value;
      case Values::subnormal:
        return shrunk(fill, value);
      case Values::ties:
        return aimed_at_tie(fill, value);
      case Values::small:
        return fill == Fill::data || fill == Fill::key ? 0x1p-10F * value : value;
      case Values::slow:
        return fill == Fill::log_decay ? 0x1p-7F * value : value;
      case Values::shifted:
        return shifted(fill, position, value);
      case Values::outliers:
        return fill == Fill::data || fill == Fill::logit ? outlier_factor(position) * value : value;
      default:
        return value;
    }
  }

 private:
  float ordinary(Fill fill) {
    switch (fill) {
      case Fill::gate:
      case Fill::logit:
        return 3 * random_.bell();
      case Fill::factor:
      case Fill::offset:
        return 0.5F * random_.bell();
      case Fill::cosine:
        return evaluate(Function::cos_precise, 7 * random_.uniform());
      case Fill::sine:
        return evaluate(Function::sin_precise, 7 * random_.uniform());
      case Fill::key:
        return key_scale_ * random_.bell();
      case Fill::log_decay:
        return -0.25F * std::abs(random_.bell());
      case Fill::fraction:
        return random_.uniform();
      case Fill::mask:
        return random_.below(4) == 0 ? -std::numeric_limits<float>::infinity() : random_.bell();
      default:
        return random_.bell();
    }
  }

  /// Values that would wipe out a sum or a state keep to the tensor's last eighth, and parameters
  /// have none: most outputs stay finite.
  float special(Fill fill, int64_t position) {
    const float sign = random_.below(2) == 0 ? 1.0F : -1.0F;
    if (fill == Fill::log_decay) return sign > 0 ? 0.0F : -200.0F;
    const float tiny = smallest_normal(dtype_);
    const float least = widened(dtype_, 1);
    const float infinity = std::numeric_limits<float>::infinity();
    const float largest = widened(dtype_, bits_of(dtype_, infinity) - 1);
    // The middle ones are where softplus, exp and the sigmoids change their regime.
    const float values[] = {0,  least, tiny - least, tiny, 1,       17,       20, 20.125F,
                            87, 87.5F, 89,           104,  largest, infinity, NAN};
    int64_t count = fill == Fill::gate || fill == Fill::logit ? 12 : 5;
    const bool is_activation = plan_.storage == Storage::main || plan_.storage == Storage::stream;
    if (is_activation && position >= size_ - size_ / 8) count = std::ssize(values);
    const float value = values[random_.below(count)];
    return std::isnan(value) ? std::bit_cast<float>(kNan32) : sign * value;
  }

  /// As far as leaves the values a few distinct levels. Even bf16's is past the range of exp.
  float shifted(Fill fill, int64_t position, float value) const {
    if (fill != Fill::data && fill != Fill::logit && fill != Fill::mask) return value;
    const auto distance = static_cast<float>(3 << std::min(info_of(dtype_).fraction_bits, 10)) / 2;
    return value + (position / slab_ % 2 == 0 ? -distance : distance);
  }

  float outlier_factor(int64_t position) {
    if (random_.below(1024) == 0) return 256;
    return position % width_ % 61 == 5 ? 64 : 1;
  }

  float shrunk(Fill fill, float value) const {
    const bool adds_up = fill == Fill::data || fill == Fill::gate || fill == Fill::offset;
    return adds_up ? value * smallest_normal(aim_.rounded_to) : value;
  }

  float aimed_at_tie(Fill fill, float value) {
    const int dropped = dropped_bits(aim_.rounded_to);
    const bool is_wider = dropped_bits(dtype_) < dropped;
    const auto bits = std::bit_cast<uint32_t>(value);
    const auto nudged = [&](uint32_t centre) {
      if (!is_wider || value == 0) return std::bit_cast<float>(centre);
      const auto step = static_cast<uint32_t>(random_.below(3) - 1);
      return std::bit_cast<float>(centre + (step << dropped_bits(dtype_)));
    };
    if (fill == Fill::factor || fill == Fill::cosine || fill == Fill::sine) {
      // Three significant bits: a product then has at most three too many, and is often a tie.
      return nudged(bits >> 21 << 21);
    }
    if (dropped == 0) return value;
    if (fill == Fill::gate) return nearest_to_tie(aim_.activation, fill, value);
    if (fill == Fill::logit) return nearest_to_tie(Function::sigmoid_fast, fill, value);
    if (fill != Fill::data || !is_wider) return value;
    return nudged((bits >> dropped << dropped) | (uint32_t{1} << (dropped - 1)));
  }

  /// Of several draws, the one whose result is hardest to round.
  float nearest_to_tie(Function function, Fill fill, float best) {
    constexpr int kDraws = 32;
    const int32_t half = 1 << (dropped_bits(aim_.rounded_to) - 1);
    int32_t least = half + 1;
    for (int draw = 0; draw < kDraws; ++draw) {
      const float x = widened(dtype_, bits_of(dtype_, ordinary(fill)));
      const int32_t rest = std::bit_cast<int32_t>(evaluate(function, x)) & (2 * half - 1);
      if (std::abs(rest - half) >= least) continue;
      least = std::abs(rest - half);
      best = x;
    }
    return best;
  }

  const InputPlan& plan_;
  const Aim& aim_;
  DType dtype_;
  int64_t size_;
  int64_t width_;
  int64_t slab_;  // The elements for one index of the first axis.
  Random random_;
  float key_scale_ = 0.75F;
};

Array index_array(const std::vector<int64_t>& values, const Dims& shape) {
  Array array = Array::allocate(DType::i32, shape);
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] > INT32_MAX) fail("expected offsets within int32, got ", values[i]);
    array.set_bits(static_cast<int64_t>(i), static_cast<uint64_t>(values[i]));
  }
  return array;
}

}  // namespace

Array random_input(const InputPlan& plan, DType dtype, const Dims& shape, const Aim& aim) {
  Array array = Array::allocate(dtype, shape);
  Filler filler(plan, dtype, array.view, aim);
  const int64_t size = array.size();
  for (int64_t i = 0; i < size; ++i) array.set_bits(i, bits_of(dtype, filler.at(i)));
  return array;
}

int64_t row_bytes_of(WeightFormat format, int64_t terms) {
  const detail::weights::Format blocks = detail::weights::format_of(format);
  if (terms % blocks.terms != 0) {
    fail("K: expected a multiple of ", blocks.terms, " for ", name_of(format), ", got ", terms);
  }
  return terms / blocks.terms * blocks.bytes;
}

Array random_weights(WeightFormat format, WeightLayout layout, const Dims& shape, const Aim& aim,
                     std::string_view name) {
  const Array array = Array::allocate(DType::u8, shape);
  Random random(aim.seed, name);
  BlockDraws(format, random)
      .fill({reinterpret_cast<uint8_t*>(array.bytes.writable()), array.bytes.size()},
            aim.values == Values::special);
  if (layout != WeightLayout::gguf) {
    require(pack_weights({.weight = array.view, .packed = array.view, .format = format}));
  }
  return array;
}

Array model_table(Fill fill, DType dtype, const Dims& shape, Repetition repetition, int64_t first) {
  constexpr float kLogBase = 9.2103404F;  // Of kRotaryBase.
  Array table = Array::allocate(dtype, shape);
  const int64_t width = table.view.width();
  const int64_t count = repetition == Repetition::none ? width : (width + 1) / 2;
  for (int64_t i = 0, size = table.size(); i < size; ++i) {
    const int64_t column = i % width;
    const int64_t frequency = repetition == Repetition::pairs ? column / 2 : column % count;
    const int64_t position = first + i / width;  // A batch's sequences follow each other.
    const float share = static_cast<float>(frequency) / static_cast<float>(count);
    const float angle =
        static_cast<float>(position) * evaluate(Function::exp_precise, -kLogBase * share);
    const Function function = fill == Fill::cosine ? Function::cos_precise : Function::sin_precise;
    table.set_bits(i, bits_of(dtype, evaluate(function, angle)));
  }
  return table;
}

Array offsets_of(const std::vector<int64_t>& lengths) {
  std::vector<int64_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return index_array(offsets, {std::ssize(offsets)});
}

std::vector<int64_t> random_lengths(int64_t tokens, int64_t seed) {
  Random random(seed, "cu_seqlens");
  const int64_t first = random.below(tokens / 2 + 1);
  const int64_t third = random.below(tokens - first + 1);
  return {first, 0, third, tokens - first - third};
}

Array random_sequence_ids(const Dims& shape, int64_t seed) {
  Random random(seed, "seq_idx");
  const int64_t tokens = shape.values[1];
  std::vector<int64_t> ids(static_cast<size_t>(checked_size(shape)));
  int64_t id = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    const int64_t token = static_cast<int64_t>(i) % tokens;
    id = token == 0 ? 0 : id + (random.below(6) == 0 ? 1 : 0);
    ids[i] = token < tokens - tokens / 8 ? id : -1;
  }
  return index_array(ids, shape);
}

Array random_slots(const Dims& shape, int64_t slots, int64_t pad_slot, int64_t seed) {
  Random random(seed, "state_indices");
  std::vector<int64_t> order(static_cast<size_t>(checked_size({slots})));
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = order.size(); i > 1; --i) {
    std::swap(order[i - 1], order[static_cast<size_t>(random.below(static_cast<int64_t>(i)))]);
  }
  std::erase(order, pad_slot);
  order.resize(static_cast<size_t>(checked_size(shape)));
  const int64_t columns = shape.rank == 2 ? shape.values[1] : 1;
  if (shape.values[0] >= 3) std::fill_n(order.begin() + columns, columns, pad_slot);
  return index_array(order, shape);
}

Array random_indices(const char* name, const Dims& shape, int64_t least, int64_t count,
                     int64_t seed) {
  Random random(seed, name);
  std::vector<int64_t> values(static_cast<size_t>(checked_size(shape)));
  for (int64_t& value : values) value = least + random.below(std::max<int64_t>(count, 1));
  return index_array(values, shape);
}

}  // namespace lastbit::cases
