#include "cases/json.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases {
namespace {

Json difference_json(const Comparison& result, const Difference& difference) {
  if (difference.position < 0) return {};
  const int digits = 2 * static_cast<int>(size_of(result.encoding.dtype));
  return {
      {"index", json_of(unravel(result.shape, difference.position))},
      {"actual", result.encoding.value(difference.actual_bits)},
      {"reference", result.encoding.value(difference.reference_bits)},
      {"actual_bits", "0x" + hex(difference.actual_bits, digits)},
      {"reference_bits", "0x" + hex(difference.reference_bits, digits)},
      {"ulp", std::isinf(difference.ulp) ? Json() : Json(static_cast<uint64_t>(difference.ulp))}};
}

Json float64_json(const Float64Errors& errors) {
  const auto side = [](const Accuracy& of) -> Json {
    return {{"rms", of.rms}, {"max_abs", of.max_abs}, {"non_finite", of.non_finite}};
  };
  return {{"actual", side(errors.actual)},
          {"reference", side(errors.reference)},
          {"verdict", errors.verdict()},
          {"measured", errors.measured}};
}

Json verdict_json(const Comparison& result, const Verdict& verdict) {
  const Verdict::Value& value = verdict.tightest;
  return {{"against", verdict.has_formula ? "formula" : "reference"},
          {"index", json_of(unravel(result.shape, std::max<int64_t>(value.position, 0)))},
          {"actual", value.actual},
          {"exact", value.exact},
          {"error", value.error},
          {"limit", value.limit},
          {"sampled", verdict.sampled},
          {"misrounded", verdict.misrounded},
          {"misrounded_limit", verdict.most_misrounded},
          {"bias", verdict.bias},
          {"bias_limit", verdict.most_bias},
          {"spread", verdict.spread},
          {"spread_limit", verdict.most_spread}};
}

Json match_json(const Match& match) {
  const bool is_exact = match.kind == MatchKind::exact;
  return {{"kind", is_exact ? "exact" : "tolerance"},
          {"checked", match.checked},
          {"unknown", match.unknown},
          {"differing", match.differing},
          {"max_abs_error", match.max_abs_error},
          {"tolerance", or_null(!is_exact, match.tolerance)}};
}

}  // namespace

// The library finds these three by their last argument.
void to_json(Json& json, const Cluster& cluster) {
  json = {{"axis", cluster.axis},
          {"kind", cluster.kind},
          {"description", cluster.description},
          {"differing", cluster.differing},
          {"coverage", cluster.coverage}};
}

void to_json(Json& json, const Variant& variant) {
  json = {{"name", variant.name}, {"description", variant.description}};
}

void to_json(Json& json, const TensorReport& report) {
  const Comparison& result = report.comparison;
  Json histogram;
  for (size_t bin = 0; bin < kBinNames.size(); ++bin)
    histogram[kBinNames[bin]] = result.histogram[bin];
  json = {{"name", report.name},
          {"passed", result.passed()},
          {"failure", or_null(!result.passed(), result.failure)},
          {"dtype", result.encoding.name()},
          {"shape", json_of(result.shape)},
          {"axes", report.axes},
          {"tolerance", result.tolerance ? Json(*result.tolerance) : Json()},
          {"verdict", report.verdict ? verdict_json(result, *report.verdict) : Json()},
          {"likely_dtype", report.likely_dtype ? Json(name_of(*report.likely_dtype)) : Json()},
          {"count", result.count},
          {"differing", result.differing},
          {"ulp_histogram", histogram},
          {"max_abs_error", result.max_abs_error},
          {"mean_signed_error", result.mean_signed_error},
          {"mean_magnitude_ulp", result.mean_magnitude_ulp},
          {"first", difference_json(result, result.first)},
          {"worst", difference_json(result, result.worst)},
          {"clusters", report.clusters},
          {"float64", report.float64 ? float64_json(*report.float64) : Json()},
          {"causes", report.causes ? Json(*report.causes) : Json()},
          {"match", report.match ? match_json(*report.match) : Json()},
          {"search_cut_short", !report.untried.empty()},
          {"untried", report.untried}};
}

std::string to_json(const TensorReport& report) { return one_line(report); }

std::string to_json(const Report& report) {
  return one_line({{"path", report.path},
                   {"passed", report.passed()},
                   {"op", report.op},
                   {"origin", report.origin},
                   {"tensors", report.tensors}});
}

}  // namespace lastbit::cases
