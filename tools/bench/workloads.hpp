#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "problem.hpp"

namespace lastbit::bench {

enum class Size : uint8_t { large, cache, decode };
inline constexpr std::array kSizeNames{"large", "cache", "decode"};

inline constexpr std::string_view kFixedCost = "fixed cost";
inline constexpr std::string_view kTenfold = "10x length";

struct WorkloadTensor {
  std::string_view name;
  std::string_view axes;  // As `Problem` takes them.
  bool is_output;
  Layout layout{};
  // Of an input:
  Values values{};
  std::optional<DType> dtype{};  // If it is not the row's.
  bool restored = false;         // Whether it is reset between calls, lest it drift.
  std::string_view successor{};  // The output that replaces it.
  Dims shape{};
};

struct WorkloadOption {
  const char* name;
  const char* choice;  // Null for a number.
  double number = 0;
};

/// generated/workloads.cpp has them, from tools/ops/FAMILY/NAME.toml.
struct Workload {
  std::string_view op;
  std::string_view variant;
  Size size;
  std::vector<WorkloadTensor> tensors{};
  std::vector<WorkloadOption> options;
  std::vector<Math> default_math;  // For each float DType; empty if there are no flavours.
  std::vector<Cut> cuts{};
  /// For a scan, the least lane operations that its formula needs, and the share that multiply.
  double lane_operations = 0;
  double multiplying_share = 0;
  bool scratch_grows = false;  // Whether it may, with the length.
  bool quick = false;
  /// For each float DType, the least share of the limit that a large row should reach; for a scan
  /// on a GPU, the most milliseconds.
  std::array<double, 3> targets{};
  double precise_target = 0;  // If not 0, a GPU also runs bf16 in cuda_precise.
  int64_t seed = 0;           // Of its values.

  /// Whether it is there to be compared with its own first tenth.
  bool is_tenfold() const { return variant.ends_with(kTenfold); }
  bool is_scan() const { return lane_operations > 0; }
};

const std::vector<Workload>& cpu_workloads();
const std::vector<Workload>& gpu_workloads();

/// One line of the results.
struct Row {
  const Workload* workload;
  DType dtype;
  std::optional<Math> math;  // Never `automatic`; empty if the operation has no flavours.

  /// Whether its flavour is the one that `Math::automatic` stands for.
  bool has_default_math() const {
    return !math || math == workload->default_math[static_cast<size_t>(dtype)];
  }
  double target() const { return workload->targets[static_cast<size_t>(dtype)]; }
};

/// In the operation's default flavour.
Row default_row(const Workload& workload, DType dtype);
/// Every CPU workload in each of its dtypes and flavours.
std::vector<Row> all_rows();
/// Clears the arena and builds the row's tensors in it.
Problem build(const Row& row, Arena& arena);
/// Keeps what the arena holds.
Problem build_beside(const Row& row, Arena& arena);

}  // namespace lastbit::bench
