#include <algorithm>

#include "backends.hpp"
#include "ops/causal_conv1d/problem.hpp"

namespace lastbit::detail {
namespace {

using Args = CausalConv1dBackwardArgs;

/// g, the gradient of z, along one channel of one sequence. It is zero outside the sequence.
class Gradients {
 public:
  Gradients(const Args& args, const ConvProblem& problem, const ConvSequence& sequence,
            int64_t channel)
      : dy_(args.dy), p_(problem), sequence_(sequence), channel_(channel) {
    std::fill_n(tokens_, kRemembered, -1);
  }

  float at(int64_t token) {
    if (token < sequence_.begin || token >= sequence_.end) return 0.0F;
    const int64_t entry = token % kRemembered;
    if (tokens_[entry] != token) values_[entry] = compute(token);
    tokens_[entry] = token;
    return values_[entry];
  }

 private:
  static constexpr int64_t kRemembered = 8;  // Each g is wanted once for every tap.

  float compute(int64_t token) const {
    if (p_.ids().is_padding(sequence_, token)) return 0.0F;
    const float z = reference::conv_sum(p_, sequence_, token, channel_);
    return conv_gradient(p_.activation, p_.math,
                         p_.activation == Activation::silu ? round_to(p_.x.dtype, z) : z,
                         get(dy_, sequence_.row, token, channel_));
  }

  const Tensor& dy_;
  const ConvProblem& p_;
  const ConvSequence& sequence_;
  int64_t channel_;
  int64_t tokens_[kRemembered];
  float values_[kRemembered] = {};
};

/// A sum of products in the documented order.
class OrderedSum {
 public:
  void add(int64_t token, float g, float u) {
    if (token % kConvRunTokens == 0) {
      chunk_ += run_;
      run_ = 0.0F;
    }
    if (token % kConvChunkTokens == 0) {
      total_ += chunk_;
      chunk_ = 0.0F;
    }
    run_ = fma(g, u, run_);
  }
  float total() const { return total_ + (chunk_ + run_); }

 private:
  float run_ = 0.0F;
  float chunk_ = 0.0F;
  float total_ = 0.0F;
};

void write_input_gradients(const Args& a, const ConvProblem& p, const ConvSequence& sequence,
                           int64_t channel) {
  Gradients g(a, p, sequence, channel);
  const int64_t history = a.d_initial_state.present() ? a.d_initial_state.width() : 0;
  const ConvSequence trimmed = p.ids().trimmed(sequence);
  for (int64_t token = sequence.begin - history; token < sequence.end; ++token) {
    const bool padding = p.ids().is_padding(sequence, token);
    float du = 0.0F;
    for (int64_t i = 0; !padding && i < p.taps(); ++i) {
      const bool seen = token + i < sequence.end && p.ids().same_id(sequence.row, token, token + i);
      du = fma(seen ? g.at(token + i) : 0.0F, get(a.weight, p.taps() - 1 - i, channel), du);
    }
    const int64_t position = token - trimmed.end + a.d_final_state.width();
    if (a.d_final_state.present() && position >= 0 && token < trimmed.end &&
        p.ids().keeps(trimmed, token)) {
      du += get(a.d_final_state, sequence.slot, channel, position);
    }
    if (token < sequence.begin) {
      put(du, a.d_initial_state, sequence.slot, channel, token - sequence.begin + history);
      continue;
    }
    put(du, a.dx, sequence.row, token, channel);
    if (!a.d_residual.present()) continue;
    const int64_t to = offset_of(a.d_residual, sequence.row, token, channel);
    if (padding) {
      store(a.d_residual, to, 0.0F);
    } else {
      reference::copy_element(a.dy, offset_of(a.dy, sequence.row, token, channel), a.d_residual,
                              to);
    }
  }
}

constexpr int64_t kSumsAtOnce = 8;

/// The gradients of a few taps from `first` on. The bias is tap W, whose input is 1.
void write_parameter_gradients(const Args& a, const ConvProblem& p, int64_t channel,
                               int64_t first) {
  const int64_t last = std::min(first + kSumsAtOnce, p.taps() + 1);
  OrderedSum sums[kSumsAtOnce];
  for (int64_t index = 0; p.tokens() > 0 && index < p.sequences(); ++index) {
    const ConvSequence sequence = p.sequence(index);
    Gradients g(a, p, sequence, channel);
    for (int64_t token = sequence.begin; token < sequence.end; ++token) {
      const bool padding = p.ids().is_padding(sequence, token);
      for (int64_t tap = first; tap < last; ++tap) {
        const bool is_input = tap < p.taps() && !padding;
        const float u = is_input ? reference::conv_input(p, sequence, token, channel, tap) : 1.0F;
        sums[tap - first].add(token, g.at(token), u);
      }
    }
  }
  for (int64_t tap = first; tap < last; ++tap) {
    const float total = sums[tap - first].total();
    if (tap < p.taps() && a.d_weight.present()) put(total, a.d_weight, tap, channel);
    if (tap == p.taps() && a.d_bias.present()) put(total, a.d_bias, channel);
  }
}

}  // namespace

void reference::run(const Args& args, const Launch& launch) {
  const ConvProblem p = problem_of(args);
  const bool has_input_gradients = p.tokens() > 0 || args.d_initial_state.size() > 0;
  for_each_index(launch, p.channels(), (p.x.rows() + 1) * kScalarCost, [&](int64_t channel) {
    for (int64_t index = 0; has_input_gradients && index < p.sequences(); ++index) {
      write_input_gradients(args, p, p.sequence(index), channel);
    }
    if (!args.d_weight.present() && !args.d_bias.present()) return;
    for (int64_t first = 0; first <= p.taps(); first += kSumsAtOnce) {
      write_parameter_gradients(args, p, channel, first);
    }
  });
}

}  // namespace lastbit::detail
