#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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
  std::optional<double> limit_seconds;  // None for decoding.
  int64_t bytes = 0;
  int64_t verified_values = 0;
  std::vector<Check> checks;

  // Of an awkward call:
  std::string drawn;
  int64_t elements = 0;
  struct Friendly {
    std::string drawn;
    int64_t elements = 0;
    double seconds = 0;
  } friendly;

  bool is_awkward() const { return !drawn.empty(); }
  /// Its time for each element, over the friendly call's.
  double ratio() const {
    return seconds / static_cast<double>(elements) * static_cast<double>(friendly.elements) /
           friendly.seconds;
  }
  /// Such as "mamba3_siso large bf16 cuda_precise".
  std::string name() const;
};

/// Prints results: as a table, each as it comes, or as one JSON list at the end.
class Report {
 public:
  Report(bool json, bool targets) : json_(json), targets_(targets) {}
  void add(const Result& result);
  void finish() const;

 private:
  bool json_;
  bool targets_;
  std::vector<Result> results_;
};

}  // namespace lastbit::bench
