// What Mamba-3 computes for each token before it touches the state.

#include <algorithm>

#include "simd/math.hpp"
#include "simd/ops/mamba3_siso.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = Mamba3SisoArgs;

HWY_INLINE VF tanh_portable(VF x) {
  const VF size = hn::Abs(x);
  const VF s = hn::Mul(size, size);
  VF p = hn::MulAdd(splat(kTanhC9), s, splat(kTanhC7));
  p = hn::MulAdd(hn::MulAdd(p, s, splat(kTanhC5)), s, splat(kTanhC3));
  const VF series = hn::MulAdd(hn::Mul(p, s), size, size);
  const VF e = exp_portable(hn::Mul(splat(-2.0F), size));
  const VF ratio = hn::Div(hn::Sub(splat(1.0F), e), hn::Add(splat(1.0F), e));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(kTanhSeriesLimit)), series, ratio), x);
}

HWY_INLINE VF wrap_angle(VF theta) {
  const VF period = splat(kTwoPi);
  VF rest = hn::NegMulAdd(hn::Floor(hn::Div(theta, period)), period, theta);
  rest = hn::IfThenElse(hn::Lt(rest, hn::Zero(df)), hn::Add(rest, period), rest);
  return hn::IfThenZeroElse(hn::Or(hn::Lt(rest, hn::Zero(df)), hn::Ge(rest, period)), rest);
}

void prepare_rates(const Args& a, const MambaSpace& space, const Sequence& tokens, int64_t head) {
  const int64_t count = tokens.end - tokens.begin;
  const auto load = [&](const Tensor& x, float* to) HWY_ATTR {
    load_floats(run_at(x, offset_of(x, tokens.batch, head, tokens.begin), x.step()), to, count);
  };
  load(a.DT, space.dt);
  load(a.Trap, space.lambda);
  load(a.ADT, space.decay);
  sigmoid(math_of(a), space.lambda, space.lambda, round_up(count, block()));
  exp(math_of(a), space.decay, space.decay, round_up(count, block()));
  for (int64_t t = 0; t < count; t += lanes()) {
    hn::StoreU(hn::Mul(hn::Load(df, space.dt + t), hn::Load(df, space.lambda + t)), df,
               space.gamma + t + 1);
  }
  for (int64_t t = 0; t < count; t += lanes()) {
    const VF rest = hn::Sub(splat(1.0F), hn::Load(df, space.lambda + t));
    const VF back = hn::Mul(hn::Load(df, space.dt + t), rest);
    hn::Store(hn::Add(back, hn::Load(df, space.gamma + t)), df, space.weight + t);
  }
}

void prepare_angles(const Args& a, const MambaSpace& space, const Sequence& tokens, int64_t head) {
  const int64_t count = tokens.end - tokens.begin;
  const int64_t pitch = round_up(a.Angles.width(), block());
  if (pitch == 0) return;
  float* const angles = space.angles;
  float* const theta = space.theta;
  load_rows(token_rows(a.Angles, tokens, head, 0, a.Angles.width()), angles, pitch);
  const bool wrapped = a.angles == AngleMode::tanh_wrapped;
  for (int64_t i = 0; wrapped && i < count * pitch; i += lanes()) {
    hn::Store(hn::Mul(tanh_portable(hn::Load(df, angles + i)), splat(kPi)), df, angles + i);
  }
  for (int64_t t = 0; t < count; ++t) {
    const VF dt = splat(space.dt[t]);
    for (int64_t i = 0; i < pitch; i += lanes()) {
      VF sum = hn::Add(hn::Load(df, theta + i), hn::Mul(hn::Load(df, angles + t * pitch + i), dt));
      if (wrapped) sum = wrap_angle(sum);
      hn::Store(sum, df, theta + i);
      hn::Store(sum, df, angles + t * pitch + i);
    }
  }
  sincos(angles, space.sin, space.cos, count * pitch);
}

