#include "ops/stock_model.hpp"

namespace lastbit::cases {
namespace {

/// A group, which is a unit of the model.
struct Normaliser {
  const Array& x;
  const Array* weight;
  const Array* bias;
  std::string_view output;
  double eps;
  int64_t channels = x.view.shape[2];
  int64_t positions = x.view.shape[3];
  int64_t size = channels * positions;

  void operator()(Arithmetic& a, int64_t unit, const Emit& emit) const {
    Numbers group;
    for (int64_t i = 0; i < size; ++i) group.push_back(a.load(x, unit * size + i));
    const auto total = total_of(WelfordModel{a}, detail::stock_group_norm_order(size), 0, group);
    const double mean = a.round(x.dtype(), total.mean);
    const double variance = a.div(total.squares, a.constant(static_cast<double>(size)));
    const double padded = a.add(variance, a.round(x.dtype(), a.constant(eps)));
    const double rstd = a.round(x.dtype(), a.apply(Function::rsqrt_approx, padded));
    if (output != "y") return emit(unit, output == "mean" ? mean : rstd);
    int64_t i = 0;
    for (const double value : group) {
      const int64_t channel = unit % x.view.shape[1] * channels + i / positions;
      emit(unit * size + i++, result(a, value, mean, rstd, channel));
    }
  }

  double result(Arithmetic& a, double value, double mean, double rstd, int64_t channel) const {
    const double scale = weight != nullptr ? a.parameter(*weight, channel) : 1;
    const bool biased = bias != nullptr && !a.has(Fault::dropped_bias);
    const double offset = biased ? a.parameter(*bias, channel) : -0.0;
    if (positions > 1 && (weight != nullptr || bias != nullptr)) {
      const double factor = a.mul(rstd, scale);
      return a.fma(factor, value, a.mul_add(-factor, mean, biased ? offset : 0));
    }
    const double centred = a.add(value, -mean);
    return weight != nullptr ? a.fma(a.mul(centred, rstd), scale, offset)
                             : a.fma(centred, rstd, offset);
  }
};

}  // namespace

Model group_norm_model(const Subject& subject) {
  const Array& x = subject.input("x");
  const int64_t groups = x.view.shape[0] * x.view.shape[1];
  const int64_t count = subject.actual.size() / groups;
  return {x.dtype(), Math::automatic, groups, [=](int64_t i) { return i / count; },
          Normaliser{x, subject.find("weight"), subject.find("bias"), subject.output,
                     subject.call.at<GroupNormArgs>().eps}};
}

}  // namespace lastbit::cases
