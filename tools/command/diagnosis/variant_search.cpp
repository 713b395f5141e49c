#include "diagnosis/variant_search.hpp"

#include <algorithm>

namespace lastbit::cases {
namespace {

constexpr Faults kSumming = bit_of(Fault::sequential_sum) | bit_of(Fault::unfused_fma);
constexpr Faults kStoring = bit_of(Fault::truncated_store) | bit_of(Fault::ties_away_store);
constexpr Faults kNarrowing = bit_of(Fault::accumulate_16bit_state) | bit_of(Fault::bf16_state) |
                              bit_of(Fault::bf16_carried_state);
/// How much better a pair must be than its parts, and how much worse an alternative may be.
constexpr double kPairGain = 8;
constexpr double kAlternativeLoss = 2;
constexpr size_t kMostConfirmed = 3;

struct Row {
  Faults bit;
  std::string_view family;
  const char* name;
  const char* description;
};

constexpr Row kRows[] = {
#define VARIANT(name, family, description) {bit_of(Fault::name), #family, #name, description},
#include "diagnosis/variant_list.inc"
#undef VARIANT
};
static_assert(std::size(kRows) <= 8 * sizeof(Faults));

/// `faults` with each of `choices` that is neither among them nor an alternative to one.
std::vector<Faults> with_one_more(Faults faults, Faults choices) {
  std::vector<Faults> larger;
  for (const Row& row : kRows) {
    if ((choices & ~faults & row.bit) == 0) continue;
    const auto is_rival = [&](const Row& other) {
      return (faults & other.bit) != 0 && other.family == row.family && row.family != "none";
    };
    if (std::ranges::none_of(kRows, is_rival)) larger.push_back(faults | row.bit);
  }
  return larger;
}

/// The rare ones are the graver, so they come first.
std::vector<Variant> named(Faults faults) {
  std::vector<Variant> variants;
  for (const Row& row : kRows) {
    if ((faults & row.bit) == 0) continue;
    variants.insert((row.bit & kRare) != 0 ? variants.begin() : variants.end(),
                    Variant{row.name, row.description});
  }
  return variants;
}

}  // namespace

std::vector<Variant> known_variants() {
  std::vector<Variant> variants;
  for (const Row& row : kRows) variants.push_back({row.name, row.description});
  return variants;
}

VariantSearch::VariantSearch(const Reading& reading, const Errors& errors)
    : reading_(reading), errors_(errors), trial_(reading, errors) {
  waiting_[0] = {0};
}

/// A set that fails can be mended only by a fault that its run asked about before it failed.
void VariantSearch::extend(Faults faults, Faults asked, size_t size) {
  // Among hundreds of sets, some would give any one or two values.
  if (size > kMostTogether || (size > 1 && errors_.differing <= static_cast<int64_t>(size))) return;
  for (const Faults larger : with_one_more(faults, asked)) {
    if (size == kMostTogether && (larger & kRare) != 0) continue;
    if (seen_.insert(larger).second) waiting_[size].insert(larger);
  }
}

std::optional<Finding> VariantSearch::finding(Faults faults,
                                              const ModelTrial::Outcome& outcome) const {
  const Fit& fit = outcome.fit;
  if (outcome.is_refuted || !fit.explains()) return std::nullopt;
  // Without sums, only another exponential or root excuses a difference.
  const bool may_be_inexact =
      (outcome.asked & kSumming) != 0 || reading_.contents.is_inexact(reading_.output);
  if (fit.after.beyond_one_ulp && !may_be_inexact) return std::nullopt;
  // Another store changes half of all values, so mending the largest errors is not enough.
  if ((faults & kStoring) == faults && 2 * fit.after.differing > fit.before.differing) {
    return std::nullopt;
  }
  const double narrowed = (faults & kNarrowing) != 0 ? default_tolerance(DType::bf16) : 0;
  const auto match = fit.match(std::max(reading_.tolerance(), narrowed));
  if (!match) return std::nullopt;
  faults &= outcome.asked;
  return Finding{named(faults), *match, fit.score(), faults};
}

Findings VariantSearch::exact(size_t most, int64_t steps, const Deadline& deadline) {
  Findings found;
  for (size_t size = 0; size <= most && found.empty(); ++size) {
    for (const Faults faults : std::set(waiting_[size])) {
      if (deadline.has_passed()) return found;
      auto outcome = trial_.run(faults, MatchKind::exact, steps, deadline.share(0.5));
      if (outcome.is_open() && outcome.fit.before.differing > 0 && steps != kAnySteps) {
        outcome = trial_.run(faults, MatchKind::exact, kAnySteps, deadline.share(0.5));
      }
      if (size == 0) relevant_ |= outcome.asked;
      const auto result = finding(faults, outcome);
      if (result) found.push_back(*result);
      if (result || !outcome.is_open()) waiting_[size].erase(faults);
      if (size == 0 || (!result && !outcome.is_open())) extend(faults, outcome.asked, size + 1);
    }
    // Larger sets would add nothing.
    for (size_t larger = size + 1; !found.empty() && larger <= kMostTogether; ++larger) {
      waiting_[larger].clear();
    }
  }
  return found;
}

Findings VariantSearch::within_tolerance(size_t most, int64_t steps, const Deadline& deadline) {
  unranked_ = 0;
  if (errors_.differing <= 2) return {};
  const Deadline ranking = deadline.share(0.6);
  std::vector<std::pair<double, Faults>> ranked;
  std::set<Faults> pairs;
  const auto rank = [&](Faults faults, double handicap) -> Faults {
    const auto outcome = trial_.run(faults, MatchKind::tolerance, steps, ranking);
    if (!outcome.is_refuted && outcome.fit.explains()) {
      // Two sets that both leave nothing are still told apart by their size.
      ranked.emplace_back(handicap * (outcome.fit.score() + 1e-30), faults);
      if (outcome.fit.after.differing <= kTooFewToMend && handicap == 1) most = 1;
    } else if (outcome.is_open()) {
      ++unranked_;
      return 0;
    }
    return outcome.asked;
  };
  for (const Faults single : with_one_more(0, relevant_)) {
    for (const Faults pair : with_one_more(single, rank(single, 1))) pairs.insert(pair);
  }
  if (most == 1) pairs.clear();
  for (const Faults pair : pairs) rank(pair, kPairGain);
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), kMostConfirmed));

  Findings found;
  double best = INFINITY;
  for (const auto& [score, faults] : ranked) {
    if (score > kAlternativeLoss * best) break;
    if (const auto result = confirm(faults, deadline.share(0.5))) {
      found.push_back(*result);
      best = std::min(best, score);
    }
  }
  return found;
}

std::optional<Finding> VariantSearch::confirm(Faults faults, const Deadline& deadline) const {
  return finding(faults, trial_.run(faults, MatchKind::tolerance, kAnySteps, deadline));
}

int64_t VariantSearch::undecided() const {
  int64_t count = 0;
  for (const std::set<Faults>& sets : waiting_) count += std::ssize(sets);
  return std::max(count, unranked_);
}

}  // namespace lastbit::cases
