// The loop of core/src/ops/attention/query.hpp, with the faults of a running softmax.

#include <vector>

#include "ops/attention/query.hpp"
#include "ops/attention/sight.hpp"

namespace lastbit::cases {
namespace {

namespace attend = detail::attend;

class Loop {
 public:
  Loop(const Subject& subject, Arithmetic& a, int64_t unit)
      : a_(a),
        sight_(subject, a, unit),
        p_(sight_.p),
        r_(sight_.args, p_),
        query_{p_, r_, sight_.b, sight_.h, sight_.m, sight_.g, sight_.span},
        k_(subject.input("k")),
        v_(subject.input("v")),
        channels_(subject.output == "y" ? p_.channels() : 0),
        sums_(static_cast<size_t>(r_.slots() * channels_)),
        slots_{r_, sums_.data(), channels_, 0, channels_, 1} {
    r_.set_scale(static_cast<float>(sight_.scale));
    const Array& q = subject.input("q");
    q_ = loaded(p_.depth(), [&](int64_t d) { return a.load(q, unit * p_.depth() + d); });
  }

  void run(int64_t unit, const Emit& emit) {
    std::vector<attend::Tally> tallies;
    for (int split = 0; split < r_.splits; ++split) {
      attend::Running running;
      const attend::Walk walk = r_.walk(split, p_.keys, query_.span);
      for (int64_t turn = 0; turn < walk.count; ++turn) {
        add_block(running, walk[turn], r_.first_slot(split));
      }
      tallies.push_back(running.tally(r_));
    }
    const attend::Outcome outcome = attend::finish(r_, tallies.data(), slots_);
    if (channels_ == 0) emit(unit, outcome.logsumexp);
    for (int64_t e = 0; e < channels_; ++e) emit(unit * channels_ + e, slots_.at(outcome.slot, e));
  }

 private:
  using Factors = std::vector<double>;

  template <class Get>
  static Factors loaded(int64_t count, const Get& get) {
    Factors factors;
    for (int64_t i = 0; i < count; ++i) factors.push_back(get(i));
    return factors;
  }

  float dot(attend::Terms terms, const Factors& left, const Factors& right, float sum) const {
    if (const auto own = a_.reordered(terms.count, left.data(), right.data())) {
      return static_cast<float>(a_.add(sum, *own));
    }
    const auto of = [](const Factors& all) {
      return [&all](int64_t i) { return static_cast<float>(all[static_cast<size_t>(i)]); };
    };
    return attend::dot(r_, terms, of(left), of(right), sum);
  }

  float score(int64_t n) const {
    if (query_.hides(n)) return -detail::infinity();
    const Factors key =
        loaded(p_.depth(), [&](int64_t d) { return a_.load(k_, sight_.start_of(k_, n) + d); });
    return query_.score_of(dot(attend::Terms::of_channels(p_.depth()), q_, key, 0), n);
  }

  void add_block(attend::Running<>& running, int64_t first, int slot) const {
    const attend::Span seen = query_.seen_in(first);
    if (seen.size() <= 0) return;
    float x[attend::kMostBlock] = {};
    for (int j = 0; j < r_.block; ++j) x[j] = score(first + j);
    const float base = running.raise(r_, attend::largest(x, r_.block));
    for (int j = 0; j < r_.block; ++j) x[j] = r_.weight(x[j], base);

    // A fault takes the factor for 1, in a copy.
    const auto unless = [&](Fault fault) {
      attend::Running copy = running;
      if (running.sum.by_pairs() > 0 && a_.has(fault)) copy.alpha = copy.earlier_alpha = 1;
      return copy;
    };
    unless(Fault::unrescaled_output).rescale(r_, slots_, slot);
    attend::Running summing = unless(Fault::unrescaled_denominator);
    summing.add(r_, r_.block, attend::BlockWeights{x});
    running.sum = summing.sum;

    const int64_t count = r_.accumulators() > 1 ? attend::kRun : seen.end;
    for (int i = 0; i < r_.accumulators(); ++i) {
      add_values(x + i * count, first + i * count, count, slot + i);
    }
  }

  void add_values(const float* x, int64_t first, int64_t count, int slot) const {
    const Factors weights = loaded(count, [&](int64_t j) { return a_.round(r_.dtype, x[j]); });
    slots_.set(slot, [&](int64_t e) {
      const Factors values = loaded(count, [&](int64_t j) {
        return query_.hides(first + j) ? 0 : a_.load(v_, sight_.start_of(v_, first + j) + e);
      });
      return dot(attend::Terms::of_keys(count), weights, values, slots_.at(slot, e));
    });
  }

  Arithmetic& a_;
  Sight sight_;
  const attend::Problem& p_;
  attend::Recipe r_;
  attend::Query query_;
  const Array& k_;
  const Array& v_;
  int64_t channels_;  // None for the logsumexp.
  std::vector<float> sums_;
  attend::FloatSlots slots_;
  Factors q_;
};

}  // namespace

void attend_in_blocks(const Subject& subject, Arithmetic& a, int64_t unit, const Emit& emit) {
  Loop(subject, a, unit).run(unit, emit);
}

}  // namespace lastbit::cases