/// Adds the bias to the rows of Q or K and rotates them. Every operand is a 16-bit value, or all
/// are float32, so NaNs are tame throughout.
template <DType kType>
void rotate_rows(const MambaSpace& space, Rows from, const float* bias, int64_t pairs, float* to) {
  const auto round = [](VF v) HWY_ATTR { return round_to<kType, true>(v); };
  const int64_t width = padded(from.width);
  const int64_t table_pitch = round_up(pairs, block());
  const bool dense = from.first.step == 1 && width == from.width;
  const float* sin = space.sin;
  const float* cos = space.cos;
  if (!dense) fill_zeros(space.spare_row, width);
  for (int64_t t = 0; t < from.count; ++t) {
    if (!dense) copy(from[t], {space.spare_row, kType}, from.width);
    const auto* row = static_cast<const Raw<kType>*>(dense ? from[t].data : space.spare_row);
    const auto biased = [&](int64_t n) HWY_ATTR {
      return round(hn::Add(load<kType>(row + n), hn::Load(df, bias + n)));
    };
    int64_t i = 0;
    for (; i < pairs; i += lanes()) {
      const VF low = biased(2 * i);
      const VF high = biased(2 * i + lanes());
      const VF even = hn::ConcatEven(df, high, low);
      const VF odd = hn::ConcatOdd(df, high, low);
      const VF c = round_to<kType>(hn::Load(df, cos + i));
      const VF s = round_to<kType>(hn::Load(df, sin + i));
      VF new_even = round(hn::Sub(round(hn::Mul(even, c)), round(hn::Mul(odd, s))));
      VF new_odd = round(hn::Add(round(hn::Mul(even, s)), round(hn::Mul(odd, c))));
      if (pairs - i < lanes()) {
        const auto rotates = hn::FirstN(df, static_cast<size_t>(pairs - i));
        new_even = hn::IfThenElse(rotates, new_even, even);
        new_odd = hn::IfThenElse(rotates, new_odd, odd);
      }
      hn::StoreInterleaved2(new_even, new_odd, df, to + 2 * i);
    }
    for (int64_t n = 2 * i; n < width; n += block()) {
      store_pair<DType::f32, true>(biased(n), biased(n + lanes()), to + n);
    }
    to += space.key_pitch;
    sin += table_pitch;
    cos += table_pitch;
  }
}

}  // namespace

void load_biases(const Args& args, const MambaSpace& space, int64_t head) {
  const auto load_rounded = [&](const Tensor& bias, DType dtype, float* to) HWY_ATTR {
    load_floats(run_at(bias, offset_of(bias, head), bias.step()), to, space.rows);
    if (dtype == DType::f32) return;
    for (int64_t n = 0; n < space.rows; n += lanes()) {
      const VF v = hn::Load(df, to + n);
      hn::Store(dtype == DType::f16 ? round_to<DType::f16>(v) : round_to<DType::bf16>(v), df,
                to + n);
    }
  };
  load_rounded(args.Q_bias, args.Q.dtype, space.q_bias);
  load_rounded(args.K_bias, args.K.dtype, space.k_bias);
}

void scale_keys(DType dtype, const MambaSpace& space, const float* k, const float* weights,
                int64_t count, float* scaled) {
  const int64_t pitch = space.key_pitch;
  const int64_t width = space.rows;
  with_dtype(dtype, [&](auto type) HWY_ATTR {
    constexpr DType kType = decltype(type)::value;
    for (int64_t t = 0; t < count; ++t) {
      const VF weight = round_to<kType>(splat(weights[t]));
      const auto product = [&](int64_t i) HWY_ATTR {
        return round_to<kType, true>(hn::Mul(hn::Load(df, k + i), weight));
      };
      for (int64_t i = t * pitch; i < t * pitch + width; i += block()) {
        store_pair<DType::f32, true>(product(i), product(i + lanes()), scaled + i);
      }
    }
  });
}

void prepare_tokens(const Args& args, const MambaSpace& space, const Sequence& tokens, int64_t head,
                    bool scales_first) {
  const int64_t count = tokens.end - tokens.begin;
  const int64_t group = head / (args.V.shape[2] / args.K.shape[2]);
  prepare_rates(args, space, tokens, head);
  prepare_angles(args, space, tokens, head);
  const auto rotate = [&](const Tensor& x, const float* bias, float* to) HWY_ATTR {
    with_dtype(x.dtype, [&](auto type) HWY_ATTR {
      rotate_rows<decltype(type)::value>(space, token_rows(x, tokens, group, 0, space.rows), bias,
                                         args.Angles.width(), to);
    });
  };
  rotate(args.Q, space.q_bias, space.q);
  rotate(args.K, space.k_bias, space.k + space.key_pitch);

  const float skip = args.D.present() ? get(args.D, head) : 0.0F;
  for (int64_t t = 0; t < count; ++t) {
    const float* q = space.q + t * space.key_pitch;
    const float* k = space.k + (t + 1) * space.key_pitch;
    const VF products = dot32_lanes(padded(space.rows), [&](int64_t i, VF sum) HWY_ATTR {
      return hn::MulAdd(hn::Load(df, q + i), hn::Load(df, k + i), sum);
    });
    space.direct[t] = skip + hn::GetLane(fold_lanes(products)) * space.gamma[t + 1];
  }
  const int64_t first = scales_first ? 0 : 1;
  float* const k = space.k + first * space.key_pitch;
  scale_keys(args.K.dtype, space, k, space.weight + first, count - first, k);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
