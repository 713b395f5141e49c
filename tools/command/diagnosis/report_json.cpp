#include "cases/text.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases {
namespace {

Json difference_json(const Comparison& result, const Difference& difference) {
  if (difference.position < 0) return {};
  const int digits = 2 * static_cast<int>(size_of(result.dtype));
  Json json;
  json.set("index", unravel(result.shape, difference.position));
  json.set("actual", value_of(result.dtype, difference.actual_bits));
  json.set("reference", value_of(result.dtype, difference.reference_bits));
  json.set("actual_bits", "0x" + hex(difference.actual_bits, digits));
  json.set("reference_bits", "0x" + hex(difference.reference_bits, digits));
  json.set("ulp", std::isinf(difference.ulp) ? Json() : Json(std::llround(difference.ulp)));
  return json;
}

Json clusters_json(const std::vector<Cluster>& clusters) {
  Json list(Json::Kind::array);
  for (const Cluster& cluster : clusters) {
    Json json;
    json.set("axis", cluster.axis).set("kind", cluster.kind);
    json.set("description", cluster.description);
    json.set("differing", cluster.differing).set("coverage", cluster.coverage);
    list.push(json);
  }
  return list;
}

Json accuracy_json(const Accuracy& accuracy) {
  Json json;
  json.set("rms", accuracy.rms).set("max_abs", accuracy.max_abs);
  json.set("non_finite", accuracy.non_finite);
  return json;
}

Json float64_json(const Float64Errors& errors) {
  Json json;
  json.set("actual", accuracy_json(errors.actual))
      .set("reference", accuracy_json(errors.reference));
  json.set("verdict", errors.verdict()).set("measured", errors.measured);
  return json;
}

Json causes_json(const std::vector<std::vector<Variant>>& causes) {
  Json list(Json::Kind::array);
  for (const std::vector<Variant>& cause : causes) {
    Json variants(Json::Kind::array);
    for (const Variant& variant : cause) {
      variants.push(Json().set("name", variant.name).set("description", variant.description));
    }
    list.push(variants);
  }
  return list;
}

Json match_json(const Match& match) {
  const bool is_exact = match.kind == MatchKind::exact;
  Json json;
  json.set("kind", is_exact ? "exact" : "tolerance");
  json.set("checked", match.checked).set("unknown", match.unknown);
  json.set("differing", match.differing).set("max_abs_error", match.max_abs_error);
  json.set("tolerance", is_exact ? Json() : Json(match.tolerance));
  return json;
}

}  // namespace

Json to_json(const TensorReport& report) {
  const Comparison& result = report.comparison;
  Json histogram;
  for (size_t bin = 0; bin < kBinNames.size(); ++bin) {
    histogram.set(kBinNames[bin], result.histogram[bin]);
  }
  Json json;
  json.set("name", report.name).set("passed", result.passed());
  json.set("failure", result.passed() ? Json() : Json(result.failure));
  json.set("dtype", concat(result.dtype)).set("shape", result.shape).set("axes", report.axes);
  json.set("tolerance", result.tolerance ? Json(*result.tolerance) : Json());
  json.set("count", result.count).set("differing", result.differing);
  json.set("ulp_histogram", histogram);
  json.set("max_abs_error", result.max_abs_error);
  json.set("mean_signed_error", result.mean_signed_error);
  json.set("mean_magnitude_ulp", result.mean_magnitude_ulp);
  json.set("first", difference_json(result, result.first));
  json.set("worst", difference_json(result, result.worst));
  json.set("clusters", clusters_json(report.clusters));
  json.set("float64", report.float64 ? float64_json(*report.float64) : Json());
  json.set("causes", report.causes ? causes_json(*report.causes) : Json());
  json.set("match", report.match ? match_json(*report.match) : Json());
  json.set("search_cut_short", !report.untried.empty()).set("untried", report.untried);
  return json;
}

Json to_json(const Report& report) {
  Json tensors(Json::Kind::array);
  for (const TensorReport& tensor : report.tensors) tensors.push(to_json(tensor));
  Json json;
  json.set("path", report.path).set("passed", report.passed());
  json.set("op", report.op).set("origin", report.origin).set("tensors", tensors);
  return json;
}

}  // namespace lastbit::cases
