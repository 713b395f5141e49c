#include "diagnosis/explain.hpp"

#include <algorithm>

#include "cases/text.hpp"
#include "diagnosis/variant_search.hpp"

namespace lastbit::cases {
namespace {

constexpr size_t kMostSlips = 3;
/// How much more error than the best a cause may leave, and still be an alternative to it.
constexpr double kAlternativeLoss = 4;

bool is_exact(const Finding& finding) { return finding.match.kind == MatchKind::exact; }
bool has_exact(const Findings& found) { return std::ranges::any_of(found, is_exact); }
void append(Findings& found, const Findings& more) {
  found.insert(found.end(), more.begin(), more.end());
}

/// Exact before inexact, then what leaves least, then the simplest. Their order stays.
Findings best_of(Findings found) {
  if (found.empty()) return found;
  if (has_exact(found)) std::erase_if(found, std::not_fn(is_exact));
  const double best = std::ranges::min(found, {}, &Finding::score).score;
  std::erase_if(found, [&](const Finding& one) { return one.score > kAlternativeLoss * best; });
  const auto size = [](const Finding& one) { return one.cause.size(); };
  const size_t fewest = size(std::ranges::min(found, {}, size));
  std::set<std::string> slips;
  Findings kept;
  for (const Finding& one : found) {
    if (size(one) > fewest) continue;
    if (one.slip.empty() || (slips.size() < kMostSlips && slips.insert(one.slip).second)) {
      kept.push_back(one);
    }
  }
  return kept;
}

/// One output's search. Each stage has a share of the time that is left, so none starves the next.
class Stages {
 public:
  Stages(const Reading& reading, const Errors& errors, const Kernel& kernel,
         const Findings& earlier, const Deadline& deadline)
      : reading_(reading),
        errors_(errors),
        earlier_(earlier),
        deadline_(deadline),
        variants_(reading, errors),
        slips_(reading, errors, kernel) {}

  Findings run() {
    Findings found = variants_.exact(1, kScreenSteps, share(0.6));
    if (!found.empty()) return found;
    look_at_slips();
    if (has_exact(slips_.alone())) return slips_.alone();
    found = look_at_variants(kScreenSteps, 0.4);
    if (has_exact(found)) return found;
    if (found.empty() && !slips_.has_candidates()) {
      slips_.look_at(constant_factor(reading_, errors_), share(0.3));
    }
    if (found.empty() && !slips_.has_candidates()) {
      slips_.look_at(stateless_slips(reading_), share(0.3));
    }
    if (found.empty() && !slips_.has_candidates()) found = look_longer();
    append(found, slips_.alone());
    if (!has_exact(found)) append(found, slips_.with_variants(deadline_));
    return found;
  }

  Texts untried(bool is_explained) const {
    Texts parts;
    if (is_explained) return parts;
    if (slips_.undecided() > 0) parts.push_back(counted(slips_.undecided(), "slip"));
    if (variants_.undecided() > 0) {
      parts.push_back(counted(variants_.undecided(), "set") + " of variants");
    }
    return parts;
  }

 private:
  Deadline share(double part) const { return deadline_.share(part); }

  void look_at_slips() {
    const Deadline deadline = share(0.6);
    try {
      slips_.look_at(unwritten_parts(reading_, errors_, deadline.share(0.3)), deadline);
    } catch (const Exhausted&) {  // NOLINT(bugprone-empty-catch): the other slips get their turn.
    }
    if (!slips_.alone().empty()) return;
    std::vector<Slip> slips = slips_of(reading_);
    const auto others = std::stable_partition(slips.begin(), slips.end(), [&](const Slip& slip) {
      return std::ranges::find(earlier_, slip.key, &Finding::slip) != earlier_.end();
    });
    std::ranges::stable_sort(others, slips.end(), {}, &Slip::scope);
    slips_.look_at(slips, deadline);
  }

  Findings look_at_variants(int64_t steps, double part) {
    Findings exact = variants_.exact(1, steps, share(part));
    if (!exact.empty()) return exact;
    // Where a slip removes a gross error, only a variant that does so too is worth combining.
    const bool has_rival = slips_.has_candidates() && errors_.farthest > reading_.reach();
    Findings inexact = variants_.within_tolerance(1, steps, share(part));
    if (inexact.empty()
            ? has_rival
            : (inexact[0].faults & kRare) != 0 && inexact[0].match.differing <= kTooFewToMend) {
      return inexact;
    }
    exact = variants_.exact(2, steps, share(part));
    if (!exact.empty()) return exact;
    const Findings with_pairs = variants_.within_tolerance(2, steps, share(part));
    if (!with_pairs.empty()) inexact = with_pairs;
    // No set of three holds a rare variant, and none without it can come as near.
    if (!inexact.empty() && (inexact[0].faults & kRare) != 0) return inexact;
    exact = variants_.exact(VariantSearch::kMostTogether, steps, share(part));
    return exact.empty() ? inexact : exact;
  }

  /// For outputs whose first wrong value takes long to reach, such as a scan's final state.
  Findings look_longer() {
    for (const Finding& cause : earlier_) {
      if (!cause.slip.empty() || variants_.undecided() == 0) continue;
      if (const auto found = variants_.confirm(cause.faults, share(0.6))) return {*found};
    }
    slips_.look_again(share(0.5));
    for (const int64_t steps : {16 * kScreenSteps, kAnySteps}) {
      if (slips_.has_candidates() || variants_.undecided() == 0) break;
      const Findings found = look_at_variants(steps, 0.6);
      if (!found.empty()) return found;
    }
    if (!slips_.has_candidates()) slips_.look_again(deadline_);
    return {};
  }

  const Reading& reading_;
  Errors errors_;
  const Findings& earlier_;
  Deadline deadline_;
  VariantSearch variants_;
  SlipSearch slips_;
};

}  // namespace

void CauseSearch::explain(const Array& reference, const Deadline& deadline, TensorReport& report) {
  const Comparison& comparison = report.comparison;
  const Reading reading{contents_, report.name, reference, comparison.largest_magnitude};
  Stages stages(reading, Errors::of(comparison), kernel_, earlier_, deadline);
  const Findings found = best_of(stages.run());
  report.untried = stages.untried(!found.empty());
  report.causes.emplace();
  for (const Finding& finding : found) {
    report.causes->push_back(finding.cause);
    if (!finding.cause.empty()) continue;
    report.causes->back() = {
        {"backend_fault", "the specification's own arithmetic: lastbit's backend is wrong"}};
  }
  if (found.empty()) return;
  report.match = found[0].match;
  const int64_t unchecked = comparison.count - found[0].match.checked - found[0].match.unknown;
  if (unchecked > 0) report.untried.push_back(concat("the cause on ", counted(unchecked, "value")));
  append(earlier_, found);
}

}  // namespace lastbit::cases
