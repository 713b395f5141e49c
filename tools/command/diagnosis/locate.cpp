// Finds the parts of a tensor in which its differences cluster.

#include <algorithm>
#include <cmath>

#include "cases/blueprint.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases {
namespace {

constexpr int64_t kLongestCounted = int64_t{1} << 18;
constexpr int64_t kMostMapRows = 96;
constexpr int64_t kMostMapColumns = 192;

/// Keeps the part of an axis that evenly spread differences would be least likely to fill so.
class Best {
 public:
  Best(int axis, int64_t differing) : axis_(axis), differing_(differing) {}

  /// `choices` is how many parts of its kind it was picked from; a free pick must score higher.
  void offer(const char* kind, const std::string& description, int64_t inside, double coverage,
             double choices = 1) {
    const double share = ratio(inside, differing_);
    if (share < 0.6 || coverage > 0.5) return;
    double surprise = share * std::log(share / coverage);
    if (share < 1) surprise += (1 - share) * std::log((1 - share) / (1 - coverage));
    const double score = static_cast<double>(differing_) * surprise - std::log(choices);
    if (score <= score_) return;
    score_ = score + 1e-9;
    cluster = {axis_, kind, description, inside, coverage};
  }

  std::optional<Cluster> cluster;

 private:
  int axis_;
  int64_t differing_;
  double score_ = 10;  // A likelihood ratio of e^10.
};

/// Collects where a tensor's differences lie, in memory that does not grow with their number.
class Locator {
 public:
  Locator(const Dims& shape, const std::string& name, const Case* source)
      : shape_(shape),
        source_(source),
        names_(source != nullptr ? output_nouns(*source->operation, name, shape.rank)
                                 : nouns_of({}, shape.rank)) {}

  void add(const Difference& difference) {
    if (differing_++ == 0) prepare();
    const Dims index = unravel(shape_, difference.position);
    for (size_t i = 0; i < axes_.size(); ++i) {
      Axis& axis = axes_[i];
      if (!axis.counts.empty()) ++axis.counts[static_cast<size_t>(index.values[i])];
      axis.lowest = std::min(axis.lowest, index.values[i]);
      axis.highest = std::max(axis.highest, index.values[i]);
    }
    if (!token_counts_.empty()) {
      ++token_counts_[static_cast<size_t>(index.values[0] * shape_.values[1] + index.values[1])];
    }
    const int64_t row = difference.position / map_.width * map_.rows / map_.height;
    const int64_t column = difference.position % map_.width * map_.columns / map_.width;
    double& cell = map_.worst_ulp[static_cast<size_t>(row * map_.columns + column)];
    cell = std::max(cell, difference.ulp);
  }

  /// Sets the report's axes, clusters and map.
  void finish(TensorReport& report) const {
    report.axes = names_;
    report.map = map_;
    for (int axis = 0; axis < std::ssize(axes_); ++axis) {
      Best best(axis, differing_);
      if (axis == 1 && !token_counts_.empty()) offer_sequence_ends(best);
      offer_tiles(best, axis);
      offer_indices(best, axis);
      if (best.cluster) report.clusters.push_back(*best.cluster);
    }
  }

 private:
  struct Axis {
    std::vector<int64_t> counts;  // For each index; empty if the axis is too long for that.
    int64_t lowest = INT64_MAX;
    int64_t highest = -1;
  };

  void prepare() {
    axes_.resize(names_.size());
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      const int64_t length = shape_.values[axis];
      if (length <= kLongestCounted) axes_[axis].counts.resize(static_cast<size_t>(length));
    }
    const bool has_tokens = shape_.rank > 2 && names_[1] == "token";
    if (has_tokens && shape_.values[0] * shape_.values[1] <= 4 * kLongestCounted) {
      token_counts_.resize(static_cast<size_t>(shape_.values[0] * shape_.values[1]));
    }
    map_.row_axes = shape_.rank > 3 ? shape_.rank - 2 : std::max(shape_.rank - 1, 0);
    map_.height = checked_size({shape_.values, map_.row_axes});
    map_.width = checked_size(shape_) / map_.height;
    map_.rows = static_cast<int>(std::min(map_.height, kMostMapRows));
    map_.columns = static_cast<int>(std::min(map_.width, kMostMapColumns));
    map_.worst_ulp.assign(static_cast<size_t>(map_.rows) * static_cast<size_t>(map_.columns), -1);
  }

  /// Whether each token of each row is the first of a sequence.
  std::vector<bool> sequence_starts() const {
    const int64_t total = std::ssize(token_counts_);
    std::vector<bool> starts(token_counts_.size() + 1);
    const auto mark = [&](int64_t token) {
      if (token >= 0 && token <= total) starts[static_cast<size_t>(token)] = true;
    };
    for (int64_t token = 0; token <= total; token += shape_.values[1]) mark(token);
    for (const auto& [name, array] : source_->inputs) {
      if (name != "cu_seqlens" && name != "seq_idx") continue;
      for (int64_t i = 1; i < array.size(); ++i) {
        if (array.integer(i) != array.integer(i - 1))
          mark(name == "seq_idx" ? i : array.integer(i));
      }
    }
    return starts;
  }

