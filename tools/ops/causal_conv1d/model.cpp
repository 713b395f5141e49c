#include <utility>

#include "diagnosis/model.hpp"
#include "ops/causal_conv1d/common.hpp"

namespace lastbit::cases {
namespace {

using Sequence = Packing::Sequence;

/// Each public function gives the value at a position of the output that it is named after.
class Convolution {
 public:
  Convolution(const Subject& subject, Activation activation, Order order)
      : x_(subject.input("x")),
        weight_(subject.find("weight")),
        bias_(subject.find("bias")),
        residual_(subject.find("residual")),
        state_(subject.find(subject.find("state") != nullptr ? "state" : "initial_state")),
        ids_(subject.find("seq_idx")),
        rings_(subject.find("cache_seqlens")),
        dy_(subject.find("dy")),
        d_state_(subject.find("d_final_state")),
        packing_(subject, x_),
        tokens_(x_.view.shape[1]),
        channels_(x_.view.shape[2]),
        taps_(weight_ != nullptr ? weight_->view.shape[0] : 0),
        entries_(subject.actual.view.width()),
        activation_(activation),
        order_(order) {}

  double y(Arithmetic& a, int64_t position) const {
    const Place at = token_place(position);
    if (is_padding(at)) return 0;
    const Order order = order_in(a);
    double value = sum(a, at);
    a.set_flushing(order == Order::bias_first);
    if (activation_ == Activation::relu && value <= 0) value = 0;
    if (activation_ == Activation::silu) {
      value = silu(a, order, a.round_if(Fault::rounded_before_activation, value));
    }
    if (residual_ != nullptr) {
      value = a.round_if(Fault::rounded_before_residual, value);
      value = a.add(value, a.load(*residual_, position));
    }
    a.set_flushing(false);
    return value;
  }

  double final_state(Arithmetic& a, int64_t position) const {
    const int64_t user = packing_.user_of(position / entries_ / channels_);
    if (user < 0 || (state_ != nullptr && a.has(Fault::stale_state))) {
      return state_->value(position);
    }
    const Sequence sequence = trimmed(packing_.at(user));
    int64_t entry = position % entries_;
    if (rings_ != nullptr) entry = wrapped(entry - ring(sequence) - sequence.end);
    const int64_t length = sequence.end - sequence.begin;
    const int64_t kept = sequence.accepted == 0 ? entries_ : (length > 0 ? length + taps_ - 2 : 0);
    if (entry >= kept) return state_->value(position);
    const Place at{sequence, sequence.end - kept + entry, position / entries_ % channels_};
    return is_kept(at) ? input(a, at) : 0;
  }

  double dx(Arithmetic& a, int64_t position) const { return du(a, token_place(position)); }

  double d_initial_state(Arithmetic& a, int64_t position) const {
    const Sequence sequence = packing_.at(position / entries_ / channels_);
    return du(a, {sequence, sequence.begin - entries_ + position % entries_,
                  position / entries_ % channels_});
  }

  double d_residual(Arithmetic& a, int64_t position) const {
    return is_padding(token_place(position)) ? 0 : a.load(*dy_, position);
  }

  double d_weight(Arithmetic& a, int64_t position) const {
    const int64_t tap = position / channels_;
    const bool in_runs = !a.has(Fault::sequential_sum);
    double run = 0;
    double chunk = 0;
    double total = 0;
    for (int64_t row_token = 0; row_token < x_.view.rows(); ++row_token) {
      const Place at = token_place(row_token * channels_ + position % channels_);
      if (in_runs && at.token % detail::kConvRunTokens == 0) {
        chunk = a.join(chunk, std::exchange(run, 0));
      }
      if (in_runs && at.token % detail::kConvChunkTokens == 0) {
        total = a.join(total, std::exchange(chunk, 0));
      }
      const double u = tap < taps_ && !is_padding(at) ? tap_input(a, at, tap) : 1;
      run = a.accumulate(gradient(a, at), u, run);
    }
    return a.join(total, a.join(chunk, run));
  }

