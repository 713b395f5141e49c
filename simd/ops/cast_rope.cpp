// `rope`'s kernels give the same bits on inputs cast to bf16, but take about twice as long or more.
//
// Where every value is of ordinary size, a product is rounded to bf16 by one more multiply-add:
// with s = b * 2^16, fma(-x, s, x * (s + b)) is x * b rounded to 8 bits, ties to even. The sum
// s + b is exact, as b has 8 bits. Groups with other values take the `kAnyValue` path.

#include <algorithm>
#include <utility>

#include "element.hpp"
#include "simd/memory/grid.hpp"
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

/// Lays out each pair's tables as a, b, then the same times 2^16; a and b take the
/// extra 2^16 too unless `kAnyValue`. Returns whether they suit the fast path.
template <bool kAnyValue>
bool lay_out_tables(const CastRotation& rotation) {
  VU16 ranks = hn::Zero(du16);
  for (int64_t c = 0; c < rotation.rotary; c += pair_lanes()) {
    const auto lay_out = [&](const float* from, float* to) HWY_ATTR {
      VF even;
      VF odd;
      load_pair<DType::f32, DType::bf16>(from + c, even, odd);
      const VU16 rounded = pack<DType::bf16>(even, odd);
      unpack<DType::bf16>(rounded, even, odd);
      const VF factor = splat(kAnyValue ? 1.0F : 65537.0F);
      store_pair<DType::f32, true>(hn::Mul(even, factor), hn::Mul(odd, factor), to);
      store_pair<DType::f32, true>(hn::Mul(even, splat(65536.0F)), hn::Mul(odd, splat(65536.0F)),
                                   to + 2 * pair_lanes());
      return hn::And(rounded, hn::Set(du16, 0x7FFF));
    };
    const VU16 a = lay_out(rotation.cos, rotation.tables + 4 * c);
    const VU16 b = lay_out(rotation.sin, rotation.tables + 4 * c + pair_lanes());
    // The fast path loses the sign of a zero product, which matters only if both are zero.
    const VU16 larger = hn::Max(a, b);
    const VU16 smaller = hn::Min(a, b);
    ranks = hn::Max(hn::Max(ranks, size_rank(larger)),
                    hn::IfThenZeroElse(hn::Eq(smaller, hn::Zero(du16)), size_rank(smaller)));
  }
  return all_ordinary(ranks);
}

/// A pair in order, rounded to bf16. A NaN becomes some value that is not ordinary.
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

/// Some heads of one token.
struct Heads {
  void* data = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
};

/// One step of the pipeline: `staged` heads are rotated into `results` while the next ones, dense
/// and at least a pair wide, are staged. Reading, computing and writing thus all overlap.
struct Step {
  const uint16_t* staged;
  Heads results;  // In whole pairs.
  bool stream;
  Heads next;
  uint16_t* next_stage;
  int64_t width;
  int64_t ahead;
};

template <bool kAnyValue, int64_t kWidth>
HWY_INLINE void rotate_head(const CastRotation& rotation, const uint16_t* x, uint16_t* y,
                            bool stream) {
  const auto finish = [&](int64_t c, VU16 values) HWY_ATTR {
    write(kAnyValue ? canonical<DType::bf16>(values) : values, du16, y + c, stream);
  };
#pragma GCC unroll 2
  for (int64_t c = 0; c < rotation.width; c += pair_lanes()) {
    if (c >= 2 * rotation.half && c > kWidth - kMaxPairLanes) {
      finish(c, hn::Load(du16, x + c));
      continue;
    }
    const auto times = [&](VF value, int64_t vector) HWY_ATTR {
      const float* table = rotation.tables + 4 * c + vector * lanes();
      const VF product = hn::Mul(value, hn::Load(df, table));
      return kAnyValue ? round_to<DType::bf16, true>(product)
                       : hn::NegMulAdd(value, hn::Load(df, table + 2 * pair_lanes()), product);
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
}

/// Returns whether all the values of the next heads are ordinary.
/// `kWidth` is 0, or the width of both a head and its tables, which then stay in registers.
template <DType kType, bool kAnyValue, int64_t kWidth = 0>
bool take_step(const CastRotation& shared_rotation, const Step& shared_step) {
  // Copies stay in registers: a store could change the originals, for all the compiler knows.
  CastRotation rotation = shared_rotation;
  Step step = shared_step;
  HWY_ALIGN float tables[4 * std::max(kWidth, kMaxLanes)];
  if constexpr (kWidth > 0) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < 4 * kWidth; i += lanes()) {
      hn::Store(hn::Load(df, rotation.tables + i), df, tables + i);
    }
    rotation.tables = tables;
    rotation.width = step.width = kWidth;
  }
  VU16 ranks = hn::Zero(du16);
  for (int64_t head = 0; head < std::max(step.results.count, step.next.count); ++head) {
    if (head < step.next.count) {
      const auto* x = static_cast<const Raw<kType>*>(step.next.data) + head * step.next.stride;
      const auto stage_pair = [&](int64_t c) HWY_ATTR {
        prefetch_pair(x + c, step.ahead);
        const VU16 values = load_as_bf16<kType>(x + c);
        ranks = hn::Max(ranks, size_rank(values));
        hn::StoreU(values, du16, step.next_stage + head * rotation.width + c);
      };
      for (int64_t c = 0; c + pair_lanes() < step.width; c += pair_lanes()) stage_pair(c);
      stage_pair(step.width - pair_lanes());
    }
    if (head < step.results.count) {
      rotate_head<kAnyValue, kWidth>(
          rotation, step.staged + head * rotation.width,
          static_cast<uint16_t*>(step.results.data) + head * step.results.stride, step.stream);
    }
  }
  return all_ordinary(ranks);
}

