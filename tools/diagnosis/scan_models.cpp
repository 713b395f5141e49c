#include <cmath>
#include <numbers>
#include <vector>

#include "diagnosis/model.hpp"
#include "ops/mamba3_siso.hpp"

namespace lastbit::cases {
namespace {

using Sequence = Packing::Sequence;

struct Values {
  explicit Values(int64_t size) : count(size), values(static_cast<size_t>(size)) {}
  double& operator[](int64_t i) { return values[static_cast<size_t>(i)]; }
  double* from(int64_t i = 0) { return values.data() + i; }

  /// Takes the `index`th run of its own size; an absent tensor leaves it as it is.
  void load(Arithmetic& a, const Array* array, int64_t index) {
    for (int64_t i = 0; array != nullptr && i < count; ++i) {
      (*this)[i] = a.load(*array, index * count + i);
    }
  }
  void yield(const Emit& emit, int64_t index) {
    for (int64_t i = 0; i < count; ++i) emit(index * count + i, (*this)[i]);
  }

  int64_t count;
  std::vector<double> values;
};

/// One head of one sequence.
struct Head {
  const Subject& subject;
  Arithmetic& a;
  const Emit& emit;
  Sequence sequence;
  int64_t head;
  int64_t heads;
  int64_t tokens;

  /// Its place in a state, and a token's in a [B, T, heads] tensor or in one of grouped heads.
  int64_t in_state() const { return sequence.slot * heads + head; }
  int64_t at(int64_t token) const { return (sequence.row * tokens + token) * heads + head; }
  int64_t grouped(const Array& array, int64_t token) const {
    return at(token) / (heads / array.view.shape[2]);
  }
  const Array* incoming(const char* name) const {
    const Array* const state = subject.find(name);
    return state != nullptr && a.has(Fault::ignored_state) ? nullptr : state;
  }
  double kept(double state) const { return a.round_if(Fault::accumulate_16bit_state, state); }
};

class Mamba3 : private Head {
 public:
  explicit Mamba3(const Head& place)
      : Head(place),
        dtype_(subject.input("K").dtype()),
        q_(subject.input("Q").view.width()),
        k_(q_.count),
        v_(subject.input("V").view.width()),
        theta_(subject.input("Angles").view.width()),
        state_(v_.count * k_.count) {}

  void run() {
    theta_.load(a, incoming("angle_state"), in_state());
    state_.load(a, incoming("ssm_state"), in_state());
    k_.load(a, incoming("k_state"), in_state());
    v_.load(a, incoming("v_state"), in_state());
    const Array* const gamma = incoming("gamma_state");
    term_waits_ = gamma != nullptr;
    if (term_waits_) gamma_ = a.load(*gamma, in_state());
    for (int64_t t = sequence.begin; t < sequence.end; ++t) step(t);

    const std::string_view output = subject.output;
    const bool is_stream =
        subject.find("gamma_state") != nullptr || subject.contents.outputs.contains("gamma_state");
    if (output == "ssm_state" && term_waits_ && !is_stream) add_waiting_term(0);
    if (output == "ssm_state") state_.yield(emit, in_state());
    if (output == "angle_state") theta_.yield(emit, in_state());
    if (output == "k_state") k_.yield(emit, in_state());
    if (output == "v_state") v_.yield(emit, in_state());
    if (output == "gamma_state") emit(in_state(), gamma_);
  }

 private:
  void add_waiting_term(double back) {
    const double weight = a.round(dtype_, a.add(back, gamma_));
    for (int64_t n = 0; n < k_.count; ++n) {
      const double scaled = a.round(dtype_, a.mul(k_[n], weight));
      for (int64_t p = 0; p < v_.count; ++p) {
        double& s = state_[p * k_.count + n];
        s = kept(a.mul_add(v_[p], scaled, s));
      }
    }
  }

  void read_biased(const char* name, const char* bias_name, int64_t t, Values& row) {
    const Array& x = subject.input(name);
    const Array& bias = subject.input(bias_name);
    row.load(a, &x, grouped(x, t));
    for (int64_t n = 0; n < row.count; ++n) {
      const double offset = a.round(x.dtype(), a.load(bias, head * row.count + n), Site::table);
      row[n] = a.round(x.dtype(), a.add(row[n], offset), Site::input);
    }
  }

  double advanced(double theta, double angle, double dt) {
    constexpr double kPi = std::numbers::pi;
    const AngleMode mode = subject.call.at<Mamba3SisoArgs>().angles;
    if (mode == AngleMode::raw) return a.mul_add(angle, dt, theta);
    if (a.is_float64()) {
      const double sum = theta + std::tanh(angle) * kPi * dt;
      return sum - 2 * kPi * std::floor(sum / (2 * kPi));
    }
    const float turn = detail::angle_step(mode, static_cast<float>(angle), static_cast<float>(dt));
    return detail::advance_angle(mode, static_cast<float>(theta), turn);
  }

  void rotate(Values& row, DType dtype) {
    for (int64_t i = 0; i < theta_.count; ++i) {
      const double c = a.round(dtype, a.apply(Function::cos_precise, theta_[i]), Site::table);
      const double s = a.round(dtype, a.apply(Function::sin_precise, theta_[i]), Site::table);
      const Pair pair = a.rotate({row[2 * i], row[2 * i + 1]}, {c, c}, {s, s}, dtype, Fusion::none);
      row[2 * i] = a.round(dtype, pair.first);
      row[2 * i + 1] = a.round(dtype, pair.second);
    }
  }