  /// The bias is one more tap, whose input is 1.
  double d_bias(Arithmetic& a, int64_t position) const {
    return d_weight(a, taps_ * channels_ + position);
  }

 private:
  struct Place {
    Sequence sequence;
    int64_t token;  // In the row; before the sequence's beginning it lies in the state.
    int64_t channel;

    Place moved(int64_t tokens) const { return {sequence, token + tokens, channel}; }
  };

  Place token_place(int64_t position) const {
    const int64_t token = position / channels_ % tokens_;
    return {packing_.around(position / channels_ / tokens_, token), token, position % channels_};
  }
  int64_t position_of(const Place& at) const {
    return (at.sequence.row * tokens_ + at.token) * channels_ + at.channel;
  }
  int64_t id(const Place& at) const {
    if (ids_ == nullptr || tokens_ == 0) return 0;
    return ids_->integer(at.sequence.row * tokens_ + std::max<int64_t>(at.token, 0));
  }
  /// Without the padding at its end, which a final state leaves out.
  Sequence trimmed(Sequence sequence) const {
    while (sequence.end > sequence.begin && id({sequence, sequence.end - 1, 0}) < 0) --sequence.end;
    return sequence;
  }
  /// Whether the final state of a trimmed sequence holds this token.
  bool is_kept(const Place& at) const {
    return at.token < at.sequence.end && id(at) == id({at.sequence, at.sequence.end - 1, 0});
  }
  bool is_padding(const Place& at) const { return at.sequence.slot < 0 || id(at) < 0; }
  int64_t wrapped(int64_t entry) const {
    const int64_t length = state_->view.width();
    return (entry % length + length) % length;
  }
  int64_t ring(const Sequence& sequence) const {
    if (sequence.accepted > 0) return sequence.accepted + taps_ - 2;
    return rings_ != nullptr ? wrapped(rings_->integer(sequence.index)) : 0;
  }

  double input(Arithmetic& a, const Place& at) const {
    if (at.token >= at.sequence.begin) return a.load(x_, position_of(at));
    if (state_ == nullptr || at.sequence.is_fresh || a.has(Fault::ignored_state)) return 0;
    const int64_t entry = wrapped(ring(at.sequence) + at.token - at.sequence.begin);
    return a.load(*state_,
                  (at.sequence.slot * channels_ + at.channel) * state_->view.width() + entry);
  }

  double tap_input(Arithmetic& a, const Place& output, int64_t tap) const {
    const Place at = output.moved(tap - (taps_ - 1));
    if (at.token < 0) return id(at) == id(output) ? input(a, at) : 0;
    if (at.token >= at.sequence.begin && id(at) == id(output)) return input(a, at);
    if (a.has(Fault::ignored_boundaries)) return a.load(x_, position_of(at));
    return ids_ != nullptr ? 0 : input(a, at);
  }

  Order order_in(Arithmetic& a) const {
    if (order_ == Order::bias_first)
      return a.has(Fault::order_bias_last) ? Order::bias_last : order_;
    return a.has(Fault::order_bias_first) ? Order::bias_first : order_;
  }

  double sum(Arithmetic& a, const Place& at) const {
    const bool flushing = order_in(a) == Order::bias_first;
    const bool biased = bias_ != nullptr && !a.has(Fault::dropped_bias);
    const bool first = biased && (flushing ? !a.has(Fault::bias_last) : a.has(Fault::bias_first));
    const double bias = biased ? a.parameter(*bias_, at.channel) : 0;
    a.set_flushing(flushing);
    double z = first ? bias : 0;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      z = a.accumulate(tap_input(a, at, tap), a.parameter(*weight_, tap * channels_ + at.channel),
                       z);
    }
    if (biased && !first) z = a.join(z, bias);
    a.set_flushing(false);
    return z;
  }

