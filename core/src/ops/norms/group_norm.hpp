#pragma once

#include <cstdint>

#include "element.hpp"
#include "lastbit/norms.hpp"
#include "math/sfu.hpp"
#include "math/stock_sum.hpp"

namespace lastbit::detail::norms {

constexpr int64_t group_size(const GroupNormArgs& args) {
  return args.x.shape[2] * args.x.shape[3];
}

/// What is done to each element of a channel. The defaults change no bit.
struct Affine {
  float centre = 0;
  float scale = 1;
  float factor = 1;
  float addend = -0.0F;

  LASTBIT_HOST_DEVICE float operator()(float x) const {
    return fma((x - centre) * scale, factor, addend);
  }
};

/// One group, whose statistics are known.
class Group {
 public:
  LASTBIT_HOST_DEVICE Group(const GroupNormArgs& args, int64_t batch, int64_t index,
                            const Welford& total)
      : args_(args), batch_(batch), index_(index), mean_(narrow(total.mean)) {
    const float variance = total.squares / static_cast<float>(group_size(args));
    rstd_ = narrow(rsqrt_approx(variance + narrow(static_cast<float>(args.eps))));
  }

  LASTBIT_HOST_DEVICE void store_statistics() const {
    if (args_.mean.present()) put(mean_, args_.mean, batch_, index_);
    if (args_.rstd.present()) put(rstd_, args_.rstd, batch_, index_);
  }

  LASTBIT_HOST_DEVICE Affine affine(int64_t channel) const {
    const bool has_weight = args_.weight.present();
    const bool has_bias = args_.bias.present();
    const float weight = has_weight ? get(args_.weight, index_, channel) : 1.0F;
    const float bias = has_bias ? get(args_.bias, index_, channel) : -0.0F;
    if (args_.x.shape[3] > 1 && (has_weight || has_bias)) {
      const float factor = rstd_ * weight;
      return {.factor = factor, .addend = (has_bias ? bias : 0.0F) - factor * mean_};
    }
    return has_weight ? Affine{mean_, rstd_, weight, bias} : Affine{mean_, 1, rstd_, bias};
  }

 private:
  LASTBIT_HOST_DEVICE float narrow(float value) const { return round_to(args_.x.dtype, value); }

  const GroupNormArgs& args_;
  int64_t batch_;
  int64_t index_;
  float mean_;
  float rstd_ = 0;
};

}  // namespace lastbit::detail::norms
