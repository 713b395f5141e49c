#include "diagnosis/model.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/attention/portable.hpp"

namespace lastbit::cases {
namespace {

namespace attend = detail::attend;

/// One query's row of the result.
class Query {
 public:
  Query(const Subject& subject, Arithmetic& a, int64_t unit)
      : subject_(subject),
        args_(subject.call.at<AttentionArgs>()),
        p_(args_),
        a_(a),
        unit_(unit),
        b_(unit / p_.queries() / p_.q.shape[1]),
        h_(unit / p_.queries() % p_.q.shape[1]),
        m_(unit % p_.queries()) {
    const int64_t key_heads = p_.k.shape[1];
    const bool alternates = p_.group > 1 && key_heads > 1 && a.has(Fault::alternating_heads);
    head_ = b_ * key_heads + (alternates ? h_ % key_heads : h_ / p_.group);
    find_scores();
    find_weights();
  }

  double logsumexp() const { return a_.add(top_, a_.apply(Function::log_precise, total_)); }

  double channel(int64_t e) const {
    std::vector<double> weights;
    std::vector<double> values;
    for (size_t j = 0; j < rows_.size(); ++j) {
      if (weights_[j] == 0) continue;
      weights.push_back(a_.factor(p_.q.dtype, weights_[j]));
      values.push_back(cached("v", rows_[j], e));
    }
    return a_.div(a_.add(dot(weights, values), 0), total_);
  }

 private:
  attend::Span span() const {
    attend::Span span = p_.span_of(m_);
    if (!args_.causal) return span;
    const int64_t lead = p_.keys - p_.queries();
    if (lead != 0 && a_.has(Fault::causal_other_corner)) {
      return p_.span_of(m_ - p_.offset + (p_.offset == 0 ? lead : 0));
    }
    if (a_.has(Fault::causal_hides_diagonal)) span.end = p_.span_of(m_ - 1).end;
    if (a_.has(Fault::causal_shows_next)) span.end = p_.span_of(m_ + 1).end;
    return span;
  }

  double cached(const char* name, int64_t row, int64_t channel) const {
    const Array& cache = subject_.input(name);
    const int64_t start = (head_ * p_.k.shape[2] + row) * cache.view.width();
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

  double score(double product, int64_t n, int64_t place) const {
    const double cap = args_.soft_cap.value_or(1);
    const double scale =
        a_.has(Fault::dropped_scale) ? 1 : detail::scale_or_default(args_.scale, p_.depth());
    double x = a_.mul(product, a_.constant(scale / cap));
    if (args_.soft_cap) x = a_.mul(a_.apply(Function::tanh_precise, x), a_.constant(cap));
    if (p_.adds_mask()) return a_.fma(p_.slope_of(h_), detail::load(p_.mask, place), x);
    const double distance = a_.constant(static_cast<double>(std::abs(m_ + p_.offset - n)));
    return p_.slopes.present() ? a_.fma(p_.slope_of(h_), -distance, x) : x;
  }

  void find_scores() {
    std::vector<double> query(static_cast<size_t>(p_.depth()));
    std::vector<double> key = query;
    std::ranges::generate(query, [&, i = unit_ * p_.depth()]() mutable {
      return a_.factor(p_.q.dtype, a_.load(subject_.input("q"), i++));
    });
    const attend::Span keys = span();
    for (int64_t n = keys.begin; n < keys.end; ++n) {
      const int64_t row = p_.row_of(b_, n);
      const int64_t place = detail::offset_of(p_.mask, b_, h_, m_, n);
      if (row < 0 || p_.mask_hides(place)) continue;
      std::ranges::generate(key, [&, d = 0]() mutable { return cached("k", row, d++); });
      rows_.push_back(row);
      weights_.push_back(score(dot(query, key), n, place));
    }
    weights_.push_back(p_.sink_of(h_));
  }

  void find_weights() {
    for (const double x : weights_) top_ = std::isnan(x) ? HUGE_VAL : std::max(top_, x);
    int64_t units = 0;
    double exact = 0;
    for (double& x : weights_) {
      const double exponent = a_.add(x, -top_);
      x = exponent >= attend::kLeastExponent ? a_.exp(exponent) : 0;
      units += attend::units_of(static_cast<float>(x));
      exact += x;
    }
    total_ = a_.is_float64() ? exact : static_cast<float>(units) / attend::kUnitsInOne;
    if (total_ == 0) total_ = top_ == HUGE_VAL ? NAN : 1;
  }

  const Subject& subject_;
  const AttentionArgs& args_;
  attend::Problem p_;
  Arithmetic& a_;
  int64_t unit_, b_, h_, m_;
  int64_t head_;                 // Of the key, counted through the batch.
  std::vector<int64_t> rows_;    // Of the visible keys.
  std::vector<double> weights_;  // Theirs and the sink's; at first the scores.
  double top_ = -HUGE_VAL;
  double total_ = 0;
};

}  // namespace

Model attention_model(const Subject& subject) {
  const Array& q = subject.input("q");
  const int64_t width = subject.actual.size() / q.view.rows();
  const auto run = [=, &subject](Arithmetic& a, int64_t unit, const Emit& emit) {
    const Query query(subject, a, unit);
    if (subject.output == "logsumexp") return emit(unit, query.logsumexp());
    for (int64_t e = 0; e < width; ++e) emit(unit * width + e, query.channel(e));
  };
  return {q.dtype(), Math::portable, q.view.rows(),
          [=](int64_t position) { return position / width; }, run};
}

}  // namespace lastbit::cases
