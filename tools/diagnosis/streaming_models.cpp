#include <vector>

#include "diagnosis/model.hpp"
#include "lastbit/names.hpp"

namespace lastbit::cases {
namespace {

/// The tables of a rotation of [B, T, H, D] heads.
class Rotary {
 public:
  Rotary(const Subject& subject, const Array& heads)
      : cos_(subject.find("cos")),
        sin_(subject.find("sin")),
        tokens_(heads.view.shape[1]),
        heads_(heads.view.shape[2]) {}

  /// Channel `c` of a head. `x` gives a channel's value, and `entry` reads a table.
  template <class Value, class Entry>
  double channel(Arithmetic& a, int64_t head, int64_t c, const Value& x, const Entry& entry,
                 DType products, Fusion fusion) const {
    const int64_t half = cos_ != nullptr ? cos_->view.width() / 2 : 0;
    if (c >= 2 * half) return x(c);
    const int64_t low = c % half;
    const auto pair_in = [&](const Array& table) {
      const int64_t token = table.view.shape[0] == 1 ? head / heads_ % tokens_ : head / heads_;
      const int64_t at = token * 2 * half + low;
      return Pair{entry(table, at), entry(table, at + half)};
    };
    const Pair turned =
        a.rotate({x(low), x(low + half)}, pair_in(*cos_), pair_in(*sin_), products, fusion);
    return c < half ? turned.first : turned.second;
  }

 private:
  const Array* cos_;
  const Array* sin_;
  int64_t tokens_;
  int64_t heads_;
};

int64_t reflected(int64_t index, int64_t length) {
  if (index < 0) return -index;
  return index < length ? index : 2 * (length - 1) - index;
}

}  // namespace

Model elementwise_model(const Subject& subject) {
  const Function function = subject.call.at<ElementwiseArgs>().function;
  const std::string_view name = name_of(function);
  Math math = name.ends_with("_fast") ? Math::cuda_fast : Math::cuda_precise;
  if (name.ends_with("_portable")) math = Math::portable;
  const Array& x = subject.input("x");
  const Array* const divisor = subject.find("divisor");
  return pointwise(subject, x.dtype(), math, [=, &x](Arithmetic& a, int64_t i) {
    const double value = a.load(x, i);
    if (name.starts_with("exp_")) return a.exp(value);
    if (name.starts_with("sigmoid_")) return a.sigmoid(value);
    if (name.starts_with("silu_")) return a.silu(value);
    return a.apply(function, value, divisor != nullptr ? a.load(*divisor, i) : 1);
  });
}

Model swiglu_model(const Subject& subject) {
  const Array* const x = subject.find("x");
  const Array& gate = x != nullptr ? *x : subject.input("gate");
  const Array& value = x != nullptr ? *x : subject.input("value");
  const int64_t half = x != nullptr ? x->view.width() / 2 : 0;
  const int64_t width = subject.actual.view.width();  // Both halves, if it overwrote x.
  const Math math = math_or(subject.call.at<SwigluArgs>().math, Math::cuda_fast);
  return pointwise(subject, gate.dtype(), math, [=, &gate, &value](Arithmetic& a, int64_t i) {
    if (x != nullptr && i % width >= half) return x->value(i);
    const int64_t at = i / width * gate.view.width() + i % width;
    return a.mul(a.round(gate.dtype(), a.silu(a.load(gate, at))), a.load(value, at + half));
  });
}

Model residual_model(const Subject& subject) {
  const Array& branch = subject.input("branch");
  const Array& scale = subject.input("scale");
  const Array& residual = subject.input("residual");
  return pointwise(subject, branch.dtype(), Math::automatic, [&](Arithmetic& a, int64_t i) {
    return a.mul_add(a.load(branch, i), a.parameter(scale, i % scale.view.width()),
                     a.load(residual, i), branch.dtype());
  });
}

Model cast_rope_model(const Subject& subject) {
  const Array& x = subject.input("x");
  const Rotary rotary(subject, x);
  return pointwise(subject, DType::bf16, Math::automatic, [=, &x](Arithmetic& a, int64_t i) {
    const int64_t c = i % x.view.width();
    const auto value = [&](int64_t at) {
      return a.round(DType::bf16, a.load(x, i - c + at), Site::input);
    };
    const auto entry = [&](const Array& table, int64_t at) {
      return a.round(DType::bf16, a.load(table, at), Site::table);
    };
    return rotary.channel(a, i / x.view.width(), c, value, entry, DType::bf16, Fusion::none);
  });
}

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

Model silu_pad_frames_model(const Subject& subject) {
  const auto& args = subject.call.at<SiluPadFramesArgs>();
  const Array& x = subject.input("x");
  const Math usual = x.dtype() == DType::f16 ? Math::cuda_precise : Math::cuda_fast;
  return pointwise(subject, x.dtype(), math_or(args.math, usual), [&](Arithmetic& a, int64_t i) {
    const auto [b, channel, frame, row, column, unused] =
        unravel(subject.actual.view.dims(), i).values;
    if (frame < args.front) return 0.0;
    const Tensor& view = x.view;
    return a.silu(a.load(x, (b * args.frames + frame - args.front) * view.strides[0] +
                                channel * view.strides[1] +
                                reflected(row - args.padding, view.shape[3]) * view.strides[3] +
                                reflected(column - args.padding, view.shape[4])));
  });
}

Model gdn_gating_model(const Subject& subject) {
  const auto& args = subject.call.at<GdnGatingArgs>();
  const Math math = math_or(args.math, Math::cuda_fast);
  if (subject.output == "beta_out") {
    const Array& b = subject.input("b");
    return pointwise(subject, b.dtype(), math,
                     [&](Arithmetic& a, int64_t i) { return a.sigmoid(a.load(b, i)); });
  }
  const Array& input = subject.input("a");
  const Array& bias = subject.input("dt_bias");
  const Array& log_rate = subject.input("A_log");
  return pointwise(subject, input.dtype(), math, [&](Arithmetic& a, int64_t i) {
    const int64_t head = i % input.view.width();
    const double x = a.round_if(Fault::rounded_before_activation,
                                a.add(a.load(input, i), a.parameter(bias, head)));
    const double z = a.mul(a.constant(args.beta), x);
    double soft = x;
    if (z <= a.constant(args.threshold)) {
      soft = a.mul(a.constant(1 / args.beta), a.apply(Function::log_precise, a.add(1, a.exp(z))));
    }
    return a.mul(a.add(0, -a.exp(a.parameter(log_rate, head))), soft);
  });
}

}  // namespace lastbit::cases
