#include <cmath>

#include "ops/scan_model.hpp"

namespace lastbit::cases {

namespace {

void run_delta_rule(const Head& h) {
  Arithmetic& a = h.a;
  const auto& args = h.subject.call.at<GatedDeltaRuleArgs>();
  const Array& v = h.subject.input("v");
  const int64_t keys = args.k.width();
  const int64_t width = v.view.width();
  const double scale = a.constant(args.scale.value_or(1 / std::sqrt(static_cast<double>(keys))));
  const auto read = [&](const char* name, int64_t t, Numbers& row) {
    row.load(a, &h.subject.input(name), h.grouped(h.subject.input(name), t));
    if (!args.l2norm) return;
    const double norm = a.sqrt(a.add(a.dot32(keys, row.from(), row.from()), a.constant(1e-6)));
    for (double& value : row.values) value = a.div(value, norm);
  };
  Numbers q(keys);
  Numbers k(keys);
  Numbers state(keys * width);  // Column after column.
  const auto stored_at = [&](int64_t i) {
    return h.in_state() * state.count + i % keys * width + i / keys;
  };
  const Array* const initial = h.incoming("initial_state");
  for (int64_t i = 0; initial != nullptr && i < state.count; ++i) {
    state[i] = a.load(*initial, stored_at(i));
  }
  const bool yields_y = h.subject.output == "y";
  for (int64_t t = h.sequence.begin; t < h.sequence.end; ++t) {
    read("q", t, q);
    read("k", t, k);
    for (double& value : q.values) value = a.mul(value, scale);
    const double decay = a.exp(a.load(h.subject.input("g"), h.at(t)));
    const double beta = a.load(h.subject.input("beta"), h.at(t));
    for (int64_t j = 0; j < width; ++j) {
      double* const column = state.from(j * keys);
      const int64_t position = h.at(t) * width + j;
      for (int64_t i = 0; i < keys; ++i) column[i] = h.kept(a.mul(column[i], decay));
      const double u = a.mul(beta, a.add(a.load(v, position), -a.dot16(keys, column, k.from())));
      for (int64_t i = 0; i < keys; ++i) column[i] = h.kept(a.fma(k[i], u, column[i]));
      if (yields_y) h.emit(position, a.dot16(keys, column, q.from()));
    }
  }
  for (int64_t i = 0; !yields_y && i < state.count; ++i) h.emit(stored_at(i), state[i]);
}

}  // namespace

Model gated_delta_rule_model(const Subject& subject) {
  return scan_model(subject, subject.input("v"), math_of<GatedDeltaRuleArgs>(subject),
                    subject.find("initial_state"), run_delta_rule);
}

}  // namespace lastbit::cases
