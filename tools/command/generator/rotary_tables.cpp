#include "generator/fill.hpp"

namespace lastbit::cases {

Array model_table(Fill fill, DType dtype, const Dims& shape, Repetition repetition) {
  constexpr float kLogBase = 9.2103404F;  // Of 10,000.
  Array table = Array::allocate(dtype, shape);
  const int64_t width = table.view.width();
  const int64_t count = repetition == Repetition::none ? width : (width + 1) / 2;
  for (int64_t i = 0, size = table.size(); i < size; ++i) {
    const int64_t column = i % width;
    const int64_t frequency = repetition == Repetition::pairs ? column / 2 : column % count;
    const int64_t position = i / width;  // Each sequence of a batch goes on where the last ended.
    const float share = static_cast<float>(frequency) / static_cast<float>(count);
    const float angle =
        static_cast<float>(position) * evaluate(Function::exp_precise, -kLogBase * share);
    const Function function = fill == Fill::cosine ? Function::cos_precise : Function::sin_precise;
    table.set_bits(i, bits_of(dtype, evaluate(function, angle)));
  }
  return table;
}

}  // namespace lastbit::cases
