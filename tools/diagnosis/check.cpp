#include <algorithm>

#include "cases/compute.hpp"
#include "cases/text.hpp"
#include "diagnosis/explain.hpp"
#include "diagnosis/locate.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases {

bool Report::passed() const {
  return std::all_of(tensors.begin(), tensors.end(),
                     [](const TensorReport& tensor) { return tensor.comparison.passed(); });
}

TensorReport compare_tensors(const std::string& name, const Array& actual, const Array& reference,
                             const Rule& rule, const Case* source) {
  Locator locator(actual.view.dims(), name, source);
  const auto visit = [&](const Difference& difference) { locator.add(difference); };
  TensorReport report{name,
                      within(quote(name), [&] { return compare(actual, reference, rule, visit); })};
  locator.finish(report);
  return report;
}

Report check_case(const Case& contents, const Context& context, const CheckOptions& options) {
  if (contents.outputs.empty()) {
    fail("expected an output to check, got none; 'lastbit run' computes them");
  }
  Report report{"", contents.operation->name, contents.origin};
  const Arrays results = recompute(contents, context, options.max_bytes);
  for (const auto& [name, actual] : contents.outputs) {
    const Rule rule{contents.is_inexact(name), contents.tolerance};
    TensorReport tensor = compare_tensors(name, actual, results.at(name), rule, &contents);
    const bool diagnosed = options.diagnose && !tensor.comparison.passed();
    if (diagnosed || (options.always_float64 && actual.size() > 0)) {
      measure_against_float64(contents, results.at(name), options, tensor);
    }
    if (diagnosed) search_causes(contents, options, tensor);
    report.tensors.push_back(std::move(tensor));
  }
  return report;
}

}  // namespace lastbit::cases
