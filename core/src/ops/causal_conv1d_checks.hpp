#pragma once

// The checks that the convolution's operations share.

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "checker.hpp"
#include "ops/causal_conv1d_problem.hpp"

namespace lastbit::detail {

/// x, weight, bias, residual, and the choice of order and math.
inline bool check_filter(Checker& c, const ConvProblem& p) {
  if (!c.rank(p.x, 3, "[B, T, D]") || !c.rank(p.weight, 2, "[W, D]") ||
      !c.shape(p.weight, {p.taps(), p.channels()}, "[W, D]") ||
      !c.shape(p.bias, {p.channels()}, "[D]") || !c.like(p.residual, p.x)) {
    return false;
  }
  if (p.taps() < 1) return c.fail("weight", "a width of at least 1", p.taps());
  return p.order == Order::bias_last || p.math == Math::cuda_fast ||
         c.fail("math", "cuda_fast, since order is bias_first",
                p.math == Math::portable ? "portable" : "cuda_precise");
}

/// cu_seqlens or seq_idx; sets the number of sequences.
inline bool check_packing(Checker& c, const ConvProblem& p, int64_t& sequences) {
  return c.excludes(p.seq_idx, p.cu_seqlens) &&
         c.shape(p.seq_idx, {p.x.shape[0], p.tokens()}, "[B, T]") &&
         c.sequences(p.cu_seqlens, p.x.shape[0], p.tokens(), sequences);
}

inline bool check_history(Checker& c, const char* argument, int64_t length, int64_t least) {
  return length >= least || c.fail(argument, "a state length of at least ", least, length);
}

/// Sets `length` to S, from the first of `option` and `states` that gives it.
inline bool find_state_length(Checker& c, std::optional<int64_t> option,
                              std::initializer_list<const Tensor*> states, int64_t least,
                              int64_t& length) {
  if (option.has_value()) {
    length = *option;
    return check_history(c, "state_len", length, least);
  }
  for (const Tensor* state : states) {
    if (state->rank == 3) {
      length = state->width();
      return check_history(c, c.name(*state), length, least);
    }
  }
  return true;
}

}  // namespace lastbit::detail
