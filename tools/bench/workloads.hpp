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

struct Workload {
  using Shape = std::array<int64_t, 4>;

  const char* op;
  std::string_view variant;
  Size size;
  void (*build)(Problem&, const Shape&);
  Shape shape;  // `build` says what the numbers mean.
  /// The least share of the limit that a large row should reach.
  double target_f32 = 0;
  double target_16_bit = 0;
  int64_t batch = 1;  // Of a scan.

  /// Whether it is there to be compared with its own first tenth.
  bool is_tenfold() const { return variant.ends_with(kTenfold); }
};

/// One line of the results.
struct Row {
  const Workload* workload;
  DType dtype;
  std::optional<Math> math;  // Never `automatic`; empty if the operation has no flavours.
};

/// The flavour that `Math::automatic` stands for.
Math default_math(std::string_view op, DType dtype);
/// Every workload in each of its dtypes and flavours.
std::vector<Row> all_rows();
/// Clears the arena and builds the row's tensors in it.
Problem build(const Row& row, Arena& arena);

}  // namespace lastbit::bench
