// What Mamba-3 computes for each token before it touches the state.

#include <algorithm>

#include "simd/math/functions.hpp"
#include "simd/ops/mamba3_siso/parts.hpp"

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

/// Sets sin and cos.
void advance_angles(const Args& a, const MambaSpace& space, const Stretch& stretch) {
  const int64_t count = stretch.count;
  const int64_t pitch = round_up(a.Angles.width(), pair_lanes());
  if (pitch == 0) return;
  float* const angles = space.sin;
  load_rows(stretch.rows(a.Angles), angles, pitch, stretch.count, a.Angles.width());
  const bool wrapped = a.angles == AngleMode::tanh_wrapped;
  for (int64_t i = 0; wrapped && i < count * pitch; i += lanes()) {
    hn::Store(hn::Mul(tanh_portable(hn::Load(df, angles + i)), splat(kPi)), df, angles + i);
  }
  const float* const dt = space.dt;
  const int64_t theta_pitch = stretch.along_heads ? space.angle_pitch : 0;
  for (int64_t i = 0; i < pitch; i += pair_lanes()) {
    float* theta = space.theta + i;
    VF low = hn::Load(df, theta);
    VF high = hn::Load(df, theta + lanes());
    for (int64_t t = 0; t < count; ++t, theta += theta_pitch) {
      float* const turn = angles + t * pitch + i;
      if (theta_pitch != 0) load_pair<DType::f32>(theta, low, high);
      low = hn::Add(low, hn::Mul(hn::Load(df, turn), splat(dt[t])));
      high = hn::Add(high, hn::Mul(hn::Load(df, turn + lanes()), splat(dt[t])));
      if (wrapped) {
        low = wrap_angle(low);
        high = wrap_angle(high);
      }
      store_pair<DType::f32, true>(low, high, turn);
      store_pair<DType::f32, true>(low, high, theta);
    }
  }
  sincos(angles, space.sin, space.cos, count * pitch);
}

HWY_NOINLINE VF round_as(DType dtype, VF v) {
  return with_dtype(dtype, [&]<DType kType>() HWY_ATTR { return round_to<kType>(v); });
}

/// In place; `count` is rounded up to whole vectors.
void round_floats(DType dtype, float* values, int64_t count) {
  with_dtype(dtype, [&]<DType kType>() HWY_ATTR {
    for (int64_t i = 0; kType != DType::f32 && i < count; i += lanes()) {
      hn::Store(round_to<kType>(hn::Load(df, values + i)), df, values + i);
    }
  });
}

/// R() for Q and K of one dtype. All operands have been through it, so their NaNs are tame.
template <DType kType>
struct SameRounding {
  static constexpr DType kStored = kType;
  HWY_INLINE VF operator()(VF v) const { return round_to<kType, true>(v); }
  HWY_INLINE VF untamed(VF v) const { return round_to<kType>(v); }
};

/// R() for Q and K of different dtypes, which are staged as float32.
struct OwnRounding {
  static constexpr DType kStored = DType::f32;
  DType dtype;
  HWY_INLINE VF operator()(VF v) const { return round_as(dtype, v); }
  HWY_INLINE VF untamed(VF v) const { return round_as(dtype, v); }
};

/// The rows of Q or K as dense whole pairs of `dtype`: the tensor's own, or copies in `buffer`.
Grid dense_keys(const Args& a, const MambaSpace& space, const Tensor& x, Stretch stretch,
                DType dtype, float* buffer) {
  const int64_t group_size = a.V.shape[2] / x.shape[2];
  const int64_t first_head = stretch.head;
  stretch.head /= group_size;
  Grid rows = stretch.rows(x);
  const bool grouped = stretch.along_heads && group_size > 1;
  const bool one_group = first_head % group_size + stretch.heads() <= group_size;
  if (grouped && one_group) rows.row_step = 0;
  if (x.dtype == dtype && x.step() == 1 && space.rows % pair_lanes() == 0 &&
      (one_group || !grouped)) {
    return rows;
  }
  const Grid staged = {buffer, dtype, space.key_pitch};
  if (space.rows % pair_lanes() != 0) fill_zeros(buffer, stretch.count * space.key_pitch);
  for (int64_t i = 0; i < stretch.count; ++i) {
    copy(rows.row(grouped ? (first_head % group_size + i) / group_size : i), staged.row(i),
         space.rows);
  }
  return staged;
}