  void step(int64_t t) {
    const int64_t scalar_at = (sequence.row * heads + head) * tokens + t;
    const double dt = a.load(subject.input("DT"), scalar_at);
    const double lambda = a.sigmoid(a.load(subject.input("Trap"), scalar_at));
    const double rest = a.add(1, -lambda);
    if (term_waits_) {
      add_waiting_term(a.mul(dt, rest));
    } else if (incoming("ssm_state") != nullptr) {
      for (int64_t i = 0; i < state_.count; ++i) {
        const double outer = a.mul(v_[i / k_.count], k_[i % k_.count]);
        state_[i] = kept(a.mul_add(a.mul(outer, dt), rest, state_[i]));
      }
    }
    term_waits_ = true;
    gamma_ = a.mul(dt, lambda);
    read_biased("Q", "Q_bias", t, q_);
    read_biased("K", "K_bias", t, k_);
    const Array& angles = subject.input("Angles");
    for (int64_t i = 0; i < theta_.count; ++i) {
      theta_[i] = advanced(theta_[i], a.load(angles, at(t) * theta_.count + i), dt);
    }
    rotate(q_, subject.input("Q").dtype());
    rotate(k_, dtype_);
    v_.load(a, &subject.input("V"), at(t));
    const double decay = a.exp(a.load(subject.input("ADT"), scalar_at));
    for (double& s : state_.values) s = kept(a.mul(s, decay));
    if (subject.output == "y") yield_token(t);
  }

  void yield_token(int64_t t) {
    const Array* const skip = subject.find("D");
    const Array* const gate = subject.find("Z");
    const double direct = a.mul_add(a.dot32(k_.count, q_.from(), k_.from()), gamma_,
                                    skip != nullptr ? a.parameter(*skip, head) : 0);
    for (int64_t p = 0; p < v_.count; ++p) {
      const int64_t position = at(t) * v_.count + p;
      const double y =
          a.mul_add(direct, v_[p], a.dot16(k_.count, state_.from(p * k_.count), q_.from()));
      emit(position, gate != nullptr ? a.mul(y, a.silu(a.load(*gate, position))) : y);
    }
  }

  DType dtype_;
  Values q_;
  Values k_;
  Values v_;
  Values theta_;
  Values state_;
  double gamma_ = 0;
  bool term_waits_ = false;
};

void run_delta_rule(const Head& h) {
  Arithmetic& a = h.a;
  const auto& args = h.subject.call.at<GatedDeltaRuleArgs>();
  const Array& v = h.subject.input("v");
  const int64_t keys = args.k.width();
  const int64_t width = v.view.width();
  const double scale = a.constant(args.scale.value_or(1 / std::sqrt(static_cast<double>(keys))));
  const auto read = [&](const char* name, int64_t t, Values& row) {
    row.load(a, &h.subject.input(name), h.grouped(h.subject.input(name), t));
    if (!args.l2norm) return;
    const double norm = a.sqrt(a.add(a.dot32(keys, row.from(), row.from()), a.constant(1e-6)));
    for (double& value : row.values) value = a.div(value, norm);
  };
  Values q(keys);
  Values k(keys);
  Values state(keys * width);  // Column after column.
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

/// A unit is a head of a sequence for y, and a head of a slot for a state. `previous` is the input
/// that a state output continues, if there is one.
Model scan_model(const Subject& subject, const Array& v, Math math, const Array* previous,
                 void (*scan)(const Head&)) {
  const Packing packing(subject, v);
  const int64_t tokens = v.view.shape[1];
  const int64_t heads = v.view.shape[2];
  const int64_t width = v.view.width();
  if (subject.output == "y") {
    const auto unit_of = [=](int64_t position) {
      const int64_t token = position / width / heads;
      return packing.around(token / tokens, token % tokens).index * heads +
             position / width % heads;
    };
    const auto run = [=, &subject](Arithmetic& a, int64_t unit, const Emit& emit) {
      const Head head{subject, a, emit, packing.at(unit / heads), unit % heads, heads, tokens};
      if (head.sequence.slot >= 0) return scan(head);
      for (int64_t t = head.sequence.begin; t < head.sequence.end; ++t) {
        Values(width).yield(emit, head.at(t));
      }
    };
    return {v.dtype(), math, packing.count() * heads, unit_of, run};
  }
  const int64_t size = subject.actual.view.strides[1];
  const auto run = [=, &subject](Arithmetic& a, int64_t unit, const Emit& emit) {
    const int64_t user = packing.user_of(unit / heads);
    if (user >= 0 && (previous == nullptr || !a.has(Fault::stale_state))) {
      return scan({subject, a, emit, packing.at(user), unit % heads, heads, tokens});
    }
    for (int64_t i = unit * size; i < (unit + 1) * size; ++i) emit(i, previous->value(i));
  };
  return {v.dtype(), math, subject.actual.size() / size, [=](int64_t i) { return i / size; }, run};
}

}  // namespace

Model mamba3_siso_model(const Subject& subject) {
  const Math math = math_or(subject.call.at<Mamba3SisoArgs>().math, Math::cuda_precise);
  return scan_model(subject, subject.input("V"), math, subject.find(std::string(subject.output)),
                    [](const Head& head) { Mamba3(head).run(); });
}

Model gated_delta_rule_model(const Subject& subject) {
  const Math math = math_or(subject.call.at<GatedDeltaRuleArgs>().math, Math::cuda_fast);
  return scan_model(subject, subject.input("v"), math, subject.find("initial_state"),
                    run_delta_rule);
}

}  // namespace lastbit::cases
