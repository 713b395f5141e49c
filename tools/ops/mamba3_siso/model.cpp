#include <cmath>
#include <numbers>
#include <utility>

#include "ops/mamba3_siso/common.hpp"
#include "ops/scan_model.hpp"

namespace lastbit::cases {

namespace {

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
    Numbers gamma(1);
    const std::pair<const char*, Numbers*> parts[] = {{"angle_state", &theta_},
                                                      {"ssm_state", &state_},
                                                      {"k_state", &k_},
                                                      {"v_state", &v_},
                                                      {"gamma_state", &gamma}};
    for (const auto& [name, part] : parts) read(name, *part);
    term_waits_ = has_incoming("gamma_state");
    gamma_ = gamma[0];
    for (int64_t t = sequence.begin; t < sequence.end; ++t) step(t);

    const bool is_stream =
        subject.find("gamma_state") != nullptr || subject.contents.outputs.contains("gamma_state");
    const bool needs_term = subject.output == "ssm_state" || relay != nullptr;
    if (needs_term && term_waits_ && !is_stream) add_waiting_term(0);
    gamma[0] = gamma_;
    for (const auto& [name, part] : parts) write(name, name, *part);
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

  void read_biased(const char* name, const char* bias_name, int64_t t, Numbers& row) {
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
    if (a.is_float64()) {
      if (mode == AngleMode::raw) return a.fma(angle, dt, theta);
      const double sum = a.fma(a.apply(Function::tanh_precise, angle), kPi * dt, theta);
      return sum - 2 * kPi * std::floor(sum / (2 * kPi));
    }
    if (mode == AngleMode::raw) return a.mul_add(angle, dt, theta);
    const float turn = detail::angle_step(mode, static_cast<float>(angle), static_cast<float>(dt));
    return detail::advance_angle(mode, static_cast<float>(theta), turn);
  }

  void rotate(Numbers& row, DType dtype) {
    for (int64_t i = 0; i < theta_.count; ++i) {
      const double theta = a.narrowed(theta_[i]);
      const double c = a.round(dtype, a.apply(Function::cos_precise, theta), Site::table);
      const double s = a.round(dtype, a.apply(Function::sin_precise, theta), Site::table);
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
    } else if (has_incoming("ssm_state")) {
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
      theta_[i] = advanced(theta_[i], a.narrowed(a.load(angles, at(t) * theta_.count + i)), dt);
    }
    rotate(q_, subject.input("Q").dtype());
    rotate(k_, dtype_);
    v_.load(a, &subject.input("V"), at(t));
    const double decay =
        decays_.next(a, t - sequence.begin, 0, a.load(subject.input("ADT"), scalar_at));
    for (double& s : state_.values) s = updated(a.mul(s, decay));
    if (subject.output == "y") yield_token(t);
    carry(state_);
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
  Numbers q_;
  Numbers k_;
  Numbers v_;
  Numbers theta_;
  Numbers state_;
  Decays decays_{1};
  double gamma_ = 0;
  bool term_waits_ = false;
};

}  // namespace

Model mamba3_siso_model(const Subject& subject) {
  return scan_model(subject, subject.input("V"), math_of<Mamba3SisoArgs>(subject),
                    subject.find(std::string(subject.output)),
                    [](const Head& head) { Mamba3(head).run(); });
}

}  // namespace lastbit::cases
