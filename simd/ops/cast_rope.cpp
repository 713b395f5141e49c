// Where every value is of ordinary size, a product is rounded to bf16 by one more multiply-add:
// with s = b * 2^16, fma(-x, s, x * (s + b)) is x * b rounded to 8 bits, ties to even. The sum
// s + b is exact, as b has 8 bits. Groups with other values take the `kAnyValue` path.

#include <algorithm>

#include "element.hpp"
#include "simd/ops/rotary.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using CastRotation = Rotation<DType::bf16>;

/// The bf16 magnitudes from 2^-60 up to 2^51, whose products neither overflow nor underflow.
constexpr uint16_t kLeastOrdinary = (127 - 60) << 7;
constexpr uint16_t kOrdinaryCount = 111 << 7;

/// Below twice kOrdinaryCount in the lanes of ordinary values.
HWY_INLINE VU16 size_rank(VU16 values) {
  return hn::Sub(hn::Add(values, values), hn::Set(du16, 2 * kLeastOrdinary));
}
HWY_INLINE bool all_ordinary(VU16 ranks) {
  return hn::AllTrue(du16, hn::Lt(ranks, hn::Set(du16, 2 * kOrdinaryCount)));
}

/// Lays out a block's tables as a, b (each a pair), then the same times 2^16; a and b take the
/// extra 2^16 too unless `kAnyValue`. Returns whether they suit the fast path.
template <bool kAnyValue>
bool lay_out_tables(const CastRotation& rotation) {
  VU16 ranks = hn::Zero(du16);
  for (int64_t c = 0; c < rotation.rotary; c += block()) {
    const auto lay_out = [&](const float* from, float* to) HWY_ATTR {
      VF even;
      VF odd;
      load_pair<DType::f32, DType::bf16>(from + c, even, odd);
      const VU16 rounded = pack<DType::bf16>(even, odd);
      unpack<DType::bf16>(rounded, even, odd);
      const VF factor = splat(kAnyValue ? 1.0F : 65537.0F);
      store_pair<DType::f32, true>(hn::Mul(even, factor), hn::Mul(odd, factor), to);
      store_pair<DType::f32, true>(hn::Mul(even, splat(65536.0F)), hn::Mul(odd, splat(65536.0F)),
                                   to + 2 * block());
      return hn::And(rounded, hn::Set(du16, 0x7FFF));
    };
    const VU16 a = lay_out(rotation.cos, rotation.tables + 4 * c);
    const VU16 b = lay_out(rotation.sin, rotation.tables + 4 * c + block());
    // The fast path loses the sign of a zero product, which matters only if both are zero.
    const VU16 larger = hn::Max(a, b);
    const VU16 smaller = hn::Min(a, b);
    ranks = hn::Max(hn::Max(ranks, size_rank(larger)),
                    hn::IfThenZeroElse(hn::Eq(smaller, hn::Zero(du16)), size_rank(smaller)));
  }
  return all_ordinary(ranks);
}

/// A block in order, rounded to bf16. A NaN becomes some value that is not ordinary.
template <DType kType>
HWY_INLINE VU16 load_as_bf16(const Raw<kType>* x) {
  if constexpr (kType == DType::bf16) {
    return hn::LoadU(du16, x);
  } else {
    const VU16 a = hn::BitCast(du16, plus_half_bf16(load<kType>(x)));
    const VU16 b = hn::BitCast(du16, plus_half_bf16(load<kType>(x + lanes())));
    return hn::And(hn::ConcatOdd(du16, b, a), ties_to_even_mask(hn::ConcatEven(du16, b, a)));
  }
}

struct Heads {
  void* data;
  int64_t count;
  int64_t stride;
};

/// Stages dense heads of at least a block. Returns whether all their values are ordinary.
template <DType kType>
bool stage_heads(const Heads heads, int64_t width, uint16_t* stage) {
  const int64_t padded = round_up(width, kMaxBlock);
  VU16 ranks = hn::Zero(du16);
  const auto* x = static_cast<const Raw<kType>*>(heads.data);
  for (int64_t head = 0; head < heads.count; ++head, stage += padded) {
    const auto stage_block = [&](int64_t c) HWY_ATTR {
      const VU16 values = load_as_bf16<kType>(x + head * heads.stride + c);
      ranks = hn::Max(ranks, size_rank(values));
      hn::StoreU(values, du16, stage + c);
    };
    for (int64_t c = 0; c + block() < width; c += block()) stage_block(c);
    stage_block(width - block());
  }
  return all_ordinary(ranks);
}

/// The heads of x that come next, in bytes. They are fetched while the others are computed.
struct Upcoming {
  const void* base;
  int64_t offset;
  int64_t stride;
  int64_t element;
};