/// Rotates the neighbours in two vectors, of which only the first `pairs` turn.
template <class Round>
HWY_INLINE void rotate_neighbours(Round round, VF cos, VF sin, int64_t pairs, VF& low, VF& high) {
  const VF c = round.untamed(cos);
  const VF s = round.untamed(sin);
  const auto rotated = [&](VF x, VF own, VF other) HWY_ATTR {
    return round(hn::Add(round(hn::Mul(x, own)), round(hn::Mul(hn::Reverse2(df, x), other))));
  };
  VF new_low =
      rotated(low, hn::InterleaveWholeLower(df, c, c), hn::InterleaveWholeLower(df, hn::Neg(s), s));
  VF new_high = rotated(high, hn::InterleaveWholeUpper(df, c, c),
                        hn::InterleaveWholeUpper(df, hn::Neg(s), s));
  if (HWY_UNLIKELY(pairs < lanes())) {
    const auto turns = [&](int64_t count) HWY_ATTR {
      return hn::FirstN(df, static_cast<size_t>(std::max<int64_t>(count, 0)));
    };
    new_low = hn::IfThenElse(turns(2 * pairs), new_low, low);
    new_high = hn::IfThenElse(turns(2 * pairs - lanes()), new_high, high);
  }
  low = new_low;
  high = new_high;
}

struct KeySource {
  Grid q;
  Grid k;
  int64_t count;
  int64_t bias_pitch;
  int64_t pairs;
  int64_t angle_pitch;
};

/// The pair at `n` of every q and k: bias, rotation, its terms of dot32(q, k), and k's weight.
template <bool kRotates, class Round>
HWY_NOINLINE HWY_FLATTEN void prepare_pair(const MambaSpace& space, const KeySource& source,
                                           int64_t n, Round round_q, Round round_k) {
  using Element = Raw<Round::kStored>;
  const MambaSpace to = space;  // Copies, which the stores below cannot alias.
  const KeySource from = source;
  for (int64_t t = 0; t < from.count; ++t) {
    const auto biased = [&](Round round, const Grid& x, const float* bias, int64_t i) HWY_ATTR {
      const auto* row = x.element<Element>(t);
      return round(
          hn::Add(load<Round::kStored>(row + i), hn::Load(df, bias + t * from.bias_pitch + i)));
    };
    VF q_low = biased(round_q, from.q, to.q_bias, n);
    VF q_high = biased(round_q, from.q, to.q_bias, n + lanes());
    VF k_low = biased(round_k, from.k, to.k_bias, n);
    VF k_high = biased(round_k, from.k, to.k_bias, n + lanes());
    if constexpr (kRotates) {
      const VF cos = hn::Load(df, to.cos + t * from.angle_pitch + n / 2);
      const VF sin = hn::Load(df, to.sin + t * from.angle_pitch + n / 2);
      rotate_neighbours(round_q, cos, sin, from.pairs - n / 2, q_low, q_high);
      rotate_neighbours(round_k, cos, sin, from.pairs - n / 2, k_low, k_high);
    }
    float* const sums = to.sums + t * kPadding + n % kPadding;
    const VF weight = splat(to.weight[t]);
    store_pair<DType::f32, true>(hn::MulAdd(q_low, k_low, hn::Load(df, sums)),
                                 hn::MulAdd(q_high, k_high, hn::Load(df, sums + lanes())), sums);
    store_pair<DType::f32, true>(q_low, q_high, to.q + t * to.key_pitch + n);
    store_pair<DType::f32, true>(round_k(hn::Mul(k_low, weight)), round_k(hn::Mul(k_high, weight)),
                                 to.k + t * to.key_pitch + n);
  }
}

template <class Round>
void prepare_keys(const Args& a, const MambaSpace& space, const Stretch& stretch, Round round_q,
                  Round round_k) {
  const KeySource source = {dense_keys(a, space, a.Q, stretch, Round::kStored, space.staged_q),
                            dense_keys(a, space, a.K, stretch, Round::kStored, space.staged_k),
                            stretch.count,
                            stretch.along_heads ? space.key_pitch : 0,
                            a.Angles.width(),
                            round_up(a.Angles.width(), pair_lanes())};
  for (int64_t n = 0; n < space.rows; n += pair_lanes()) {
    const auto prepare =
        n / 2 < source.pairs ? prepare_pair<true, Round> : prepare_pair<false, Round>;
    prepare(space, source, n, round_q, round_k);
  }
}

}  // namespace

