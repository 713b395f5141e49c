#include "ops/mamba3_siso/common.hpp"

#include "backends.hpp"
#include "carver.hpp"
#include "element.hpp"
#include "math/dot.hpp"
#include "ops/scan.hpp"

namespace lastbit::detail {
namespace {

using Args = Mamba3SisoArgs;

struct Space {
  const Args& a;
  Carver<sizeof(float)> carver;
  float* q = carver.take(a.K.width());
  float* k = carver.take(a.K.width());
  float* v = carver.take(a.V.width());
  float* theta = carver.take(a.Angles.width());
  float* state = carver.take(holds_working_state(a.final_state.ssm) ? 0 : a.V.width(), a.K.width());
};

/// One head through one leg. Between tokens its members are the stream state: the last token's
/// v k^T term waits for the next token's `back`.
class HeadScan {
 public:
  HeadScan(const Args& args, const Leg& leg, int64_t head, const Space& space)
      : a_(args),
        leg_(leg),
        head_(head),
        q_(space.q),
        k_(space.k),
        v_(space.v),
        theta_(space.theta),
        state_(args.final_state.ssm, leg.to, head, args.V.width(), args.K.width(), space.state) {}

  void run() {
    read_state(a_.initial_state);
    for (int64_t t = leg_.begin; t < leg_.end; ++t) step(t);
    if (a_.final_state.ssm.present()) write_state(a_.final_state);
  }

 private:
  void read_state(const Mamba3State& in) {
    const auto read = [&](const Tensor& part, float* values, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        values[i] = part.present() && leg_.from >= 0 ? get(part, leg_.from, head_, i) : 0.0F;
      }
    };
    read(in.angle, theta_, a_.Angles.width());
    read(in.k, k_, a_.K.width());
    read(in.v, v_, a_.V.width());
    state_.read(in.ssm, leg_.from, head_);
    term_waits_ = in.gamma.present();
    if (term_waits_ && leg_.from >= 0) gamma_ = get(in.gamma, leg_.from, head_);
  }

  void write_state(const Mamba3State& out) {
    const auto write = [&](const Tensor& part, const float* values) {
      for (int64_t i = 0; i < part.width(); ++i) put(values[i], part, leg_.to, head_, i);
    };
    if (out.gamma.present()) {
      put(gamma_, out.gamma, leg_.to, head_);
    } else if (term_waits_) {
      add_waiting_term(0.0F);
    }
    write(out.angle, theta_);
    write(out.k, k_);
    write(out.v, v_);
    state_.write(out.ssm, leg_.to, head_);
  }

  void add_waiting_term(float back) {
    const float weight = round_to(a_.K.dtype, back + gamma_);
    float* const scaled = q_;  // Free between tokens.
    for (int64_t n = 0; n < a_.K.width(); ++n) scaled[n] = round_to(a_.K.dtype, k_[n] * weight);
    state_.for_each([&](float& s, int64_t p, int64_t n) { s = s + v_[p] * scaled[n]; });
  }

  void add_bias(const Tensor& x, const Tensor& bias, int64_t t, float* row) const {
    const int64_t group = head_ / (a_.V.shape[2] / x.shape[2]);
    for (int64_t n = 0; n < x.width(); ++n) {
      const float rounded_bias = round_to(x.dtype, get(bias, head_, n));
      row[n] = round_to(x.dtype, get(x, leg_.batch, t, group, n) + rounded_bias);
    }
  }

  void rotate(int64_t t, float dt) {
    const auto round_q = [&](float x) { return round_to(a_.Q.dtype, x); };
    const auto round_k = [&](float x) { return round_to(a_.K.dtype, x); };
    for (int64_t i = 0; i < a_.Angles.width(); ++i) {
      const float turn = angle_step(a_.angles, get(a_.Angles, leg_.batch, t, head_, i), dt);
      theta_[i] = advance_angle(a_.angles, theta_[i], turn);
      const float cos = cos_precise(theta_[i]);
      const float sin = sin_precise(theta_[i]);
      rotate_pair(round_q, cos, sin, q_[2 * i], q_[2 * i + 1]);
      rotate_pair(round_k, cos, sin, k_[2 * i], k_[2 * i + 1]);
    }
  }

  void step(int64_t t) {
    const Math math = math_of(a_);
    const int64_t b = leg_.batch;
    const float dt = get(a_.DT, b, head_, t);
    const float lambda = sigmoid(math, get(a_.Trap, b, head_, t));
    if (term_waits_) {
      add_waiting_term(dt * (1.0F - lambda));
    } else if (a_.initial_state.ssm.present()) {
      state_.for_each([&](float& s, int64_t p, int64_t n) {
        s = s + ((v_[p] * k_[n]) * dt) * (1.0F - lambda);
      });
    }
    term_waits_ = true;
    gamma_ = dt * lambda;
    add_bias(a_.Q, a_.Q_bias, t, q_);
    add_bias(a_.K, a_.K_bias, t, k_);
    rotate(t, dt);

    const float decay = exp(math, get(a_.ADT, b, head_, t));
    state_.for_each([&](float& s, int64_t /*p*/, int64_t /*n*/) { s = s * decay; });
    const auto q = [&](int64_t n) { return q_[n]; };
    const auto k = [&](int64_t n) { return k_[n]; };
    const float skip = a_.D.present() ? get(a_.D, head_) : 0.0F;
    const float direct = skip + dot32(a_.K.width(), q, k) * gamma_;
    for (int64_t p = 0; p < a_.V.width(); ++p) {
      const auto row = [&](int64_t n) { return state_(p, n); };
      v_[p] = get(a_.V, b, t, head_, p);
      const float y = dot16(a_.K.width(), row, q) + direct * v_[p];
      put(a_.Z.present() ? y * silu(math, get(a_.Z, b, t, head_, p)) : y, a_.y, b, t, head_, p);
    }
  }

  const Args& a_;
  const Leg& leg_;
  int64_t head_;
  float* q_;
  float* k_;
  float* v_;
  float* theta_;
  WorkingState state_;
  float gamma_ = 0;
  bool term_waits_ = false;
};

}  // namespace

Scratch reference::scratch(const Args& args) { return {0, Space{args, nullptr}.carver.bytes()}; }

void reference::run(const Args& args, const Launch& launch) {
  scan_each_head(launch, Serving::of(args, args.initial_state.ssm), args.cu_seqlens, args.y,
                 args.K.width(), [&](const Leg& leg, int64_t head, std::byte* scratch) {
                   HeadScan(args, leg, head, {args, scratch}).run();
                 });
}

}  // namespace lastbit::detail
