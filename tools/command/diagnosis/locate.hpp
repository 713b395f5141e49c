#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diagnosis/report.hpp"

namespace lastbit::cases {

/// Collects where a tensor's differences lie, in memory that does not grow with their number.
class Locator {
 public:
  /// A `source` that has an output `name` names the axes and gives the sequences.
  Locator(const Dims& shape, const std::string& name, const Case* source);

  void add(const Difference& difference);
  /// Sets the report's axes, clusters and map.
  void finish(TensorReport& report) const;

 private:
  struct Axis {
    std::vector<int64_t> counts;  // For each index; empty if the axis is too long for that.
    int64_t lowest = INT64_MAX;
    int64_t highest = -1;
  };
  class Best;

  void prepare();
  void offer_sequence_ends(Best& best) const;
  void offer_tiles(Best& best, int axis) const;
  void offer_indices(Best& best, int axis) const;
  /// Whether each token of each row is the first of a sequence.
  std::vector<bool> sequence_starts() const;

  Dims shape_;
  const Case* source_;
  std::vector<std::string> names_;
  int64_t differing_ = 0;
  std::vector<Axis> axes_;
  std::vector<int64_t> token_counts_;  // For each token of each row, if the tensor has tokens.
  ErrorMap map_;
};

}  // namespace lastbit::cases
