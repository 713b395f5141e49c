#include "cases/reshape.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "cases/blueprint.hpp"
#include "cases/compute.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

using Sizes = std::map<std::string, int64_t>;

Array reshaped(const Array& array, const Dims& shape) {
  Array result = Array::over(array.bytes, array.dtype(), shape);
  result.foreign = array.foreign;
  return result;
}

/// The numbers of elements at which an axis begins.
std::set<int64_t> boundaries(const Dims& shape) {
  std::set<int64_t> found = {1};
  for (int axis = 0; axis < shape.rank; ++axis) found.insert(*found.rbegin() * shape.values[axis]);
  return found;
}

/// [D, 1, W] or [W, 1, D], as [W, D].
std::optional<Array> as_taps(const Array& array, int64_t channels) {
  if (array.view.rank != 3 || array.view.shape[1] != 1) return std::nullopt;
  const Array matrix = reshaped(array, {array.view.shape[0], array.view.shape[2]});
  return array.view.shape[0] == channels ? Array::gather(matrix.view.transpose(0, 1)) : matrix;
}

/// The array's longer axes in the places of `lengths`, as far back as they fit.
std::optional<Array> with_unit_axes(const Array& array, const Texts& lengths, const Sizes& sizes) {
  std::vector<int64_t> longer(array.view.shape, array.view.shape + array.view.rank);
  std::erase(longer, 1);
  const auto rank = static_cast<int>(lengths.size());
  for (unsigned places = 0; places < 1U << rank; ++places) {
    if (std::popcount(places) != std::ssize(longer)) continue;
    Dims shape;
    bool fits = true;
    auto next = longer.begin();
    for (const std::string& length : lengths) {
      const int64_t value = (places >> (rank - 1 - shape.rank) & 1) != 0 ? *next++ : 1;
      fits = fits && (!sizes.contains(length) || sizes.at(length) == value);
      shape.values[shape.rank++] = value;
    }
    if (fits) return reshaped(array, shape);
  }
  return std::nullopt;
}

/// With a batch of one in front of each input that lacks that axis, as [T, H, D] does.
Case with_batch_axes(Case contents) {
  const auto& shapes = blueprint_of(*contents.operation).shapes;
  for (auto& [name, array] : contents.inputs) {
    const auto lengths = shapes.find(name);
    if (lengths == shapes.end() || std::ssize(lengths->second) != array.view.rank + 1) continue;
    if (lengths->second[0] != "B") continue;
    Dims shape{1};
    for (int axis = 0; axis < array.view.rank; ++axis)
      shape.values[shape.rank++] = array.view.shape[axis];
    array = reshaped(array, shape);
  }
  return contents;
}

bool has_valid_inputs(const Case& contents) {
  return is_valid({contents.operation, contents.params, contents.inputs});
}

void reshape_parameters(Case& contents) {
  Sizes sizes = {{"1", 1}};
  for (const InputPlan& plan : blueprint_of(*contents.operation).inputs) {
    const auto found = contents.inputs.find(plan.name);
    if (found == contents.inputs.end()) continue;
    Array& array = found->second;
    const Texts& lengths = blueprint_of(*contents.operation).shapes.at(plan.name);
    const bool is_single_scale = plan.storage == Storage::f32 && array.size() == 1;
    if (plan.storage != Storage::parameter && !is_single_scale) {
      for (int axis = 0; axis < array.view.rank && array.view.rank == std::ssize(lengths); ++axis) {
        sizes.emplace(lengths[static_cast<size_t>(axis)], array.view.shape[axis]);
      }
    } else if (plan.nouns[0] == "tap") {
      if (sizes.contains(lengths[1])) array = as_taps(array, sizes[lengths[1]]).value_or(array);
    } else {
      array = with_unit_axes(array, lengths, sizes).value_or(array);
    }
  }
}

}  // namespace

std::optional<Array> regrouped(const Array& array, const Dims& shape) {
  if (checked_size(shape) != array.size()) return std::nullopt;
  if (array.size() == 0 && array.view.rank != 1) return std::nullopt;
  const std::set<int64_t> theirs = boundaries(array.view.dims());
  const std::set<int64_t> ours = boundaries(shape);
  if (!std::ranges::includes(ours, theirs) && !std::ranges::includes(theirs, ours))
    return std::nullopt;
  return reshaped(array, shape);
}

void reshape_inputs(Case& contents) {
  if (has_valid_inputs(contents)) return;
  Case batched = with_batch_axes(contents);
  reshape_parameters(contents);
  if (has_valid_inputs(contents)) return;
  if (!has_valid_inputs(batched)) reshape_parameters(batched);
  if (has_valid_inputs(batched)) contents = batched;
}

void reshape_outputs(Case& contents) {
  if (is_valid(contents)) return;
  for (auto& [name, array] : contents.outputs) {
    const std::optional<Tensor> expected = described_output(contents, name);
    if (!expected) continue;
    if (expected->rank == 2 && output_nouns(*contents.operation, name, 2)[0] == "tap") {
      array = as_taps(array, expected->width()).value_or(array);
    }
    // With as many axes, other lengths are a fault or another layout.
    if (array.view.rank != expected->rank)
      array = regrouped(array, expected->dims()).value_or(array);
  }
}

Tensor in_layout(const Tensor& ours, const Layout& layout) {
  Tensor theirs = ours;
  for (size_t axis = 0; axis < layout.size(); ++axis) {
    theirs.shape[axis] = ours.shape[layout[axis]];
    theirs.strides[axis] = ours.strides[layout[axis]];
  }
  return theirs;
}

Tensor from_layout(const Tensor& theirs, const Layout& layout) {
  Layout inverse(layout.size());
  for (size_t axis = 0; axis < layout.size(); ++axis) {
    inverse[static_cast<size_t>(layout[axis])] = static_cast<int>(axis);
  }
  return in_layout(theirs, inverse);
}

}  // namespace lastbit::cases
