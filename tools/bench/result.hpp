#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cases/array.hpp"

namespace lastbit::bench {

/// A measured figure, and the bound that it should keep.
struct Check {
  std::string name;
  double value = 0;
  double target = 0;
  bool at_most = false;

  bool holds() const { return at_most ? value <= target : value >= target; }
};

struct Result {
  std::string op;
  std::string variant;
  std::string dtype;
  std::string math;  // Empty if the operation has no flavours.
  std::string size;
  std::string backend;
  std::string target;  // The instruction set, or the card.
  int threads = 0;

  double seconds = 0;
  std::optional<double> limit_seconds{};  // None for decoding.
  int64_t bytes = 0;
  int64_t verified_values = 0;
  std::vector<Check> checks{};

  struct Drawn {
    std::string text;  // Its sizes, and what is awkward about its tensors.
    int64_t elements = 0;
  };
  Drawn awkward{};
  Drawn friendly{};
  double friendly_seconds = 0;

  bool is_awkward() const { return !awkward.text.empty(); }
  /// Its time for each element, over the friendly call's.
  double ratio() const {
    return seconds / friendly_seconds * cases::ratio(friendly.elements, awkward.elements);
  }
  /// Such as "mamba3_siso large bf16 cuda_precise".
  std::string name() const;
};

/// A line of the table, after its header if it is the first.
void print_row(const Result& result, bool is_first, bool with_targets);
/// What ends the table.
void print_summary(const std::vector<Result>& results, bool with_targets);
void print_json(const std::vector<Result>& results);

}  // namespace lastbit::bench
