#include <vector>

#include "ops/rotary_model.hpp"

namespace lastbit::cases {

Model rms_rope_model(const Subject& subject) {
  const Array& x = subject.input(std::string(subject.output));
  const int64_t width = x.view.width();
  const double eps = subject.call.at<RmsRopeArgs>().eps.value_or(0);
  const Rotary rotary(subject, x);
  const auto run = [=, &x](Arithmetic& a, int64_t head, const Emit& emit) {
    std::vector<double> values(static_cast<size_t>(width));
    double* const row = values.data();
    for (int64_t c = 0; c < width; ++c) row[c] = a.load(x, head * width + c);
    const double mean = a.div(a.dot32(width, row, row), a.constant(static_cast<double>(width)));
    const double scale = a.apply(Function::rsqrt_ftz, a.add(mean, a.constant(eps)));
    const auto value = [&](int64_t c) { return a.round(x.dtype(), a.mul(row[c], scale)); };
    const auto entry = [&](const Array& table, int64_t at) { return a.parameter(table, at); };
    for (int64_t c = 0; c < width; ++c) {
      emit(head * width + c, rotary.channel(a, head, c, value, entry, DType::f32, Fusion::first));
    }
  };
  return {x.dtype(), Math::automatic, x.view.rows(), [=](int64_t i) { return i / width; }, run};
}

}  // namespace lastbit::cases
