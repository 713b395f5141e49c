#include "problem.hpp"

#include <cmath>
#include <numbers>

#include "cases/reshape.hpp"
#include "element.hpp"
#include "generator/fill.hpp"
#include "generator/random.hpp"
#include "ops/quantized_matmul/formats.hpp"

namespace lastbit::bench {
namespace {

using cases::Array;

/// The first values of an input's array: at most about a million, which a larger one repeats.
Array values_of(const WorkloadTensor& input, const Tensor& array, const Sizes& sizes,
                int64_t seed) {
  if (input.values == "cosine" || input.values == "sine") {
    return model_table(input.values == "sine" ? cases::Fill::sine : cases::Fill::cosine,
                       array.dtype, array.dims(), cases::Repetition::halves, kFirstPosition);
  }
  const bool is_flat = input.values == "uniform";
  if (!is_flat && input.values != "normal") {
    cases::fail(input.name, ": expected normal, uniform, cosine or sine, got ", input.values);
  }
  constexpr int64_t kPrimePeriod = 1048573;
  constexpr float kBellDeviation = 2 * std::numbers::inv_sqrt3_v<float>;
  const float times = input.scaled ? static_cast<float>(sizes.at("times")) : 1;
  const float low = is_flat ? input.numbers.at(0) : 0;
  const float scale = ((input.numbers.empty() ? 1 : input.numbers.back()) - low) * times;
  cases::Random random(seed);
  Array values = Array::allocate(array.dtype, {std::min(array.size(), kPrimePeriod)});
  for (int64_t i = 0, size = values.size(); i < size; ++i) {
    const float value =
        input.spiked && random.below(100) == 0
            ? 80 * (1 + random.uniform())
            : low * times + scale * (is_flat ? random.uniform() : random.bell() / kBellDeviation);
    values.set_bits(i, is_float(array.dtype) ? cases::bits_of(array.dtype, value)
                                             : static_cast<uint32_t>(value));
  }
  return values;
}

/// Fills weights, whose rows are dense but may lie apart. Large ones repeat whole panels.
void fill_blocks(const Workload& workload, const Tensor& weight, int64_t seed) {
  using detail::weights::kPanelRows;
  constexpr int64_t kMostRows = int64_t{13} * kPanelRows;
  const auto& options = workload.options;
  const auto format = cases::parse_name<WeightFormat>("format", options.at("format"));
  const auto layout = options.contains("layout")
                          ? cases::parse_name<WeightLayout>("layout", options.at("layout"))
                          : WeightLayout::gguf;
  const int64_t in_matrix = weight.shape[weight.rank - 2];
  const int64_t rows = in_matrix % kPanelRows == 0 ? kMostRows : in_matrix;
  const Array drawn = random_weights(format, layout, {rows, weight.width()},
                                     cases::Aim{cases::Values::normal, seed, {}, {}});
  const auto width = static_cast<size_t>(weight.width());
  for (int64_t row = 0; row < weight.rows(); ++row) {
    drawn.bytes.view.copy(static_cast<char*>(weight.data) + detail::row_offset(weight, row), width,
                          static_cast<size_t>(row % rows) * width);
  }
}

/// Repeats the values up to the end of a contiguous tensor.
void fill(const Tensor& array, const Array& values) {
  const auto total = static_cast<size_t>(bytes_of(array));
  for (size_t start = 0; start < total; start += values.bytes.size()) {
    values.bytes.view.copy(static_cast<char*>(array.data) + start, total - start);
  }
}

/// How a tensor lies in a contiguous array.
class Placement {
 public:
  Placement(const WorkloadTensor& tensor, const Sizes& sizes)
      : tensor_(tensor), margin_(tensor.sliced ? sizes.at("margin") : 0) {
    for (const char digit : tensor.order) order_.push_back(digit - '0');
  }

  Tensor allocate(Arena& arena, DType dtype, const Dims& shape) const {
    Dims stored = cases::in_layout(Tensor::contiguous(nullptr, dtype, shape), order_).dims();
    int64_t& width = stored.values[stored.rank - 1];
    width = margin_ + tensor_.parts * width;
    return arena.allocate(dtype, stored);
  }

  Tensor view_of(const Tensor& array) const {
    const int64_t width = (array.width() - margin_) / tensor_.parts;
    const int64_t begin = margin_ + tensor_.part * width;
    return cases::from_layout(array.slice(-1, begin, begin + width), order_);
  }

 private:
  const WorkloadTensor& tensor_;
  int64_t margin_;  // Unused elements at the start of each row.
  cases::Layout order_;
};

Call with_options(const Row& row) {
  cases::Case contents{find_operation(row.workload->op)};
  if (!row.math.empty()) contents.set_option("math", row.math);
  for (const auto& [name, text] : row.workload->options) {
    contents.set_option(name, row.sizes.contains(text) ? cases::concat(row.sizes.at(text)) : text);
  }
  return bind_inputs(contents);
}

}  // namespace

Problem::Problem(const Row& row, Arena& arena) : call(with_options(row)) {
  int64_t seed = row.seed;
  Tensor array;  // Inputs that lie side by side share the first one's.
  for (const WorkloadTensor& tensor : row.workload->tensors) {
    const Placement place(tensor, row.sizes);
    if (tensor.is_output) {
      Call described = call;
      require(described.describe_outputs());
      const Tensor& wanted = *described.output(tensor.name);
      *call.output(tensor.name) = place.view_of(place.allocate(arena, wanted.dtype, wanted.dims()));
      continue;
    }
    if (tensor.part == 0) {
      const DType dtype =
          tensor.dtype.empty() ? row.dtype : cases::parse_name<DType>("dtype", tensor.dtype);
      array =
          place.allocate(arena, dtype, cases::shape_of(call.operation(), tensor.name, row.sizes));
      ++seed;
      if (tensor.values == "blocks") {
        fill_blocks(*row.workload, place.view_of(array), seed);
      } else {
        fill(array, values_of(tensor, array, row.sizes, seed));
      }
      if (tensor.restored) {
        const Tensor saved = arena.allocate(array.dtype, array.dims());
        fill(saved, Array::borrow(array));
        saved_states_.emplace_back(array, Array::borrow(saved));
      }
    }
    *call.input(tensor.name) = place.view_of(array);
    if (!tensor.successor.empty()) *call.output(tensor.successor) = *call.input(tensor.name);
  }
  if (row.workload->is_large()) verified_cuts = row.workload->cuts;
}

void Problem::restore() const {
  for (const auto& [state, saved] : saved_states_) fill(state, saved);
}

int64_t Problem::bytes_moved() const {
  int64_t bytes = 0;
  for (const TensorField& field : call.operation().tensors) {
    bytes += bytes_of(call.tensor(field)) * (field.role == Role::inout ? 2 : 1);
  }
  return bytes;
}

Call Problem::part(const std::vector<Cut>& cuts, double position) const {
  Call sliced = call;
  for (const Cut& cut : cuts) {
    const int64_t index = std::llround(position * static_cast<double>(cut.parts - 1));
    for (const TensorField& field : call.operation().tensors) {
      Tensor& tensor = sliced.tensor(field);
      const Texts& lengths = cases::blueprint_of(call.operation()).shapes.at(field.name);
      const auto axis = std::ranges::find_first_of(lengths, cut.axes) - lengths.begin();
      if (!tensor.present() || axis == std::ssize(lengths)) continue;
      const int64_t length = tensor.shape[axis];
      tensor = tensor.slice(static_cast<int>(axis), length * index / cut.parts,
                            length * (index + 1) / cut.parts);
    }
  }
  return sliced;
}

}  // namespace lastbit::bench
