// Mamba-3 decoding. One token is too little to pay for turning the state into sheets, so it is
// updated where it lies, [P, N], and only the copy in registers is transposed for the dot product.

#include <algorithm>

#include "simd/ops/mamba3_siso/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = Mamba3SisoArgs;

/// A head's states and its entries in the workspace.
struct HeadStep {
  const float* from;
  int64_t from_stride;
  float* to;
  int64_t to_stride;
  int64_t key_width;
  int64_t value_width;
  const float* earlier_k;
  const float* earlier_v;
  const float* q;
  const float* k;
  const float* v;
  float* y;
  float dt;
  float rest;
  float decay;
};

template <bool kFourPart>
HWY_FLATTEN void step_head(HeadStep h) {
  for (int64_t p = 0; p < h.value_width; p += lanes()) {
    const float* const from = h.from + p * h.from_stride;
    float* const to = h.to + p * h.to_stride;
    const float* const earlier_v = h.earlier_v + p;
    const float* const v = h.v + p;
    const VF y = dot_squares(h.key_width, [&](int64_t n, VF run) HWY_ATTR {
      const VF earlier_k = hn::Load(df, h.earlier_k + n);
      RowWalk reader(from + n, h.from_stride);
      RowWalk writer(to + n, h.to_stride);
      transpose_square(
          [&](int64_t i) HWY_ATTR {
            if (i * lanes() % kLineFloats == 0) {
              prefetch<Cache::second>(from, 4 * lanes() * (h.from_stride + n + i));
            }
            VF term = hn::Mul(splat(earlier_v[i]), earlier_k);
            if constexpr (kFourPart) term = hn::Mul(hn::Mul(term, splat(h.dt)), splat(h.rest));
            const VF old = hn::LoadU(df, reader.next(i));
            const VF s = hn::Mul(hn::Add(old, term), splat(h.decay));
            VF kept = s;
            if constexpr (kFourPart) {
              kept = canonical(hn::Add(s, hn::Mul(splat(v[i]), hn::Load(df, h.k + n))));
            }
            hn::StoreU(kept, df, writer.next(i));
            return s;
          },
          [&](int64_t i, VF s) HWY_ATTR { run = hn::MulAdd(s, splat(h.q[n + i]), run); });
      return run;
    });
    hn::Store(y, df, h.y + p);
    // A NaN in a stream state shows in y.
    if (HWY_UNLIKELY(any_nan(y, y))) make_canonical(to, h.to_stride, lanes(), h.key_width);
  }
}

}  // namespace

bool can_step(const Args& args) {
  const Mamba3State& in = args.initial_state;
  const Mamba3State& out = args.final_state;
  return holds_working_state(in.ssm) && holds_working_state(out.ssm) && in.ssm.step() == 1 &&
         out.ssm.step() == 1 && in.gamma.present() == out.gamma.present() &&
         args.K.width() % kDotRun == 0 && args.V.width() % lanes() == 0;
}

void step_heads(const Args& args, const MambaSpace& space, const Stretch& heads, const Leg& leg) {
  const Mamba3State& in = args.initial_state;
  const Mamba3State& out = args.final_state;
  const bool stream = in.gamma.present();
  const int64_t count = heads.count;
  const int64_t width = args.V.width();
  const auto load_part = [&](const Tensor& part, float* to, int64_t pitch) HWY_ATTR {
    if (part.width() == 0) return;
    load_rows(part_rows(part, {leg.from, heads.head, 0}), to, pitch, count, part.width());
  };
  const auto store_part = [&](const float* from, int64_t pitch, const Tensor& part) HWY_ATTR {
    if (part.width() == 0) return;
    store_rows(from, pitch, part_rows(part, {leg.to, heads.head, 0}), count, part.width());
  };
  const auto gammas_of = [&](const Tensor& part, int64_t slot) {
    return run_at(part, offset_of(part, slot, heads.head), part.step());
  };

  load_biases(args, space, heads);
  prepare_rates(args, space, heads);
  load_part(in.angle, space.theta, space.angle_pitch);
  std::fill_n(space.weight, count, 1.0F);
  prepare_keys(args, space, heads);
  load_rows(heads.rows(args.V), space.v, space.value_pitch, count, width);

  // These two buffers are idle between prepare_keys and write_y.
  float* const earlier_k = space.k_bias;
  float* const earlier_v = space.gate;
  load_part(in.k, earlier_k, space.key_pitch);
  load_part(in.v, earlier_v, space.value_pitch);
  store_part(space.theta, space.angle_pitch, out.angle);
  store_part(space.k, space.key_pitch, out.k);
  store_part(space.v, space.value_pitch, out.v);
  if (stream) {
    load_floats(gammas_of(in.gamma, leg.from), space.last_gamma, count);
    store_floats(space.gamma, gammas_of(out.gamma, leg.to), count);
  }
  for (int64_t i = 0; i < count; ++i) {
    space.weight[i] =
        stream ? space.dt[i] * space.rest[i] + space.last_gamma[i] : 0.0F + space.gamma[i];
  }
  scale_keys(args.K.dtype, space, space.weight, count, stream ? earlier_k : space.k);

  for (int64_t i = 0; i < count; ++i) {
    const auto state_of = [&](const Tensor& ssm, int64_t slot) {
      return static_cast<float*>(ssm.data) + offset_of(ssm, slot, heads.head + i);
    };
    const int64_t keys = i * space.key_pitch;
    const int64_t values = i * space.value_pitch;
    fill_zeros(space.y + values + width, round_up(width, pair_lanes()) - width);
    (stream ? step_head<false> : step_head<true>)({.from = state_of(in.ssm, leg.from),
                                                   .from_stride = in.ssm.strides[2],
                                                   .to = state_of(out.ssm, leg.to),
                                                   .to_stride = out.ssm.strides[2],
                                                   .key_width = space.rows,
                                                   .value_width = width,
                                                   .earlier_k = earlier_k + keys,
                                                   .earlier_v = earlier_v + values,
                                                   .q = space.q + keys,
                                                   .k = space.k + keys,
                                                   .v = space.v + values,
                                                   .y = space.y + values,
                                                   .dt = space.dt[i],
                                                   .rest = space.rest[i],
                                                   .decay = space.decay[i]});
  }
  write_y(args, space, heads, 0, width);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
