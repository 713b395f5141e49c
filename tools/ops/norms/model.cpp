#include <bit>

#include "ops/norms/common.hpp"
#include "ops/row_model.hpp"

namespace lastbit::cases {
namespace {

namespace norms = detail::norms;

struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;
};

template <class Add, class Join>
Moments reduce(Arithmetic& a, const Numbers& row, const Add& add, const Join& join) {
  const bool sequential = a.has(Fault::sequential_sum);
  std::vector<Moments> lanes(norms::kLanes);
  for (size_t i = 0; i < row.size(); ++i) {
    add(lanes[sequential ? 0 : i / norms::kGroup % norms::kLanes], row[i]);
  }
  if (sequential) return lanes[0];
  std::vector<Moments> runs;
  for (auto run = lanes.begin(); run != lanes.end(); run += norms::kRun) {
    runs.push_back(halved(std::vector(run, run + norms::kRun), join));
  }
  return halved(runs, join);
}

Moments squares_of(Arithmetic& a, const Numbers& row) {
  if (const auto sum = a.reordered(std::ssize(row), row.data(), row.data()))
    return {.squares = *sum};
  return reduce(
      a, row, [&](Moments& lane, double x) { lane.squares = a.accumulate(x, x, lane.squares); },
      [&](const Moments& lower, const Moments& upper) {
        return Moments{.squares = a.join(lower.squares, upper.squares)};
      });
}

Moments moments_of(Arithmetic& a, const Numbers& row) {
  const auto add = [&](Moments& lane, double x) {
    const double distance = a.add(x, -lane.mean);
    lane.mean = a.fma(distance, a.div(1, ++lane.count), lane.mean);
    lane.squares = a.accumulate(distance, a.add(x, -lane.mean), lane.squares);
  };
  return reduce(a, row, add, [&](const Moments& lower, const Moments& upper) {
    const double count = lower.count + upper.count;
    const double reciprocal = count > 0 ? a.div(1, count) : 0;
    const double distance = a.add(lower.mean, -upper.mean);
    const double share = a.mul(lower.count, reciprocal);
    return Moments{count,
                   a.fma(a.mul(upper.count, reciprocal), upper.mean, a.mul(share, lower.mean)),
                   a.fma(a.mul(a.mul(distance, distance), upper.count), share,
                         a.join(upper.squares, lower.squares))};
  });
}

Model norm_model(const Subject& subject, double eps, bool centred) {
  const Array* const weight = subject.find("weight");
  const Array* const bias = subject.find("bias");
  const std::string_view output = subject.output;
  return by_row(subject, Math::automatic, [=](Arithmetic& a, Numbers row) {
    Moments moments = centred ? moments_of(a, row) : squares_of(a, row);
    if (centred && !std::has_single_bit(row.size()) && a.has(Fault::zero_padding)) {
      const auto padding = static_cast<double>(std::bit_ceil(row.size()) - row.size());
      moments.squares = a.fma(a.mul(moments.mean, moments.mean), padding, moments.squares);
    }
    moments.mean = a.narrowed(moments.mean);
    const double variance = a.div(moments.squares, a.constant(static_cast<double>(row.size())));
    const double scale =
        a.narrowed(a.apply(Function::rsqrt_approx, a.add(variance, a.constant(eps))));
    if (output != "y") return Numbers{output == "mean" ? moments.mean : scale};
    int64_t i = 0;
    for (double& value : row) {
      value = a.mul(scale, a.add(value, -moments.mean));
      if (weight != nullptr) {
        const bool biased = bias != nullptr && !a.has(Fault::dropped_bias);
        value = a.fma(a.parameter(*weight, i), a.round_if(Fault::rounded_before_weight, value),
                      biased ? a.parameter(*bias, i) : -0.0);
      }
      ++i;
    }
    return row;
  });
}

}  // namespace

Model rms_norm_model(const Subject& subject) {
  return norm_model(subject, subject.call.at<RmsNormArgs>().eps, false);
}

Model layer_norm_model(const Subject& subject) {
  return norm_model(subject, subject.call.at<LayerNormArgs>().eps, true);
}

}  // namespace lastbit::cases
