#pragma once

// Checking a case, and what is found: the reports of `lastbit check` and `lastbit compare`.

#include <optional>
#include <string>
#include <vector>

#include "cases/case.hpp"
#include "cases/compare.hpp"
#include "diagnosis/verdict.hpp"

namespace lastbit::cases {

/// A part of one axis that holds far more than its share of the differences.
struct Cluster {
  int axis = 0;
  std::string kind;         // index, range, tile_tail, tile_edge, sequence_start or sequence_end.
  std::string description;  // Such as "head 3".
  int64_t differing = 0;    // Inside it.
  double coverage = 0;      // Its share of the tensor.
};

/// The tensor seen as a matrix and cut into cells, for the picture.
struct ErrorMap {
  int row_axes = 0;  // The first axes make the rows, the others the columns.
  int64_t height = 0;
  int64_t width = 0;
  int rows = 0;
  int columns = 0;
  std::vector<double> worst_ulp;  // For each cell; negative where nothing differs.
};

struct Accuracy {
  double max_abs = 0;
  double rms = 0;
  int64_t non_finite = 0;  // Values that are not finite although the float64 result fits the dtype.
};

/// Each side's error against the formula in float64, without any intermediate rounding.
struct Float64Errors {
  Accuracy actual;
  Accuracy reference;
  int64_t measured = 0;  // Values; a sample of a large tensor.
  /// "worse", "better" or "as accurate", said of the actual values.
  const char* verdict() const;
};

struct Variant {
  std::string name;  // Stable, such as "truncated_store".
  std::string description;
};

/// Every variant that the search for a cause can name.
std::vector<Variant> known_variants();
/// The kinds of slip that it can name. In a report their descriptions have the details.
const std::vector<Variant>& known_slips();

enum class MatchKind : uint8_t { exact, tolerance };

/// How near a cause comes to the output.
struct Match {
  MatchKind kind = MatchKind::exact;
  int64_t checked = 0;
  int64_t unknown = 0;  // Values that depend on memory outside the case's tensors.
  int64_t differing = 0;
  double max_abs_error = 0;
  double tolerance = 0;       // That it keeps, as a share of the largest magnitude.
  double relative_error = 0;  // `max_abs_error`, as such a share.
};

struct TensorReport {
  std::string name;
  Comparison comparison;
  Texts axes{};  // Such as "batch" and "token", or "axis 0".
  std::vector<Cluster> clusters{};
  ErrorMap map{};
  std::optional<Float64Errors> float64{};
  /// Each of the smallest sets of variants that reproduce the output. Unset if none was tried.
  std::optional<std::vector<std::vector<Variant>>> causes{};
  std::optional<Match> match{};  // Of the first cause.
  Texts untried{};               // For want of time, such as "12 slips".
  std::optional<Verdict> verdict{};
  /// The other 16-bit float, if the actual bits are near the reference when read as that.
  std::optional<DType> likely_dtype{};

  /// Whether differences under this rule are left to a Verdict.
  bool needs_verdict(const Rule& rule) const;
  void accept(const Verdict& found);
};

struct Report {
  std::string path{};
  std::string op{};
  std::string origin{};
  std::vector<TensorReport> tensors{};

  bool passed() const;
};

struct CheckOptions {
  bool diagnose = true;         // Float64 errors and causes for the outputs that fail.
  bool always_float64 = false;  // Float64 errors for those that pass too.
  int64_t max_bytes = kDefaultMaxBytes;
  /// For the float64 errors and the causes of all outputs together.
  double search_seconds = 5;
};

/// Recomputes a case and compares its outputs. A case without any is an error.
Report check_case(const Case& contents, const Context& context = {},
                  const CheckOptions& options = {});

/// Compares two tensors and finds where they differ. A `source` that has an output `name` names
/// the axes and gives the sequences.
TensorReport compare_tensors(const std::string& name, const Array& actual, const Array& reference,
                             const Rule& rule = {}, const Case* source = nullptr);

/// The same, with the verdict that two tensors allow.
TensorReport compare_without_formula(const std::string& name, const Array& actual,
                                     const Array& reference, const Rule& rule,
                                     const Case* source = nullptr);

/// Lines for people. With `verbose` a Report also shows the tensors that pass.
std::string to_text(const TensorReport& report);
/// One line on a tensor that passed only because it is inexact.
std::string tolerated_text(const TensorReport& report);
std::string to_text(const Report& report, bool verbose = false);
/// One line for programs.
std::string to_json(const TensorReport& report);
std::string to_json(const Report& report);

/// Draws where the tensors differ, as SVG.
void write_picture(const std::string& path, const std::vector<Report>& reports);

}  // namespace lastbit::cases
