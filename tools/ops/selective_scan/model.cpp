#include <algorithm>

#include "ops/scan_model.hpp"
#include "ops/selective_scan/common.hpp"

namespace lastbit::cases {
namespace {

void run_selective_scan(const Head& h) {
  Arithmetic& a = h.a;
  const auto& args = h.subject.call.at<SelectiveScanArgs>();
  const int64_t width = args.x.width();
  // The position in a row that may have one element for all.
  const auto at = [](const Array& array, int64_t row, int64_t i) {
    return array.view.width() == 1 ? row : row * array.view.width() + i;
  };
  const auto of_channel = [&](const char* name, int64_t p) {
    return a.parameter(h.subject.input(name), at(h.subject.input(name), h.head, p));
  };
  const Array& dt = h.subject.input("dt");
  const Array& rates = h.subject.input("A");
  Numbers b(args.B.width());
  Numbers c(b.count);
  Numbers state(width * b.count);
  Decays chunked(state.count);
  h.read("initial_state", state);
  for (int64_t t = h.sequence.begin; t < h.sequence.end; ++t) {
    b.load(a, &h.subject.input("B"), h.grouped(h.subject.input("B"), t));
    c.load(a, &h.subject.input("C"), h.grouped(h.subject.input("C"), t));
    for (int64_t p = 0; p < width; ++p) {
      const int64_t position = h.at(t) * width + p;
      const double x = a.load(h.subject.input("x"), position);
      double step = a.load(dt, at(dt, h.at(t), p));
      if (args.dt_bias.present() && !a.has(Fault::dropped_bias)) {
        step = a.add(step, of_channel("dt_bias", p));
      }
      step = std::clamp<double>(args.softplus ? a.softplus(step) : step,
                                detail::selective::least_step(args),
                                detail::selective::largest_step(args));
      const int64_t rate_row = rates.view.shape[1] == 1 ? h.head : h.head * width + p;
      double* const row = state.from(p * b.count);
      double decay = 0;
      for (int64_t n = 0; n < b.count; ++n) {
        if (n == 0 || rates.view.width() > 1) {
          const double given = a.load(rates, at(rates, rate_row, n));
          decay = chunked.next(a, t - h.sequence.begin, p * b.count + n,
                               a.mul(step, args.log_rates ? -a.exp(given) : given));
        }
        const double term = a.narrowed(a.mul(a.mul(step, x), b[n]), kUpdateRoundings);
        row[n] = h.updated(a.has(Fault::decay_after_update) ? a.mul(a.add(row[n], term), decay)
                                                            : a.fma(row[n], decay, term));
      }
      if (h.subject.output != "y") continue;
      double y = a.dot16(b.count, row, c.from());
      if (args.D.present()) y = a.fma(of_channel("D", p), x, y);
      h.emit(position,
             args.z.present() ? a.mul(y, a.silu(a.load(h.subject.input("z"), position))) : y);
    }
    h.carry(state);
  }
  h.write("initial_state", "final_state", state);
}

}  // namespace

Model selective_scan_model(const Subject& subject) {
  return scan_model(subject, subject.input("x"), math_of<SelectiveScanArgs>(subject),
                    subject.find("initial_state"), run_selective_scan);
}

}  // namespace lastbit::cases
