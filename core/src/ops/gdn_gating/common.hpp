#pragma once

#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

struct Softplus {
  float beta;
  float inverse_beta;
  float threshold;

  explicit Softplus(const GdnGatingArgs& args)
      : beta(static_cast<float>(args.beta)),
        inverse_beta(static_cast<float>(1 / args.beta)),
        threshold(static_cast<float>(args.threshold)) {}

  LASTBIT_HOST_DEVICE float operator()(Math math, float x) const {
    const float z = beta * x;
    return z <= threshold ? inverse_beta * log_precise(1.0F + exp(math, z)) : x;
  }
};

}  // namespace lastbit::detail
