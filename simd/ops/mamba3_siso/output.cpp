// What Mamba-3 does to S q: it adds the token's own term, applies the gate and stores y.

#include <algorithm>
#include <iterator>

#include "simd/math/functions.hpp"
#include "simd/math/logistic/estimate.hpp"
#include "simd/ops/mamba3_siso/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kMaxEstimated = 64;

/// The ungated y of the vector at `offset` in the buffers.
HWY_INLINE VF ungated(const float* y, const float* v, float direct, int64_t offset) {
  return hn::Add(hn::Load(df, y + offset), hn::Mul(splat(direct), hn::Load(df, v + offset)));
}

/// For dense whole pairs of z and y in one 16-bit dtype, `width` being at most kMaxEstimated.
/// SiLU is estimated. The few pairs that might round otherwise are listed, without a branch, and
/// done again together by the definition.
template <DType kType>
HWY_FLATTEN void write_estimated(Math math, const MambaSpace& space, int64_t column, Grid z,
                                 Grid out, int64_t count, int64_t width) {
  const float* const y = space.y + column;
  const float* const v = space.v + column;
  const float* const direct = space.direct;
  const int64_t pitch = space.value_pitch;
  const auto sums = [&](int64_t t, int64_t p, VF& a, VF& b) HWY_ATTR {
    pair_of<kType>(ungated(y, v, direct[t], t * pitch + p),
                   ungated(y, v, direct[t], t * pitch + p + lanes()), a, b);
  };
  const Tolerance tolerance = Tolerance(math).of_product(kType);

  // Later loads would wait for a store whose address depends on a doubt, so the list comes after.
  const int64_t pairs = width / pair_lanes();
  bool certain[kChunk * kMaxEstimated / 8];
  bool* next = certain;
  for (int64_t t = 0; t < count; ++t) {
    for (int64_t p = 0; p < width; p += pair_lanes()) {
      VF a;
      VF b;
      VF z_a;
      VF z_b;
      sums(t, p, a, b);
      load_pair<kType>(z.element<uint16_t>(t, p), z_a, z_b);
      a = hn::Mul(a, hn::Div(z_a, estimate_denominator(z_a)));
      b = hn::Mul(b, hn::Div(z_b, estimate_denominator(z_b)));
      const VU16 nans = hn::BitCast(du16, hn::VecFromMask(df, hn::IsEitherNaN(a, b)));
      const VU16 large = beyond_limit<kType>(tolerance, hn::LoadU(du16, z.element<uint16_t>(t, p)));
      VU16 packed;
      *next++ = try_pack<kType>(tolerance, a, b, hn::Or(nans, large), packed);
      hn::StoreU(packed, du16, out.element<uint16_t>(t, p));
    }
  }

  struct Place {
    uint8_t t;
    uint8_t p;
  } doubtful[std::size(certain)];
  int64_t doubts = 0;
  for (int64_t i = 0; i < pairs; ++i) {
    for (int64_t t = 0; t < count; ++t) {
      doubtful[doubts] = {static_cast<uint8_t>(t), static_cast<uint8_t>(i * pair_lanes())};
      doubts += certain[t * pairs + i] ? 0 : 1;
    }
  }

  float* const gate = space.gate;
  for (int64_t i = 0; i < doubts; ++i) {
    VF a;
    VF b;
    load_pair<kType>(z.element<uint16_t>(doubtful[i].t, doubtful[i].p), a, b);
    store_pair<DType::f32, true>(a, b, gate + i * pair_lanes());
  }
  silu(math, gate, gate, doubts * pair_lanes());
  for (int64_t i = 0; i < doubts; ++i) {
    VF a;
    VF b;
    sums(doubtful[i].t, doubtful[i].p, a, b);
    store_pair<kType>(hn::Mul(a, hn::Load(df, gate + i * pair_lanes())),
                      hn::Mul(b, hn::Load(df, gate + i * pair_lanes() + lanes())),
                      out.element<uint16_t>(doubtful[i].t, doubtful[i].p));
  }
}

bool can_estimate(const Tensor& z, const Tensor& y, int64_t width) {
  return z.present() && z.dtype == y.dtype && k16BitFloats.has(z.dtype) && z.step() == 1 &&
         y.step() == 1 && width % pair_lanes() == 0;
}

}  // namespace

bool can_stream(const Tensor& y) {
  return y.dtype == DType::f32 && y.step() == 1 && y.width() % kMaxPairLanes == 0 &&
         reinterpret_cast<uintptr_t>(y.data) % kCacheLine == 0 &&
         (y.strides[0] | y.strides[1] | y.strides[2]) % kLineFloats == 0;
}

void write_y(const Mamba3SisoArgs& args, const MambaSpace& space, const Stretch& stretch,
             int64_t column, int64_t width) {
  if (can_estimate(args.Z, args.y, width)) {
    const auto write = with_16_bit_dtype(
        args.y.dtype, []<DType kType>() HWY_ATTR { return write_estimated<kType>; });
    for (int64_t done = 0; done < width; done += kMaxEstimated) {
      const int64_t size = std::min(kMaxEstimated, width - done);
      write(math_of(args), space, done, stretch.rows(args.Z, column + done),
            stretch.rows(args.y, column + done), stretch.count, size);
    }
    return;
  }
  const int64_t count = stretch.count;
  const int64_t filled = round_up(width, pair_lanes());
  const bool gated = args.Z.present();
  if (gated) {
    load_rows(stretch.rows(args.Z, column), space.gate, filled, count, width);
    silu(math_of(args), space.gate, space.gate, count * filled);
  }
  const Grid out = stretch.rows(args.y, column);
  const bool staged = out.dtype != DType::f32 || out.step != 1 || width < filled;
  const bool stream = space.streams_y;
  for (int64_t t = 0; t < count; ++t) {
    float* const y = space.y + t * space.value_pitch;
    const float* const v = space.v + t * space.value_pitch;
    const float* const gate = space.gate + t * filled;
    const float direct = space.direct[t];
    float* const to = staged ? y : out.element<float>(t);
    const auto finished = [&](int64_t p) HWY_ATTR {
      const VF sum = ungated(y, v, direct, p);
      return gated ? hn::Mul(sum, hn::Load(df, gate + p)) : sum;
    };
    for (int64_t p = 0; p < filled; p += pair_lanes()) {
      store_pair<DType::f32>(finished(p), finished(p + lanes()), to + p, stream);
    }
  }
  if (staged) store_rows(space.y, space.value_pitch, out, count, width);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