/// Where a group of heads starts.
struct Place {
  int64_t b;
  int64_t t;
  int64_t head;
};

template <DType kType>
class Caster {
 public:
  Caster(const CastRopeArgs& args, std::byte* scratch, bool stream)
      : args_(args),
        rotation_(args.x, args.cos, scratch),
        stage_(rotation_.stage),
        next_stage_(rotation_.spare),
        results_(rotation_.spare + rotation_.group * rotation_.width),
        ahead_(prefetch_distance(args.x, rotation_.group)),
        dense_(args.x.step() == 1 && args.x.width() >= pair_lanes()),
        stream_(stream) {}

  void cast_tokens(int64_t begin, int64_t end) {
    const Tensor& x = args_.x;
    Place place{begin / x.shape[1], begin % x.shape[1], 0};
    bool ordinary = take_step<kType, false>(rotation_, step_to(&place));
    while (begin < end) {
      Place next{place.b, place.t, place.head + rotation_.group};
      if (next.head >= x.shape[2]) {
        ++begin;
        next = place.t + 1 < x.shape[1] ? Place{place.b, place.t + 1, 0} : Place{place.b + 1, 0, 0};
      }
      std::swap(stage_, next_stage_);
      ordinary = cast_group(place, dense_ && ordinary, step_to(begin < end ? &next : nullptr));
      place = next;
    }
  }

 private:
  int64_t count_at(const Place& place) const {
    return std::min(rotation_.group, args_.x.shape[2] - place.head);
  }
  static Run head_of(const Tensor& tensor, const Place& place, int64_t head = 0) {
    return run_at(tensor, offset_of(tensor, place.b, place.t, place.head + head), tensor.step());
  }

  Step step_to(const Place* next) const {
    Step step{stage_, {}, false, {}, next_stage_, args_.x.width(), ahead_};
    if (next != nullptr && dense_) {
      step.next = {head_of(args_.x, *next).data, count_at(*next), args_.x.strides[2]};
    }
    return step;
  }

  /// Lays out the token's tables. Returns whether they and the heads both suit the fast path.
  bool prepare_tables(const Place& place, bool ordinary) {
    if (place.head == 0) rotation_.load(args_.cos, args_.sin, place.b, place.t);
    if (place.head == 0 || ordinary != fast_tables_) {
      fast_tables_ = ordinary && lay_out_tables<false>(rotation_);
      if (!fast_tables_) lay_out_tables<true>(rotation_);
    }
    return fast_tables_;
  }

  bool cast_group(const Place& place, bool ordinary, Step step) {
    const Tensor& y = args_.y;
    const int64_t count = count_at(place);
    if (!ordinary && (!dense_ || kType != DType::bf16)) {
      const Grid x{head_of(args_.x, place).data, kType, args_.x.strides[2], args_.x.step()};
      copy_grid(x, {stage_, DType::bf16, rotation_.width}, count, y.width());
    }
    void* const to = head_of(y, place).data;
    const bool whole = y.step() == 1 && y.width() == rotation_.width;
    const bool aligned =
        reinterpret_cast<uintptr_t>(to) % kCacheLine == 0 && y.strides[2] % kMaxPairLanes == 0;
    const bool joined = whole && stream_ && y.strides[2] == y.width();
    const bool direct = whole && (aligned || !joined);
    step.results =
        direct ? Heads{to, count, y.strides[2]} : Heads{results_, count, rotation_.width};
    step.stream = direct && stream_ && aligned;
    auto take = take_step<kType, false>;
    if (y.width() == 64 && rotation_.rotary == 64) take = take_step<kType, false, 64>;
    if (!prepare_tables(place, ordinary)) take = take_step<kType, true>;
    const bool next_ordinary = take(rotation_, step);
    if (!direct && joined) stream_bytes(results_, to, count * y.width() * 2);
    for (int64_t head = 0; !whole && head < count; ++head) {
      copy({results_ + head * rotation_.width, DType::bf16}, head_of(y, place, head), y.width());
    }
    return next_ordinary;
  }

  const CastRopeArgs& args_;
  CastRotation rotation_;
  uint16_t* stage_;
  uint16_t* next_stage_;
  uint16_t* results_;  // For heads of y that cannot be written in whole pairs.
  int64_t ahead_;
  bool dense_;
  bool stream_;
  bool fast_tables_ = false;
};

}  // namespace

void run(const CastRopeArgs& args, const Launch& launch) {
  const Tensor& x = args.x;
  if (suits_tiles(x, args.y))
    return rotate_in_tiles(problem_of(RotaryFormula::cast, x, args.y, args.cos, args.sin), launch);
  const bool stream = launch.streams(args.y.size() * 2) && args.y.data != x.data;
  for_each_range(
      launch, x.shape[0] * x.shape[1], 3 * x.shape[2] * x.shape[3],
      [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
        with_dtype(x.dtype, [&]<DType kType>() HWY_ATTR {
          Caster<kType>(args, launch.worker_scratch(worker), stream).cast_tokens(begin, end);
        });
        if (stream) hwy::FlushStream();
      });
}

Scratch scratch(const CastRopeArgs& args) {
  if (suits_tiles(args.x, args.y)) return scratch_of_tiles();
  return {.per_worker = CastRotation(args.x, args.cos, nullptr).carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
