#include "diagnosis/slip_search.hpp"

#include <algorithm>
#include <utility>

#include "cases/compute.hpp"
#include "cases/text.hpp"
#include "diagnosis/rearranged.hpp"
#include "diagnosis/variant_search.hpp"

namespace lastbit::cases {
namespace {

/// Each holds a whole output.
constexpr size_t kMostCandidates = 6;
constexpr size_t kMostRefined = 2;

}  // namespace

Array SlipSearch::result_of(const Slip& slip, const Reading& changed,
                            const Deadline& deadline) const {
  Array result = reading_.baseline;
  if (slip.scope != Scope::output) {
    Case contents = changed.contents;
    for (auto& [name, input] : contents.inputs) input = materialised(input, deadline);
    if (deadline.seconds_left() < kernel_.seconds) throw Exhausted{};
    result = recompute(contents, kernel_.context, kernel_.max_bytes).at(changed.output);
  }
  if (!changed.finish) return result;
  return with_values(
      result, [result, finish = changed.finish](int64_t i) { return finish(i, result.value(i)); });
}

void SlipSearch::judge(const Slip& slip, bool is_screened, const Deadline& deadline) {
  Reading changed = reading_;
  std::optional<Fit> screened;
  try {
    deadline.check();
    slip.apply(changed);
    if (slip.scope != Scope::output) validate(changed.contents);
    if (is_screened && slip.scope == Scope::values) {
      if (screen_is_blind_) throw Exhausted{};
      const auto outcome =
          ModelTrial(changed, errors_).run(0, MatchKind::tolerance, kScreenSteps, deadline, true);
      if (outcome.is_refuted || (!outcome.is_open() && !outcome.fit.explains())) return;
      // The output's first value takes more steps than a screen has, whatever the slip.
      screen_is_blind_ = outcome.fit.checked == 0 && !changed.has_gaps;
      if (outcome.fit.before.differing == 0 || outcome.fit.score() > 0.25) throw Exhausted{};
      screened = outcome.fit;
    }
    const Array result = result_of(slip, changed, deadline.share(0.6));
    Fit fit(changed, errors_, MatchKind::tolerance);
    fit.add_all(result, deadline.share(0.5));
    if (!fit.explains()) return fit.is_complete() ? void() : throw Exhausted{};
    changed.baseline = result;
    candidates_.push_back({slip, fit, changed, true});
  } catch (const Refuted&) {
    return;
  } catch (const Error&) {
    return;  // The operation refuses the case so changed.
  } catch (const Exhausted&) {
    if (screened && screened->explains()) {
      candidates_.push_back({slip, *screened, changed, false});
    } else {
      waiting_.push_back(slip);
    }
  }
  if (candidates_.size() > kMostCandidates) {
    // The last of equals goes, since the likeliest slips come first.
    candidates_.erase(std::max_element(
        candidates_.begin(), candidates_.end(),
        [](const Candidate& a, const Candidate& b) { return a.fit.score() <= b.fit.score(); }));
  }
}

void SlipSearch::look_at(const std::vector<Slip>& slips, const Deadline& deadline) {
  for (const Slip& slip : slips) {
    const auto is_settled = [&](const Candidate& other) {
      return other.slip.key == slip.key && other.fit.is_exact();
    };
    if (std::ranges::none_of(candidates_, is_settled)) judge(slip, true, deadline);
  }
}

void SlipSearch::look_again(const Deadline& deadline) {
  for (const Slip& slip : std::exchange(waiting_, {})) {
    if (alone().empty()) {
      judge(slip, false, deadline);
    } else {
      waiting_.push_back(slip);
    }
  }
}

std::optional<Finding> SlipSearch::finding(const Candidate& candidate) const {
  const auto match = candidate.fit.match(reading_.tolerance());
  if (!match) return std::nullopt;
  return Finding{candidate.slip.cause, *match, candidate.fit.score(), 0, candidate.slip.key};
}

Findings SlipSearch::alone() const {
  Findings found;
  for (const Candidate& candidate : candidates_) {
    if (const auto result = finding(candidate)) found.push_back(*result);
  }
  return found;
}

Findings SlipSearch::with_variants(const Deadline& deadline) const {
  std::vector<const Candidate*> nearest;
  for (const Candidate& candidate : candidates_) {
    if (candidate.has_result && !candidate.fit.is_exact()) nearest.push_back(&candidate);
  }
  std::ranges::stable_sort(nearest, {}, [](const Candidate* c) { return c->fit.score(); });
  nearest.resize(std::min(nearest.size(), kMostRefined));
  Findings found;
  for (const Candidate* candidate : nearest) {
    if (candidate->fit.after.differing <= kTooFewToMend && finding(*candidate)) break;
    const Deadline own = deadline.share(0.5);
    VariantSearch search(candidate->reading, candidate->fit.after);
    // What float32's own rounding leaves is not worth a long search.
    const bool is_noise = candidate->fit.match(default_tolerance(DType::f32)).has_value();
    Findings rest = search.exact(is_noise ? 1 : 2, kScreenSteps, own.share(0.6));
    if (rest.empty() && !is_noise) rest = search.within_tolerance(2, kScreenSteps, own);
    for (Finding& both : rest) {
      const std::vector<Variant>& slip = candidate->slip.cause;
      both.cause.insert(both.cause.begin(), slip.begin(), slip.end());
      both.score *= candidate->fit.score();
      both.slip = candidate->slip.key;
      found.push_back(both);
    }
  }
  return found;
}

}  // namespace lastbit::cases