  static double silu(Arithmetic& a, Order order, double z) {
    if (order == Order::bias_last || a.is_float64()) return a.silu_product(z);
    const double power =
        a.apply(Function::ex2_ftz, a.mul(-z, detail::from_bits(detail::kLog2eBits)));
    return a.mul(z, a.apply(Function::rcp_ftz, a.add(1, power)));
  }

  double gradient(Arithmetic& a, const Place& at) const {
    if (at.token < at.sequence.begin || is_padding(at)) return 0;
    const double dy = a.load(*dy_, position_of(at));
    if (activation_ == Activation::identity) return dy;
    if (activation_ == Activation::relu) return sum(a, at) > 0 ? dy : 0;
    const double z = a.round(x_.dtype(), sum(a, at));
    const double s = a.sigmoid(z);
    return a.mul(a.mul(dy, s), a.fma(z, a.add(1, -s), 1));
  }

  double du(Arithmetic& a, const Place& at) const {
    double total = 0;
    for (int64_t i = 0; i < taps_ && !is_padding(at); ++i) {
      const Place later = at.moved(i);
      const bool seen = later.token < at.sequence.end && id(later) == id(at);
      const double weight = a.parameter(*weight_, (taps_ - 1 - i) * channels_ + at.channel);
      total = a.accumulate(seen ? gradient(a, later) : 0, weight, total);
    }
    if (d_state_ == nullptr) return total;
    const int64_t length = d_state_->view.width();
    const Place kept{trimmed(at.sequence), at.token, at.channel};
    const int64_t entry = at.token - kept.sequence.end + length;
    if (entry < 0 || !is_kept(kept) || a.has(Fault::ignored_state)) return total;
    const int64_t position = (at.sequence.slot * channels_ + at.channel) * length + entry;
    return a.join(total, a.load(*d_state_, position));
  }

  const Array& x_;
  const Array* weight_;
  const Array* bias_;
  const Array* residual_;
  const Array* state_;
  const Array* ids_;
  const Array* rings_;
  const Array* dy_;
  const Array* d_state_;
  Packing packing_;
  int64_t tokens_;
  int64_t channels_;
  int64_t taps_;
  int64_t entries_;  // Of the output, if that is a state.
  Activation activation_;
  Order order_;
};

Model convolution_model(const Subject& subject, Activation activation, Order order, Math math) {
  const std::map<std::string_view, double (Convolution::*)(Arithmetic&, int64_t) const> outputs = {
      {"y", &Convolution::y},
      {"final_state", &Convolution::final_state},
      {"state", &Convolution::final_state},
      {"dx", &Convolution::dx},
      {"d_weight", &Convolution::d_weight},
      {"d_bias", &Convolution::d_bias},
      {"d_residual", &Convolution::d_residual},
      {"d_initial_state", &Convolution::d_initial_state}};
  const auto output = outputs.at(subject.output);
  const Convolution convolution(subject, activation, order);
  return pointwise(subject, subject.input("x").dtype(), math,
                   [=](Arithmetic& a, int64_t i) { return (convolution.*output)(a, i); });
}

template <class Args>
Model model_with_options(const Subject& subject) {
  const auto& args = subject.call.at<Args>();
  return convolution_model(subject, args.activation, args.order, detail::math_of(args));
}

}  // namespace

Model causal_conv1d_model(const Subject& subject) {
  return model_with_options<CausalConv1dArgs>(subject);
}
Model causal_conv1d_update_model(const Subject& subject) {
  return model_with_options<CausalConv1dUpdateArgs>(subject);
}
Model causal_conv1d_backward_model(const Subject& subject) {
  return model_with_options<CausalConv1dBackwardArgs>(subject);
}
Model causal_conv1d_states_model(const Subject& subject) {
  return convolution_model(subject, Activation::identity, Order::bias_last, Math::cuda_fast);
}

}  // namespace lastbit::cases
