#pragma once

// Awkward calls, drawn from a seed, each with a friendly call to compare it with.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "workloads.hpp"

namespace lastbit::bench {

struct SketchTensor {
  WorkloadTensor tensor;
  std::vector<const char*> lengths{};  // Of an input, as expressions of the sizes.
  bool scaled = false;                 // Whether its values are multiplied by the size `times`.
  bool sliced = false;                 // Whether the size `margin` widens its array's rows.
};

struct SketchSize {
  const char* name;
  /// Each is as likely. One is `least`, or `least` plus any multiple of `step` up to `most`.
  struct Choice {
    const char* least;
    const char* most = nullptr;
    int64_t step = 1;
  };
  std::vector<Choice> choices;
};

/// A workload whose sizes are yet to be drawn.
struct Sketch {
  std::vector<SketchSize> sizes;  // Each may refer to those before it.
  std::vector<SketchTensor> tensors;
};

/// generated/awkward.cpp has them, from tools/ops/FAMILY/NAME.toml.
struct AwkwardKind {
  Workload common;   // Without tensors. Its variant is the kind's name.
  const char* note;  // What it does to the tensors.
  const char* work;  // The number of elements, as an expression of the sizes.
  /// The size that gives the awkward call about as much work as the friendly one; empty to decode.
  std::string_view fitted;
  std::vector<std::pair<const char*, const char*>> size_options;  // Each repeats a size.
  Sketch friendly;
  Sketch awkward;
};

const std::vector<AwkwardKind>& awkward_kinds();

struct DrawnCall {
  Workload workload;
  std::string text;  // Its sizes, and what is awkward about its tensors.
  int64_t elements;
};

struct Draw {
  DType dtype;
  DrawnCall friendly;
  DrawnCall awkward;
};

/// A kind's draw number `index`, which depends on no other. Without `dtypes` the first is bf16.
Draw draw(const AwkwardKind& kind, int64_t seed, int index, std::span<const DType> dtypes);

}  // namespace lastbit::bench