/// From the stage to `heads`, in whole blocks.
template <bool kAnyValue>
void rotate_heads(const CastRotation rotation, const Heads heads, const Upcoming next,
                  bool stream) {
  const int64_t rotary = round_up(2 * rotation.half, block());
  for (int64_t head = 0; head < heads.count; ++head) {
    const uint16_t* x = rotation.stage + head * rotation.width;
    uint16_t* y = static_cast<uint16_t*>(heads.data) + head * heads.stride;
    const auto finish = [&](int64_t c, VU16 values) HWY_ATTR {
      const int64_t ahead = next.offset + head * next.stride + c * next.element;
      prefetch(next.base, ahead);
      if (block() * 4 > kCacheLine && next.element == 4) prefetch(next.base, ahead + kCacheLine);
      if constexpr (kAnyValue) {
        const auto size = hn::BitCast(di16, hn::And(values, hn::Set(du16, 0x7FFF)));
        values = hn::IfThenElse(hn::RebindMask(du16, hn::Gt(size, hn::Set(di16, 0x7F80))),
                                hn::Set(du16, 0x7FFF), values);
      }
      write(values, du16, y + c, stream);
    };
    int64_t c = 0;
    for (; c < rotary; c += block()) {
      const auto times = [&](VF value, int64_t vector) HWY_ATTR {
        const float* table = rotation.tables + 4 * c + vector * lanes();
        const VF product = hn::Mul(value, hn::Load(df, table));
        return kAnyValue ? round_to<DType::bf16, true>(product)
                         : hn::NegMulAdd(value, hn::Load(df, table + 2 * block()), product);
      };
      VU16 low;
      VU16 high;
      VF low_even;
      VF low_odd;
      VF high_even;
      VF high_odd;
      rotation.operands(x + c, hn::Load(du16, rotation.is_high + c), low, high);
      unpack<DType::bf16>(low, low_even, low_odd);
      unpack<DType::bf16>(high, high_even, high_odd);
      const VU16 rotated =
          pack<DType::bf16, !kAnyValue>(hn::Add(times(low_even, 0), times(high_even, 2)),
                                        hn::Add(times(low_odd, 1), times(high_odd, 3)));
      // With ordinary values, a = 0 and b = 1 keep a channel as it is.
      finish(c, kAnyValue ? hn::IfVecThenElse(hn::Load(du16, rotation.is_kept + c),
                                              hn::Load(du16, x + c), rotated)
                          : rotated);
    }
    for (; c < rotation.width; c += block()) finish(c, hn::Load(du16, x + c));
  }
}

class Caster {
 public:
  Caster(const CastRopeArgs& args, std::byte* scratch, bool stream)
      : args_(args),
        rotation_(RotaryLayout(args.x, args.cos), scratch),
        stage_dense_(with_dtype(
            args.x.dtype, [](auto type) HWY_ATTR { return stage_heads<decltype(type)::value>; })),
        ahead_(prefetch_distance(args.x, rotation_.group)),
        stream_(stream) {}

  void cast_token(int64_t b, int64_t t) {
    const Tensor& x = args_.x;
    rotation_.load(args_.cos, args_.sin, b, t);
    bool fast_tables = lay_out_tables<false>(rotation_);
    const bool may_be_fast = fast_tables && x.step() == 1 && x.width() >= block();
    if (!fast_tables) lay_out_tables<true>(rotation_);
    for (int64_t first = 0; first < x.shape[2]; first += rotation_.group) {
      const int64_t count = std::min(rotation_.group, x.shape[2] - first);
      const Run from = run_at(x, offset_of(x, b, t, first), x.step());
      const bool fast =
          may_be_fast && stage_dense_({from.data, count, x.strides[2]}, x.width(), rotation_.stage);
      for (int64_t head = 0; !fast && head < count; ++head) {
        copy(run_at(x, offset_of(x, b, t, first + head), x.step()),
             {rotation_.stage + head * rotation_.width, DType::bf16}, x.width());
      }
      if (fast != fast_tables) (fast ? lay_out_tables<false> : lay_out_tables<true>)(rotation_);
      fast_tables = fast;
      store_heads(fast ? rotate_heads<false> : rotate_heads<true>, offset_of(args_.y, b, t, first),
                  count, {from.data, ahead_, x.strides[2] * size_of(x.dtype), size_of(x.dtype)});
    }
  }

 private:
  void store_heads(decltype(&rotate_heads<false>) rotate, int64_t offset, int64_t count,
                   const Upcoming& next) const {
    const Tensor& y = args_.y;
    const Run to = run_at(y, offset, y.step());
    const bool whole = y.step() == 1 && y.width() == rotation_.width;
    const bool aligned =
        reinterpret_cast<uintptr_t>(to.data) % kCacheLine == 0 && y.strides[2] % kMaxBlock == 0;
    const bool joined = whole && stream_ && y.strides[2] == y.width();
    if (whole && (aligned || !joined)) {
      rotate(rotation_, {to.data, count, y.strides[2]}, next, stream_ && aligned);
      return;
    }
    rotate(rotation_, {rotation_.spare, count, rotation_.width}, next, false);
    if (joined) stream_bytes(rotation_.spare, to.data, count * y.width() * 2);
    for (int64_t head = 0; !joined && head < count; ++head) {
      copy({rotation_.spare + head * rotation_.width, DType::bf16},
           run_at(y, offset + head * y.strides[2], y.step()), y.width());
    }
  }

  const CastRopeArgs& args_;
  CastRotation rotation_;
  decltype(&stage_heads<DType::f32>) stage_dense_;
  int64_t ahead_;
  bool stream_;
};

}  // namespace

void run(const CastRopeArgs& args, const Launch& launch) {
  const Tensor& x = args.x;
  const bool stream = launch.streams(args.y.size() * 2) && args.y.data != x.data;
  for_each_range(launch, x.shape[0] * x.shape[1], 3 * x.shape[2] * x.shape[3],
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   Caster caster(args, launch.worker_scratch(worker), stream);
                   for (int64_t token = begin; token < end; ++token) {
                     caster.cast_token(token / x.shape[1], token % x.shape[1]);
                   }
                   if (stream) hwy::FlushStream();
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();

namespace lastbit::detail::simd {

#if LASTBIT_FIRST_TARGET
Scratch scratch(const CastRopeArgs& args) { return RotaryLayout(args.x, args.cos).scratch(); }
#endif

LASTBIT_SIMD_DISPATCH(CastRopeArgs);

}  // namespace lastbit::detail::simd
