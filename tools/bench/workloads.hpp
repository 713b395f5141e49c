#pragma once

// What the benchmark times. workloads.jsonc and awkward.jsonc have the values, which come from
// tools/ops/FAMILY/NAME.toml. The tensors' shapes are the case generator's.

#include <array>
#include <map>
#include <string>
#include <vector>

#include "generator/sizes.hpp"

namespace lastbit::bench {

using cases::Sizes;
using cases::Texts;

inline constexpr std::array kSizeNames{"large", "cache", "decode"};
inline constexpr std::string_view kFixedCost = "fixed cost";

struct WorkloadTensor {
  std::string name;
  bool is_output = false;
  /// Its axes in memory, outermost first, such as "021"; empty for their own order.
  std::string order;
  /// It is one of `parts` that lie side by side in each row of an array.
  int part = 0;
  int parts = 1;
  bool sliced = false;  // Whether the size `margin` widens that array's rows.
  // Of an input:
  std::string values = "normal";  // Or uniform, cosine, sine or blocks.
  std::vector<float> numbers;     // The deviation, or the lowest and the highest value.
  bool scaled = false;            // Whether those are multiplied by the size `times`.
  bool spiked = false;            // Whether one value in a hundred is from 80 to 160 instead.
  std::string dtype;              // If it is not the row's.
  bool restored = false;          // Whether it is reset between calls, lest it drift.
  std::string successor;          // The output that replaces it.
};

/// Axes whose equal parts can be computed apart from each other, by the names of their sizes.
struct Cut {
  Texts axes;
  int64_t parts = 1;
};

struct Workload {
  std::string op;
  std::string variant;
  std::string size;
  /// Each may refer to those before it. An awkward call's are drawn: "8|16", or "72..120 by 16".
  cases::Assignments sizes;
  std::vector<WorkloadTensor> tensors;
  std::map<std::string, std::string> options;       // A value may be the name of a size.
  std::map<std::string, std::string> default_math;  // By dtype; empty if there are no flavours.
  std::vector<Cut> cuts;
  Texts token_axes;
  /// For a scan, the least lane operations that its formula needs, and the share that multiply.
  double lane_operations = 0;
  double multiplying_share = 0;
  bool scratch_grows = false;  // Whether it may, with the length.
  bool quick = false;
  bool in_f32_only = false;
  bool in_16_bits_only = false;
  /// By dtype, the least share of the limit that a large row should reach; for a scan on a GPU, the
  /// most milliseconds.
  std::map<std::string, double> targets;
  double precise_target = 0;  // If not 0, a GPU also runs bf16 in cuda_precise.

  bool is_large() const { return size == "large"; }
  /// Whether it is there to be compared with its own first tenth.
  bool is_tenfold() const { return variant.ends_with("10x length"); }
  bool is_scan() const { return lane_operations > 0; }
};

/// One line of the results.
struct Row {
  const Workload* workload;
  DType dtype;
  std::string math;  // Never `automatic`; empty if the operation has no flavours.
  Sizes sizes;
  int64_t seed = 0;  // Of its values.

  /// Whether its flavour is the one that `Math::automatic` stands for.
  bool has_default_math() const {
    return math.empty() || math == workload->default_math.at(name_of(dtype));
  }
  double target() const { return workload->targets.at(name_of(dtype)); }
};

/// Every workload in each of its dtypes and flavours.
std::vector<Row> cpu_rows();
std::vector<Row> gpu_rows();

/// Calls with odd shapes, layouts or values, and friendly ones to compare them with.
struct AwkwardKind {
  std::string note;  // What it does to the tensors.
  std::string work;  // The number of elements, as an expression of the sizes.
  /// The size that gives the awkward call about as much work as the friendly one; empty to decode.
  std::string fitted;
  Workload friendly;
  Workload awkward;
};

struct Draw {
  const AwkwardKind* kind;
  Row friendly;
  Row awkward;
};

const std::vector<AwkwardKind>& awkward_kinds();
/// A kind's draw number `index`, which depends on no other. Without `dtypes` the first is bf16.
Draw draw(const AwkwardKind& kind, int64_t seed, int index, Texts dtypes);

}  // namespace lastbit::bench
