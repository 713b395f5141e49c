#include <algorithm>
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
  Numbers decays(keys);
  Decays chunked(keys);
  Numbers stored(keys * width);
  Numbers state(keys * width);  // Column after column.
  const auto stored_at = [&](int64_t i) { return i % keys * width + i / keys; };
  h.read("initial_state", stored);
  for (int64_t i = 0; i < state.count; ++i) state[i] = stored[stored_at(i)];
  Fault decay_place = Fault::count;  // None of the faults.
  for (const Fault place :
       {Fault::undecayed_prediction, Fault::decay_after_update, Fault::decay_after_output}) {
    if (a.has(place)) decay_place = place;
  }
  const bool yields_y = h.subject.output == "y";
  for (int64_t t = h.sequence.begin; t < h.sequence.end; ++t) {
    read("q", t, q);
    read("k", t, k);
    for (double& value : q.values) value = a.mul(value, scale);
    const int64_t token = t - h.sequence.begin;
    decays.load(a, h.subject.find("gk"), h.at(t));
    if (const Array* const g = h.subject.find("g")) {
      std::ranges::fill(decays.values, chunked.next(a, token, 0, a.load(*g, h.at(t))));
    } else {
      for (int64_t i = 0; i < keys; ++i) decays[i] = chunked.next(a, token, i, decays[i]);
    }
    const double beta = a.load(h.subject.input("beta"), h.at(t));
    for (int64_t j = 0; j < width; ++j) {
      double* const column = state.from(j * keys);
      const int64_t position = h.at(t) * width + j;
      const auto decay_if = [&](Fault place) {
        for (int64_t i = 0; place == decay_place && i < keys; ++i) {
          column[i] = h.kept(a.mul(column[i], decays[i]));
        }
      };
      decay_if(Fault::count);
      const double given = a.narrowed(a.load(v, position), kUpdateRoundings);
      const double surprise = a.add(given, -a.dot16(keys, column, k.from()));
      const double u = a.narrowed(a.mul(beta, surprise), 2 * kUpdateRoundings);
      decay_if(Fault::undecayed_prediction);
      for (int64_t i = 0; i < keys; ++i) column[i] = h.updated(a.fma(k[i], u, column[i]));
      decay_if(Fault::decay_after_update);
      if (yields_y) h.emit(position, a.dot16(keys, column, q.from()));
      decay_if(Fault::decay_after_output);
    }
    h.carry(state);
  }
  for (int64_t i = 0; i < state.count; ++i) stored[stored_at(i)] = state[i];
  h.write("initial_state", "final_state", stored);
}

}  // namespace

Model gated_delta_rule_model(const Subject& subject) {
  return scan_model(subject, subject.input("v"), math_of<GatedDeltaRuleArgs>(subject),
                    subject.find("initial_state"), run_delta_rule);
}

}  // namespace lastbit::cases