  void offer_sequence_ends(Best& best) const {
    constexpr int64_t kFarthest = 16;
    const std::vector<bool> starts = sequence_starts();
    const size_t total = token_counts_.size();
    for (const bool from_start : {true, false}) {
      int64_t differing[kFarthest] = {};
      int64_t tokens[kFarthest] = {};
      int64_t distance = 0;
      for (size_t step = 0; step < total; ++step, ++distance) {
        const size_t token = from_start ? step : total - 1 - step;
        if (starts[from_start ? token : token + 1]) distance = 0;
        for (int64_t reach = distance; reach < kFarthest; ++reach) {
          differing[reach] += token_counts_[token];
          ++tokens[reach];
        }
      }
      for (int64_t reach = 0; reach < kFarthest; ++reach) {
        best.offer(from_start ? "sequence_start" : "sequence_end",
                   concat(from_start ? "the first " : "the last ",
                          reach == 0 ? "token" : concat(reach + 1, " tokens"), " of a sequence"),
                   differing[reach], ratio(tokens[reach], std::ssize(token_counts_)));
      }
    }
  }

  void offer_tiles(Best& best, int axis) const {
    const std::vector<int64_t>& counts = axes_[static_cast<size_t>(axis)].counts;
    const std::string& name = names_[static_cast<size_t>(axis)];
    const int64_t length = std::ssize(counts);
    const auto offer = [&](const char* kind, const std::string& description, const auto& holds) {
      int64_t inside = 0;
      int64_t covered = 0;
      for (int64_t i = 0; i < length; ++i) {
        if (!holds(i)) continue;
        inside += counts[static_cast<size_t>(i)];
        ++covered;
      }
      best.offer(kind, description, inside, ratio(covered, length));
    };
    for (int64_t tile = 4096; tile >= 8; tile /= 2) {
      if (length <= tile) continue;
      const int64_t tail = length / tile * tile;
      offer("tile_tail", concat(name, " ", tail, " and on, the tail after whole tiles of ", tile),
            [&](int64_t i) { return i >= tail; });
      if (length < 2 * tile) continue;
      for (int64_t reach = 1; reach <= 4; ++reach) {
        offer("tile_edge", concat(name, ": the first ", reach, " of each tile of ", tile),
              [&](int64_t i) { return i >= tile && i % tile < reach; });
        offer("tile_edge", concat(name, ": the last ", reach, " of each tile of ", tile),
              [&](int64_t i) { return i % tile >= tile - reach; });
      }
    }
  }

  void offer_indices(Best& best, int axis) const {
    const Axis& seen = axes_[static_cast<size_t>(axis)];
    const std::string& name = names_[static_cast<size_t>(axis)];
    const int64_t length = shape_.values[axis];
    const auto choices = static_cast<double>(length);
    if (!seen.counts.empty()) {
      const auto most = std::max_element(seen.counts.begin(), seen.counts.end());
      best.offer("index", concat(name, " ", most - seen.counts.begin()), *most, 1 / choices,
                 choices);
    }
    best.offer("range", concat(name, " ", seen.lowest, " to ", seen.highest), differing_,
               ratio(seen.highest - seen.lowest + 1, length), choices * choices);
  }

  Dims shape_;
  const Case* source_;
  Texts names_;
  int64_t differing_ = 0;
  std::vector<Axis> axes_;
  std::vector<int64_t> token_counts_;  // For each token of each row, if the tensor has tokens.
  ErrorMap map_;
};

/// Bare bytes do not say which 16-bit float they hold.
std::optional<DType> likely_dtype(const Array& actual, const Array& reference) {
  constexpr int64_t kSample = 1024;
  if (size_of(actual.dtype()) != 2 || actual.foreign != nullptr) return std::nullopt;
  const DType other = actual.dtype() == DType::f16 ? DType::bf16 : DType::f16;
  int64_t count = 0;
  int64_t near = 0;
  for (int64_t i = 0; i < actual.size(); i += (actual.size() / kSample) | 1) {
    const double right = reference.value(i);
    if (!std::isnormal(right)) continue;
    ++count;
    const double distance = std::abs(value_of(other, actual.bits(i)) - right);
    if (distance < std::abs(right) / 16 && distance < std::abs(actual.value(i) - right)) ++near;
  }
  return near >= 4 && 2 * near > count ? std::optional(other) : std::nullopt;
}

}  // namespace

TensorReport compare_tensors(const std::string& name, const Array& actual, const Array& reference,
                             const Rule& rule, const Case* source) {
  Locator locator(actual.view.dims(), name, source);
  const auto visit = [&](const Difference& difference) { locator.add(difference); };
  TensorReport report{name,
                      within(quote(name), [&] { return compare(actual, reference, rule, visit); })};
  locator.finish(report);
  if (!report.comparison.passed()) report.likely_dtype = likely_dtype(actual, reference);
  return report;
}

}  // namespace lastbit::cases
