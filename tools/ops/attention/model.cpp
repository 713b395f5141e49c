#include "diagnosis/model.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "ops/attention/portable.hpp"
#include "ops/attention/recipe.hpp"
#include "ops/attention/sight.hpp"

namespace lastbit::cases {
namespace {

namespace attend = detail::attend;

/// One query's row of the result: in the order `portable`, or in float64 in any.
class Query : Sight {
 public:
  Query(const Subject& subject, Arithmetic& a, int64_t unit)
      : Sight(subject, a, unit),
        q_(subject.input("q")),
        k_(subject.input("k")),
        v_(subject.input("v")),
        a_(a),
        unit_(unit) {
    if (args.order != AttentionOrder::portable) recipe_.emplace(args, p);
    find_scores();
    find_weights();
  }

  double logsumexp() const { return a_.add(top_, a_.apply(Function::log_precise, total_)); }

  double channel(int64_t e) const {
    std::vector<double> weights;
    std::vector<double> values;
    // A value that is not finite, under a weight of about zero, may be skipped or multiplied.
    double unknown = 0;
    for (size_t j = 0; j < rows_.size(); ++j) {
      if (weights_[j] == 0 && !a_.is_float64()) continue;
      const double weight = recipe_ ? a_.round(p.q.dtype, weights_[j]) : weights_[j];
      const double value = cached(v_, rows_[j], e);
      if (!std::isfinite(value) && weight < std::exp(double{attend::kLeastExponent})) {
        unknown = a_.blurred(0, HUGE_VAL);
        continue;
      }
      if (weight == 0) continue;
      weights.push_back(a_.factor(p.q.dtype, weight));
      values.push_back(value);
    }
    return a_.div(a_.add(dot(weights, values), unknown), total_);
  }

 private:
  double cached(const Array& cache, int64_t row, int64_t channel) const {
    const int64_t start = start_of(cache, row);
    const double value = cache.dtype() == DType::u8 ? attend::cached(cache.view, start, channel)
                                                    : a_.load(cache, start + channel);
    return a_.factor(cache.dtype(), value);
  }

  double dot(const std::vector<double>& left, const std::vector<double>& right) const {
    if (const auto sum = a_.reordered(std::ssize(left), left.data(), right.data())) return *sum;
    double sum = 0;
    for (size_t i = 0; i < left.size(); ++i) sum = a_.accumulate(left[i], right[i], sum);
    return sum;
  }

  /// Whether the mask is boolean, and yet hides nothing.
  bool has_finite_mask() const {
    return recipe_ && recipe_->has_bias && recipe_->flushes() && !p.adds_mask();
  }

  double score(double product, int64_t n, int64_t place) const {
    const double cap = args.soft_cap.value_or(1);
    double x = a_.mul(product, a_.constant(scale / cap));
    if (args.soft_cap) x = a_.mul(a_.apply(Function::tanh_precise, x), a_.constant(cap));
    if (p.adds_mask()) return a_.fma(p.slope_of(h), detail::load(p.mask, place), x);
    if (recipe_ && has_finite_mask()) return a_.add(x, recipe_->bias(p.mask, place));
    const double distance = a_.constant(static_cast<double>(std::abs(m + p.offset - n)));
    return p.slopes.present() ? a_.fma(p.slope_of(h), -distance, x) : x;
  }

  void find_scores() {
    std::vector<double> query(static_cast<size_t>(p.depth()));
    std::vector<double> key = query;
    std::ranges::generate(query, [&, i = unit_ * p.depth()]() mutable {
      return a_.factor(p.q.dtype, a_.load(q_, i++));
    });
    for (int64_t n = span.begin; n < span.end; ++n) {
      const int64_t row = p.row_of(b, n);
      const int64_t place = detail::offset_of(p.mask, b, h, m, n);
      if (row < 0 || (p.mask_hides(place) && !has_finite_mask())) continue;
      std::ranges::generate(key, [&, d = 0]() mutable { return cached(k_, row, d++); });
      rows_.push_back(row);
      weights_.push_back(score(dot(query, key), n, place));
    }
    weights_.push_back(p.sink_of(h));
  }

  void find_weights() {
    for (const double x : weights_) top_ = std::isnan(x) ? HUGE_VAL : std::max(top_, x);
    int64_t units = 0;
    double exact = 0;
    for (double& x : weights_) {
      const double exponent = a_.add(x, -top_);
      const double least = a_.is_float64() ? -HUGE_VAL : attend::kLeastExponent;
      x = exponent >= least && std::isfinite(exponent) ? a_.exp(exponent) : 0;
      units += attend::units_of(static_cast<float>(x));
      exact += x;
    }
    total_ = a_.is_float64() ? exact : static_cast<float>(units) / attend::kUnitsInOne;
    if (total_ == 0) total_ = top_ == HUGE_VAL ? NAN : 1;
  }

  const Array& q_;
  const Array& k_;
  const Array& v_;
  Arithmetic& a_;
  int64_t unit_;
  std::optional<attend::Recipe> recipe_;  // In a GPU order.
  std::vector<int64_t> rows_;             // Of the visible keys.
  std::vector<double> weights_;           // Theirs and the sink's; at first the scores.
  double top_ = -HUGE_VAL;
  double total_ = 0;
};

}  // namespace

Model attention_model(const Subject& subject) {
  const Array& q = subject.input("q");
  const int64_t width = subject.actual.size() / q.view.rows();
  const bool in_blocks = subject.call.at<AttentionArgs>().order != AttentionOrder::portable;
  const auto run = [=, &subject](Arithmetic& a, int64_t unit, const Emit& emit) {
    if (in_blocks && !a.is_float64()) return attend_in_blocks(subject, a, unit, emit);
    const Query query(subject, a, unit);
    if (subject.output == "logsumexp") return emit(unit, query.logsumexp());
    for (int64_t e = 0; e < width; ++e) emit(unit * width + e, query.channel(e));
  };
  return {q.dtype(),     Math::portable,
          q.view.rows(), [=](int64_t position) { return position / width; },
          run,           /*chunked_axis=*/2};
}

}  // namespace lastbit::cases
