#include <algorithm>

#include "element.hpp"
#include "simd/math.hpp"
#include "simd/ops/rotary.hpp"

namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// The heads whose reciprocal square roots are taken together.
constexpr int64_t kGroup = kMaxBlock;

/// The scratch for a group of heads that are strided.
int64_t staged_bytes(const RmsRopeArgs& args) {
  return args.q.step() == 1 && args.k.step() == 1
             ? 0
             : kGroup * args.q.width() * int64_t{sizeof(float)};
}

}  // namespace
}  // namespace lastbit::detail::simd::LASTBIT_TARGET

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

struct Heads {
  void* data;
  int64_t count;
  int64_t stride;
  int64_t width;
  int64_t ahead;  // From a head to one that will be needed soon, in elements.
};

template <DType kType>
HWY_INLINE float sum_of_squares(const Raw<kType>* x, int64_t width) {
  const auto whole = [&](int64_t i, VF sum) HWY_ATTR {
    const VF v = load<kType>(x + i);
    return hn::MulAdd(v, v, sum);
  };
  const auto partial = [&](int64_t i, VF sum) HWY_ATTR {
    const VF v = i < width ? load_n<kType>(x + i, width - i) : hn::Zero(df);
    return hn::MulAdd(v, v, sum);
  };
  return hn::GetLane(fold_lanes(width % 32 == 0 ? dot32_lanes(width, whole)
                                                : dot32_lanes(round_up(width, 32), partial)));
}

template <DType kType>
void normalise_group(const Heads& heads, const Rotation& shared_rotation, float eps) {
  const Rotation rotation = shared_rotation;
  const int64_t width = heads.width;
  const int64_t half = rotation.half;
  auto* first = static_cast<Raw<kType>*>(heads.data);
  HWY_ALIGN float scales[kGroup] = {};
  for (int64_t head = 0; head < heads.count; ++head)
    scales[head] = sum_of_squares<kType>(first + head * heads.stride, width);
  const int64_t padded = round_up(heads.count, block());
  for (int64_t i = 0; i < padded; i += lanes()) {
    hn::Store(
        hn::Add(hn::Div(hn::Load(df, scales + i), splat(static_cast<float>(width))), splat(eps)),
        df, scales + i);
  }
  apply(Function::rsqrt_ftz, scales, scales, padded);
  for (int64_t i = 0; i < padded; i += lanes())
    hn::Store(tame_nan(hn::Load(df, scales + i)), df, scales + i);

  for (int64_t head = 0; head < heads.count; ++head) {
    Raw<kType>* x = first + head * heads.stride;
    prefetch_head(x, width, heads.ahead);
    const VF scale = splat(scales[head]);
    const auto scaled = [&](VF v) HWY_ATTR { return hn::Mul(v, scale); };
    const auto rotate = [&](int64_t c, VF& low, VF& high) HWY_ATTR {
      const VF a = round_to<kType, true>(scaled(low));
      const VF b = round_to<kType, true>(scaled(high));
      low = hn::MulSub(hn::LoadU(df, rotation.cos + c), a,
                       hn::Mul(hn::LoadU(df, rotation.sin + c), b));
      high = hn::MulAdd(hn::LoadU(df, rotation.sin + c + half), a,
                        hn::Mul(hn::LoadU(df, rotation.cos + c + half), b));
    };
    rotate_head<kType, kType>(x, x, half, width, rotate, scaled);
  }
}

void normalise_token(const Tensor& x, int64_t b, int64_t t, const Rotation& rotation, float eps,
                     std::byte* staged) {
  const auto normalise = with_dtype(
      x.dtype, [](auto type) HWY_ATTR { return normalise_group<decltype(type)::value>; });
  const int64_t width = x.width();
  for (int64_t first = 0; first < x.shape[2]; first += kGroup) {
    const int64_t count = std::min(kGroup, x.shape[2] - first);
    const auto head = [&](int64_t i)
                          HWY_ATTR { return run_at(x, offset_of(x, b, t, first + i), x.step()); };
    if (x.step() == 1) {
      const int64_t ahead =
          first + count < x.shape[2] ? kGroup * x.strides[2] : x.strides[1] - first * x.strides[2];
      normalise({head(0).data, count, x.strides[2], width, ahead}, rotation, eps);
      continue;
    }
    const Run dense{staged, x.dtype};
    for (int64_t i = 0; i < count; ++i) copy(head(i), dense + i * width, width);
    normalise({staged, count, width, width, 0}, rotation, eps);
    for (int64_t i = 0; i < count; ++i) copy(dense + i * width, head(i), width);
  }
}

}  // namespace

void run(const RmsRopeArgs& args, const Launch& launch) {
  const Tensor& q = args.q;
  const auto eps = static_cast<float>(args.eps.value_or(0));
  const int64_t cost = 4 * (q.shape[2] + (args.k.present() ? args.k.shape[2] : 0)) * q.width();
  for_each_range(launch, q.shape[0] * q.shape[1], cost,
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   const Rotation rotation(args.cos, launch.worker_scratch(worker));
                   std::byte* staged = launch.worker_scratch(worker) + tables_bytes(args.cos);
                   for (int64_t token = begin; token < end; ++token) {
                     const int64_t b = token / q.shape[1];
                     const int64_t t = token % q.shape[1];
                     rotation.load(args.cos, args.sin, b, t);
                     normalise_token(q, b, t, rotation, eps, staged);
                     if (args.k.present()) normalise_token(args.k, b, t, rotation, eps, staged);
                   }
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();

namespace lastbit::detail::simd {

#if LASTBIT_FIRST_TARGET
Scratch scratch(const RmsRopeArgs& args) {
  return {.per_worker =
              static_cast<uint64_t>(tables_bytes(args.cos) + LASTBIT_TARGET::staged_bytes(args))};
}
#endif

LASTBIT_SIMD_DISPATCH(RmsRopeArgs);

}  // namespace lastbit::detail::simd
