#include "result.hpp"

#include <algorithm>
#include <cstdio>

#include "cases/json.hpp"

namespace lastbit::bench {
namespace {

using cases::Json;

Json to_json(const Result& result) {
  Json checks = Json::array();
  for (const Check& check : result.checks) {
    checks.push_back({{"name", check.name},
                      {"value", check.value},
                      {check.at_most ? "at_most" : "at_least", check.target},
                      {"holds", check.holds()}});
  }
  const auto& limit = result.limit_seconds;
  Json json = {{"op", result.op},
               {"variant", result.variant},
               {"dtype", result.dtype},
               {"math", result.math.empty() ? Json() : Json(result.math)},
               {"size", result.size},
               {"backend", result.backend},
               {"target", result.target},
               {"threads", result.threads},
               {"seconds", result.seconds},
               {"fraction_of_limit", limit ? Json(*limit / result.seconds) : Json()},
               {"limit_seconds", limit ? Json(*limit) : Json()},
               {"bytes", result.bytes},
               {"verified_values", result.verified_values},
               {"checks", checks}};
  if (result.is_awkward()) {
    json["drawn"] = result.awkward.text;
    json["elements"] = result.awkward.elements;
    json["friendly"] = {{"drawn", result.friendly.text},
                        {"elements", result.friendly.elements},
                        {"seconds", result.friendly_seconds}};
    json["ratio"] = result.ratio();
  }
  return json;
}

void print_header(const Result& first) {
  std::printf("Backend %s%s%s", first.backend.c_str(), first.target.empty() ? "" : " on ",
              first.target.c_str());
  if (first.threads > 0) std::printf(", %d thread%s", first.threads, first.threads > 1 ? "s" : "");
  std::printf(". Each row's bits are checked against the scalar reference.\n\n");
  if (first.is_awkward()) {
    std::printf("%-22s %-28s %-5s %10s %7s  %s\n", "operation", "kind", "dtype", "time", "ratio",
                "drawn");
    return;
  }
  std::printf("%-32s %-6s %-5s %-12s %10s %7s %8s\n", "operation", "size", "dtype", "math", "time",
              "GB/s", "of limit");
}

void print_time(double seconds) {
  if (seconds < 1e-6) {
    std::printf("%7.0f ns", seconds * 1e9);
  } else if (seconds < 1e-3) {
    std::printf("%7.2f us", seconds * 1e6);
  } else {
    std::printf("%7.2f ms", seconds * 1e3);
  }
}

void print_awkward_row(const Result& result) {
  std::printf("%-22s %-28s %-5s ", result.op.c_str(), result.variant.c_str(), result.dtype.c_str());
  print_time(result.seconds);
  std::printf(" %7.2f  %s\n", result.ratio(), result.awkward.text.c_str());
  std::fflush(stdout);
}

}  // namespace

void print_row(const Result& result, bool is_first, bool with_targets) {
  if (is_first) print_header(result);
  if (result.is_awkward()) return print_awkward_row(result);
  std::printf("%-32s %-6s %-5s %-12s ", (result.op + " " + result.variant).c_str(),
              result.size.c_str(), result.dtype.c_str(), result.math.c_str());
  print_time(result.seconds);
  std::printf(" %7.1f ", static_cast<double>(result.bytes) / result.seconds / 1e9);
  if (result.limit_seconds) {
    std::printf("%8.2f", *result.limit_seconds / result.seconds);
  } else {
    std::printf("%8s", "-");
  }
  for (const Check& check : result.checks) {
    if (!with_targets) break;
    std::printf("%s %s %.3g %s %g %s", &check == result.checks.data() ? " " : ";",
                check.name.c_str(), check.value, check.at_most ? "<=" : ">=", check.target,
                check.holds() ? "holds" : "MISSED");
  }
  std::printf("\n");
  std::fflush(stdout);
}

std::string Result::name() const {
  if (is_awkward()) return op + " " + variant + " " + dtype + ": " + awkward.text;
  std::string text = op;
  for (const std::string& word : {variant, size, dtype, math}) {
    if (!word.empty()) text += " " + word;
  }
  return text;
}

void print_json(const std::vector<Result>& results) {
  Json list = Json::array();
  for (const Result& result : results) list.push_back(to_json(result));
  std::puts(list.dump(1).c_str());
}

void print_summary(const std::vector<Result>& results, bool with_targets) {
  if (results.front().is_awkward()) {
    const Result& worst = *std::ranges::max_element(results, {}, &Result::ratio);
    std::printf("\nThe worst ratio is %.2f:\n", worst.ratio());
    print_awkward_row(worst);
  }
  int targets = 0;
  int held = 0;
  for (const Result& result : results) {
    for (const Check& check : result.checks) {
      ++targets;
      if (check.holds()) ++held;
    }
  }
  if (with_targets) std::printf("\n%d of %d targets hold.\n", held, targets);
}

}  // namespace lastbit::bench
