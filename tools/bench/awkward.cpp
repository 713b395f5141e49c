#include "awkward.hpp"

#include <algorithm>
#include <map>

#include "generator/lengths.hpp"
#include "generator/random.hpp"

namespace lastbit::bench {
namespace {

using cases::Random;
using Sizes = std::map<std::string, int64_t>;

constexpr std::array kLaterDTypes{DType::bf16, DType::f16, DType::f32};

int64_t evaluate(const char* expression, const Sizes& sizes) {
  return cases::evaluate_length(expression, [&](const std::string& term) -> int64_t {
    return sizes.contains(term) ? sizes.at(term) : std::stoll(term);
  });
}

template <class List>
const auto& pick(const List& list, Random& random) {
  return list[static_cast<size_t>(random.below(std::ssize(list)))];
}

/// Adds the sizes that are not given. Each has its own stream, so both calls draw alike what their
/// sketches share.
Sizes draw_sizes(const Sketch& sketch, int64_t seed, Sizes sizes = {}) {
  for (const SketchSize& size : sketch.sizes) {
    Random random(seed, size.name);
    const auto& [least, most, step] = pick(size.choices, random);
    int64_t length = evaluate(least, sizes);
    if (most != nullptr) length += step * random.below((evaluate(most, sizes) - length) / step + 1);
    sizes.emplace(size.name, length);
  }
  return sizes;
}

Sizes fit_sizes(const AwkwardKind& kind, int64_t seed, int64_t elements) {
  if (kind.fitted.empty()) return draw_sizes(kind.awkward, seed);
  const std::string fitted(kind.fitted);
  const int64_t each = evaluate(kind.work, draw_sizes(kind.awkward, seed, {{fitted, 1}}));
  const int64_t length = std::max<int64_t>(1, (elements + each / 2) / each);
  return draw_sizes(kind.awkward, seed, {{fitted, length}});
}

WorkloadTensor complete(const SketchTensor& sketch, const Sizes& sizes) {
  WorkloadTensor tensor = sketch.tensor;
  for (const char* length : sketch.lengths) {
    tensor.shape.values[tensor.shape.rank++] = evaluate(length, sizes);
  }
  if (sketch.sliced) tensor.layout.margin = sizes.at("margin");
  if (sketch.scaled) {
    tensor.values.offset *= static_cast<float>(sizes.at("times"));
    tensor.values.scale *= static_cast<float>(sizes.at("times"));
  }
  return tensor;
}

DrawnCall complete(const AwkwardKind& kind, const Sketch& sketch, const Sizes& sizes,
                   int64_t seed) {
  DrawnCall call{kind.common, "", evaluate(kind.work, sizes)};
  call.workload.seed = seed;
  for (const SketchTensor& tensor : sketch.tensors) {
    call.workload.tensors.push_back(complete(tensor, sizes));
  }
  for (const auto& [option, size] : kind.size_options) {
    call.workload.options.push_back({option, nullptr, static_cast<double>(sizes.at(size))});
  }
  for (const SketchSize& size : sketch.sizes) {
    if (!call.text.empty()) call.text += ',';
    call.text.append(size.name).append("=").append(std::to_string(sizes.at(size.name)));
  }
  return call;
}

}  // namespace

Draw draw(const AwkwardKind& kind, int64_t seed, int index, std::span<const DType> dtypes) {
  std::string stream(kind.common.op);
  stream.append("/").append(kind.common.variant).append("/").append(std::to_string(index));
  Random random(seed, stream);
  const int64_t own_seed = random.below(int64_t{1} << 62);

  // Many slow paths exist only in 16 bits, so no kind goes without bf16.
  if (dtypes.empty()) dtypes = std::span(kLaterDTypes).first(index == 0 ? 1 : kLaterDTypes.size());
  Draw drawn{pick(dtypes, random), {}, {}};
  drawn.friendly = complete(kind, kind.friendly, draw_sizes(kind.friendly, own_seed), own_seed);
  drawn.awkward =
      complete(kind, kind.awkward, fit_sizes(kind, own_seed, drawn.friendly.elements), own_seed);
  if (*kind.note != '\0') drawn.awkward.text.append("; ").append(kind.note);
  return drawn;
}

}  // namespace lastbit::bench
