#include <algorithm>

#include "cases/compute.hpp"
#include "cases/text.hpp"
#include "diagnosis/explain.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases {

bool Report::passed() const {
  return std::all_of(tensors.begin(), tensors.end(),
                     [](const TensorReport& tensor) { return tensor.comparison.passed(); });
}

bool TensorReport::needs_verdict(const Rule& rule) const {
  return rule.inexact && !rule.tolerance && comparison.encoding.is_float() &&
         comparison.differing > 0;
}

void TensorReport::accept(const Verdict& found) {
  verdict = found;
  comparison.failure = found.failure(comparison.shape);
}

TensorReport compare_without_formula(const std::string& name, const Array& actual,
                                     const Array& reference, const Rule& rule, const Case* source) {
  TensorReport report = compare_tensors(name, actual, reference, rule, source);
  if (report.needs_verdict(rule)) {
    report.accept(judge_by_neighbours(actual, reference, rule.intermediates));
  }
  return report;
}

Report check_case(const Case& contents, const Context& context, const CheckOptions& options) {
  if (contents.outputs.empty()) {
    fail("expected an output to check, got none; 'lastbit run' computes them");
  }
  Report report{"", contents.operation->name, contents.origin};
  const double began = Deadline::now();
  const Arrays results = recompute(contents, context, options.max_bytes);
  CauseSearch search(contents, {context, options.max_bytes, Deadline::now() - began});
  for (const auto& [name, actual] : contents.outputs) {
    const Rule rule{contents.is_inexact(name), contents.tolerance};
    const Array& reference = results.at(name);
    TensorReport& tensor =
        report.tensors.emplace_back(compare_tensors(name, actual, reference, rule, &contents));
    if (!tensor.needs_verdict(rule)) continue;
    tensor.accept(judge_by_formula(contents, name, reference, tensor.comparison.farthest_at,
                                   context.threads > 0 ? context.threads : default_threads()));
  }

  const auto is_searched = [&](const TensorReport* tensor) {
    return options.diagnose && !tensor->comparison.passed();
  };
  std::vector<TensorReport*> queue;
  for (TensorReport& tensor : report.tensors) {
    if (is_searched(&tensor) || (options.always_float64 && tensor.comparison.count > 0)) {
      queue.push_back(&tensor);
    }
  }
  // A scan's y shows a fault from its first token on, and its cause then leads to the states'.
  // Not the ranges form: Clang 14 cannot compile libstdc++ 12's subrange.
  std::stable_partition(queue.begin(), queue.end(),
                        [](const TensorReport* tensor) { return tensor->name == "y"; });
  const Deadline deadline(0.9 * options.search_seconds);  // The last step may overrun.
  const auto y = std::ranges::find(report.tensors, "y", &TensorReport::name);
  if (y != report.tensors.end() && !is_searched(&*y) && y->comparison.differing > 0 &&
      std::ranges::any_of(queue, is_searched)) {
    TensorReport unshown = *y;  // It leads there even if it is within its tolerance.
    search.explain(results.at("y"), deadline.share(0.4), unshown);
  }
  for (TensorReport* tensor : queue) {
    const Array& reference = results.at(tensor->name);
    const Deadline own = deadline.share(tensor == queue.back() ? 1 : 0.6);
    measure_against_float64(contents, reference, own.share(is_searched(tensor) ? 0.15 : 0.5),
                            *tensor);
    if (is_searched(tensor)) search.explain(reference, own, *tensor);
  }
  return report;
}

}  // namespace lastbit::cases