void load_biases(const Args& args, const MambaSpace& space, const Stretch& stretch) {
  const auto load_rounded = [&](const Tensor& bias, DType dtype, float* to) HWY_ATTR {
    const Grid heads = grid_at(bias, offset_of(bias, stretch.head), bias.strides[0], bias.step());
    load_rows(heads, to, space.key_pitch, stretch.heads(), space.rows);
    for (int64_t i = 0; i < stretch.heads(); ++i) {
      round_floats(dtype, to + i * space.key_pitch, space.rows);
    }
  };
  load_rounded(args.Q_bias, args.Q.dtype, space.q_bias);
  load_rounded(args.K_bias, args.K.dtype, space.k_bias);
}

void prepare_rates(const Args& args, const MambaSpace& space, const Stretch& stretch) {
  const int64_t count = round_up(stretch.count, pair_lanes());
  load_floats(stretch.rates(args.DT), space.dt, stretch.count);
  load_floats(stretch.rates(args.Trap), space.rest, stretch.count);
  load_floats(stretch.rates(args.ADT), space.decay, stretch.count);
  sigmoid(math_of(args), space.rest, space.rest, count);
  exp(math_of(args), space.decay, space.decay, count);
  for (int64_t t = 0; t < count; t += lanes()) {
    const VF lambda = hn::Load(df, space.rest + t);
    hn::Store(hn::Mul(hn::Load(df, space.dt + t), lambda), df, space.gamma + t);
    hn::Store(hn::Sub(splat(1.0F), lambda), df, space.rest + t);
  }
}

void prepare_keys(const Args& args, const MambaSpace& space, const Stretch& stretch) {
  const int64_t count = stretch.count;
  advance_angles(args, space, stretch);
  round_floats(args.K.dtype, space.weight, count);
  fill_zeros(space.sums, count * kPadding);
  if (args.Q.dtype == args.K.dtype) {
    with_dtype(args.K.dtype, [&]<DType kType>() HWY_ATTR {
      const SameRounding<kType> round;
      prepare_keys(args, space, stretch, round, round);
    });
  } else {
    prepare_keys(args, space, stretch, OwnRounding{args.Q.dtype}, OwnRounding{args.K.dtype});
  }

  float* const direct = space.direct;
  if (!args.D.present()) {
    std::fill_n(direct, count, 0.0F);
  } else if (stretch.along_heads) {
    load_floats(run_at(args.D, offset_of(args.D, stretch.head), args.D.step()), direct, count);
  } else {
    std::fill_n(direct, count, get(args.D, stretch.head));
  }
  for (int64_t t = 0; t < count; t += lanes()) {
    HWY_ALIGN float halved[kMaxLanes * kMaxLanes];
    for (int64_t i = 0; i < lanes(); ++i) {
      const float* const sums = space.sums + std::min(t + i, count - 1) * kPadding;
      const auto sum = [&](int64_t n, VF /*zero*/) HWY_ATTR { return hn::Load(df, sums + n); };
      hn::Store(dot32_lanes(kPadding, sum), df, halved + i * lanes());
    }
    const VF own_term = hn::Mul(fold_each(halved), hn::Load(df, space.gamma + t));
    hn::Store(hn::Add(hn::Load(df, direct + t), own_term), df, direct + t);
  }
}

void scale_keys(DType dtype, const MambaSpace& space, const float* weights, int64_t count,
                float* k) {
  const int64_t width = space.rows;
  with_dtype(dtype, [&]<DType kType>() HWY_ATTR {
    for (int64_t t = 0; t < count; ++t, k += space.key_pitch) {
      const VF weight = round_to<kType>(splat(weights[t]));
      for (int64_t n = 0; n < width; n += lanes()) {
        hn::Store(round_to<kType>(hn::Mul(hn::Load(df, k + n), weight)), df, k + n);
      }
    }
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
