
#include "cases/text.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases {
namespace {

std::string line(const std::string& label, const std::string& text) {
  return concat("    ", padded(label, 19), text, "\n");
}

/// Tolerances are shares of a tensor's largest magnitude, and so is an error beside one.
std::string share_text(double relative_error) {
  return concat(" values differ, by up to ", relative_error, " of the largest magnitude");
}

std::string percent(double share) { return significant(100 * share, 3) + "%"; }

std::string value_text(const Encoding& encoding, uint64_t bits) {
  const auto bytes = static_cast<int>(size_of(encoding.dtype));
  return concat(significant(encoding.value(bits), bytes < 4 ? 5 : 2 * bytes + 1), " (0x",
                hex(bits, 2 * bytes), ")");
}

/// Of an inexact output that passes. An error and its limit have the same unit.
std::string margin_text(const TensorReport& report) {
  const Comparison& result = report.comparison;
  if (report.verdict) {
    const Verdict::Value& value = report.verdict->tightest;
    if (value.error == 0) return "each is within its limit";
    return concat("each is within its limit, such as ", value.error, " within ", value.limit);
  }
  const double tolerance = result.tolerance.value_or(0);
  return concat("the largest error, ", result.max_abs_error, ", is within ",
                tolerance * result.largest_magnitude, " (the tolerance ", tolerance, " x ",
                result.largest_magnitude, ")");
}

std::string difference_text(const Comparison& result, const Difference& difference) {
  return concat(unravel(result.shape, difference.position), ": actual ",
                value_text(result.encoding, difference.actual_bits), ", reference ",
                value_text(result.encoding, difference.reference_bits),
                std::isinf(difference.ulp)
                    ? ""
                    : concat(", ", static_cast<uint64_t>(difference.ulp), " ULP"));
}

std::string statistics(const Comparison& result) {
  Texts bins;
  for (size_t bin = 0; bin < kBinNames.size(); ++bin) {
    if (result.histogram[bin] > 0)
      bins.push_back(concat(kBinNames[bin], ": ", result.histogram[bin]));
  }
  std::string text = line("ULP histogram", join(bins, " | "));
  text += line("mean signed error", concat(result.mean_signed_error, "; in magnitude ",
                                           result.mean_magnitude_ulp, " ULP"));
  text += line("worst", difference_text(result, result.worst));
  if (result.first.position != result.worst.position) {
    text += line("first", difference_text(result, result.first));
  }
  return text;
}

std::string clusters_text(const TensorReport& report) {
  const int64_t differing = report.comparison.differing;
  std::string text;
  for (const Cluster& cluster : report.clusters) {
    text += line("cluster",
                 concat(cluster.description, ": ", percent(ratio(cluster.differing, differing)),
                        " of the differences in ", percent(cluster.coverage), " of the values"));
  }
  return text.empty() && differing > 1 ? line("cluster", "none stands out") : text;
}

std::string accuracy_text(const Accuracy& accuracy) {
  return concat("rms ", accuracy.rms, ", max ", accuracy.max_abs,
                accuracy.non_finite > 0 ? concat(", ", accuracy.non_finite, " not finite") : "");
}

std::string causes_text(const std::vector<std::vector<Variant>>& causes) {
  if (causes.empty()) return line("cause", "no known variant reproduces these bits");
  std::string text;
  for (const std::vector<Variant>& cause : causes) {
    for (const Variant& variant : cause) {
      const char* label = &cause == causes.data() ? "cause" : "or";
      text += line(&variant == cause.data() ? label : "  together with",
                   concat(variant.name, ": ", variant.description));
    }
  }
  return text;
}

std::string match_text(const Match& match, int64_t count) {
  const bool is_whole = match.checked == count;
  std::string text = match.kind == MatchKind::exact
                         ? concat("which reproduces every bit",
                                  is_whole ? "" : concat(" of ", match.checked, " values"))
                         : concat("which matches within the tolerance ", match.tolerance,
                                  ", not in every bit: ", match.differing, " of ", match.checked,
                                  share_text(match.relative_error));
  if (match.unknown > 0) text += concat("; ", match.unknown, " at the edge cannot be known");
  return line("", text);
}

}  // namespace

const char* Float64Errors::verdict() const {
  constexpr double kMargin = 1.25;  // Two orders of rounding rarely differ by more.
  if (actual.non_finite != reference.non_finite) {
    return actual.non_finite > reference.non_finite ? "worse" : "better";
  }
  if (actual.rms > kMargin * reference.rms) return "worse";
  return kMargin * actual.rms < reference.rms ? "better" : "as accurate";
}

std::string to_text(const TensorReport& report) {
  const Comparison& result = report.comparison;
  std::string text =
      concat("  ", escaped(report.name), ": ", result.encoding.name(), " ", result.shape, ", ");
  if (result.differing == 0) {
    text += concat("all ", result.count, " values equal\n");
  } else {
    const double share = ratio(result.differing, result.count);
    text +=
        concat(result.differing, " of ", result.count, " values differ (", percent(share), ")\n");
    if (result.tolerance || report.verdict) {
      text += line("inexact", result.passed() ? margin_text(report) : result.failure);
    }
    if (report.likely_dtype) {
      text += line("dtype", concat("these bits look like ", *report.likely_dtype, ", not ",
                                   result.encoding.name()));
    }
    text += statistics(result) + clusters_text(report);
  }
  if (report.float64) {
    const Float64Errors& errors = *report.float64;
    const std::string sample = concat(" (on a sample of ", errors.measured, " values)");
    text += line("against float64", concat("actual is ", errors.verdict(),
                                           errors.measured < result.count ? sample : ""));
    text += line("  actual", accuracy_text(errors.actual));
    text += line("  reference", accuracy_text(errors.reference));
  }
  if (report.causes) text += causes_text(*report.causes);
  if (report.match) text += match_text(*report.match, result.count);
  if (!report.untried.empty()) {
    text += line("not tried", concat(join(report.untried, " and "),
                                     ": allow more with --search-seconds, or use a smaller case"));
  }
  return text;
}

std::string tolerated_text(const TensorReport& report) {
  const Comparison& result = report.comparison;
  return concat(escaped(report.name), ": ", result.differing, " of ", result.count,
                " values differ and pass: ", margin_text(report));
}

std::string to_text(const Report& report, bool verbose) {
  std::string text = concat(report.passed() ? "ok    " : "FAIL  ", escaped(report.path), "\n");
  if ((verbose || !report.passed()) && !report.origin.empty()) {
    text += concat("  ", escaped(report.op), " from ", quote(report.origin), "\n");
  }
  for (const TensorReport& tensor : report.tensors) {
    const Comparison& result = tensor.comparison;
    if (verbose || !result.passed()) {
      text += to_text(tensor);
    } else if (result.differing > 0) {
      text += concat("  ", tolerated_text(tensor), "\n");
    }
  }
  return text;
}

}  // namespace lastbit::cases
