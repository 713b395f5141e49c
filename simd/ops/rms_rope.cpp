#include <algorithm>
#include <cstring>
#include <span>

#include "element.hpp"
#include "simd/math/functions.hpp"
#include "simd/ops/rotary.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Dense heads of one token, in whole pairs, whose reciprocal square roots are taken together.
template <DType kType>
struct Group {
  int64_t count = 0;
  Raw<kType>* heads[kMaxGroup];
  int64_t ahead[kMaxGroup];  // As in `prefetch_distance`.
};

template <DType kType, int64_t kWidth>
HWY_INLINE void sum_squares(const Group<kType>& group, int64_t width, float* partial_sums) {
  for (int64_t head = 0; head < group.count; ++head) {
    const Raw<kType>* x = group.heads[head];
    const auto square = [&](int64_t i, VF sum) HWY_ATTR {
      const VF v = load<kType>(x + i);
      return hn::MulAdd(v, v, sum);
    };
    hn::Store(dot32_lanes(kWidth > 0 ? kWidth : width, square), df, partial_sums + head * lanes());
  }
}

template <DType kType>
HWY_INLINE void find_scales(const Group<kType>& group, int64_t padded_width, float width, float eps,
                            float* scales) {
  HWY_ALIGN float partial_sums[kMaxGroup * kMaxLanes];
  for (int64_t head = group.count; (head & (lanes() - 1)) != 0; ++head) {
    hn::Store(hn::Zero(df), df, partial_sums + head * lanes());
  }
  // At the shortest common width, the loop would cost as much as its body.
  if (padded_width == 64) {
    sum_squares<kType, 64>(group, padded_width, partial_sums);
  } else {
    sum_squares<kType, 0>(group, padded_width, partial_sums);
  }
  const int64_t padded = round_up(group.count, pair_lanes());
  for (int64_t first = 0; first < kMaxGroup; first += lanes()) {
    const VF sums = first < group.count ? fold_each(partial_sums + first * lanes()) : hn::Zero(df);
    hn::Store(hn::Add(hn::Div(sums, splat(width)), splat(eps)), df, scales + first);
  }
  apply(Function::rsqrt_ftz, scales, scales, padded);
}

/// Calls body(head) for a pair of every head. Of the two passes, each fetches the same pair of
/// every other head of a later group, which keeps the memory evenly busy.
template <int kPass, DType kType, class Body>
HWY_INLINE void for_each_head(const Group<kType>& group, int64_t c, const Body& body) {
  const int64_t count = group.count;
  for (int64_t head = 0; head < count; head += 2) {
    const int64_t fetched = std::min(head + kPass, count - 1);
    prefetch_pair(group.heads[fetched] + c, group.ahead[fetched]);
    body(head);
    if (head + 1 < count) body(head + 1);
  }
}

template <DType kType>
HWY_INLINE void rotate_vectors(const Rotation<kType>& rotation, const Group<kType>& group,
                               int64_t c) {
  constexpr auto kBits = Rotation<kType>::kBits;
  constexpr bool kWide = kType == DType::f32;
  const int64_t second = kWide ? c + lanes() : c;
  const auto upper = hn::Load(kBits, rotation.is_high + c);
  const auto second_upper = hn::Load(kBits, rotation.is_high + second);
  const auto kept = hn::Load(kBits, rotation.is_kept + c);
  const auto second_kept = hn::Load(kBits, rotation.is_kept + second);
  VF a0;
  VF a1;
  VF b0;
  VF b1;
  load_pair<DType::f32, kType>(rotation.cos + c, a0, a1);
  load_pair<DType::f32, kType>(rotation.sin + c, b0, b1);
  for_each_head<1>(group, c, [&](int64_t head) HWY_ATTR {
    const Raw<kType>* x = rotation.stage + head * rotation.width + c;
    auto low = upper;
    auto high = upper;
    rotation.operands(x, upper, low, high);
    if constexpr (kWide) {
      const auto turn = [&](VF a, VF b, VU keep, const float* own) HWY_ATTR {
        const VF result = hn::MulAdd(a, hn::BitCast(df, low), hn::Mul(b, hn::BitCast(df, high)));
        return hn::IfVecThenElse(hn::BitCast(df, keep), hn::Load(df, own), result);
      };
      const VF first = turn(a0, b0, kept, x);
      rotation.operands(x + lanes(), second_upper, low, high);
      store_pair<kType>(first, turn(a1, b1, second_kept, x + lanes()), group.heads[head] + c);
    } else {
      VF low0;
      VF low1;
      VF high0;
      VF high1;
      unpack<kType>(low, low0, low1);
      unpack<kType>(high, high0, high1);
      const VU16 result = pack<kType>(hn::MulAdd(a0, low0, hn::Mul(b0, high0)),
                                      hn::MulAdd(a1, low1, hn::Mul(b1, high1)));
      hn::StoreU(hn::IfVecThenElse(kept, hn::Load(du16, x), result), du16, group.heads[head] + c);
    }
  });
}

/// Channels are the outer loop, so that their tables stay in registers.
template <DType kType>
HWY_NOINLINE void normalise(const Rotation<kType>& shared_rotation, const Group<kType>& group,
                            float width, float eps) {
  const Rotation<kType> rotation = shared_rotation;
  const int64_t rotary = round_up(2 * rotation.half, pair_lanes());
  HWY_ALIGN float scales[kMaxGroup];
  find_scales(group, rotation.width, width, eps, scales);
  for (int64_t c = 0; c < rotation.width; c += pair_lanes()) {
    for_each_head<0>(group, c, [&](int64_t head) HWY_ATTR {
      Raw<kType>* x = group.heads[head] + c;
      if (c >= rotary && head % 2 == 1) prefetch_pair(x, group.ahead[head]);
      VF a;
      VF b;
      load_pair<kType>(x, a, b);
      store_pair<kType>(hn::Mul(a, splat(scales[head])), hn::Mul(b, splat(scales[head])),
                        c < rotary ? rotation.stage + head * rotation.width + c : x);
    });
  }
  for (int64_t c = 0; c < rotary; c += pair_lanes()) rotate_vectors(rotation, group, c);
}

/// Takes the heads of one or two tensors of a dtype in turn, as a fused projection holds them.
template <DType kType>
class Normaliser {
 public:
  Normaliser(const RmsRopeArgs& args, std::span<const Tensor* const> tensors, std::byte* scratch)
      : args_(args), tensors_(tensors), rotation_(args.q, args.cos, scratch) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      ahead_[i] = prefetch_distance(*tensors[i], (tensors.size() == 2 ? 1 : 2) * rotation_.group);
      heads_ = std::max(heads_, tensors[i]->shape[2]);
      dense_ = dense_ && tensors[i]->step() == 1 && tensors[i]->width() == rotation_.width;
    }
  }

  void normalise_token(int64_t b, int64_t t) {
    rotation_.load(args_.cos, args_.sin, b, t);
    const Tensor& first = *tensors_.front();
    const Tensor& last = *tensors_.back();
    const int64_t first_heads = first.shape[2];
    const int64_t last_heads = tensors_.size() == 2 ? last.shape[2] : 0;
    const int64_t first_offset = offset_of(first, b, t);
    const int64_t last_offset = offset_of(last, b, t);
    int64_t count = 0;
    const auto add = [&](const Tensor& x, int64_t offset, int64_t ahead) HWY_ATTR {
      group_.heads[count] = static_cast<Raw<kType>*>(x.data) + offset;
      group_.ahead[count] = ahead;
      steps_[count] = x.strides[3];
      if (++count < rotation_.group) return;
      finish_group(count);
      count = 0;
    };
    for (int64_t head = 0; head < heads_; ++head) {
      if (head < first_heads) add(first, first_offset + head * first.strides[2], ahead_[0]);
      if (head < last_heads) add(last, last_offset + head * last.strides[2], ahead_[1]);
    }
    if (count > 0) finish_group(count);
  }

 private:
  void finish_group(int64_t count) {
    const int64_t width = args_.q.width();
    Raw<kType>* homes[kMaxGroup];
    for (int64_t i = 0; !dense_ && i < count; ++i) {
      homes[i] = group_.heads[i];
      group_.heads[i] = rotation_.spare + i * rotation_.width;
      group_.ahead[i] = reinterpret_cast<intptr_t>(homes[i]) + group_.ahead[i] -
                        reinterpret_cast<intptr_t>(group_.heads[i]);
      // The zeros that fill the last pair add nothing to the sum of squares.
      std::memset(group_.heads[i] + rotation_.width - kMaxPairLanes, 0,
                  kMaxPairLanes * size_of(kType));
      copy({homes[i], kType, steps_[i]}, {group_.heads[i], kType}, width);
    }
    group_.count = count;
    normalise(rotation_, group_, static_cast<float>(width),
              static_cast<float>(args_.eps.value_or(0)));
    for (int64_t i = 0; !dense_ && i < count; ++i) {
      copy({group_.heads[i], kType}, {homes[i], kType, steps_[i]}, width);
    }
  }

  const RmsRopeArgs& args_;
  std::span<const Tensor* const> tensors_;
  Rotation<kType> rotation_;
  int64_t ahead_[2] = {};
  int64_t heads_ = 0;
  bool dense_ = true;
  Group<kType> group_;
  int64_t steps_[kMaxGroup];
};

void normalise_tokens(const RmsRopeArgs& args, std::span<const Tensor* const> tensors,
                      int64_t begin, int64_t end, std::byte* scratch) {
  with_dtype(tensors[0]->dtype, [&]<DType kType>() HWY_ATTR {
    Normaliser<kType> normaliser(args, tensors, scratch);
    for (int64_t token = begin; token < end; ++token) {
      normaliser.normalise_token(token / args.q.shape[1], token % args.q.shape[1]);
    }
  });
}

/// A group takes the heads of both tensors, and any width from a pair up, at little cost.
bool takes_tiles(const RmsRopeArgs& args, const Tensor& heads) {
  const int64_t all = args.q.shape[2] + (args.k.present() ? args.k.shape[2] : 0);
  return heads.present() && suits_tiles(heads, heads) &&
         (heads.step() != 1 || all <= 2 || heads.width() < kMaxPairLanes);
}

}  // namespace

void run(const RmsRopeArgs& args, const Launch& launch) {
  const Tensor& q = args.q;
  const Tensor* tensors[2];
  size_t count = 0;
  int64_t cost = 0;
  for (const Tensor* heads : {&q, &args.k}) {
    if (!heads->present()) continue;
    if (takes_tiles(args, *heads)) {
      RotaryProblem problem =
          problem_of(RotaryFormula::normalised, *heads, *heads, args.cos, args.sin);
      problem.eps = static_cast<float>(args.eps.value_or(0));
      rotate_in_tiles(problem, launch);
    } else {
      tensors[count++] = heads;
      cost += 4 * heads->shape[2] * q.width();
    }
  }
  if (count == 0) return;
  const size_t together = args.k.dtype == q.dtype ? count : 1;
  for_each_range(launch, q.shape[0] * q.shape[1], cost,
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   for (size_t i = 0; i < count; i += together) {
                     normalise_tokens(args, {tensors + i, together}, begin, end,
                                      launch.worker_scratch(worker));
                   }
                 });
}

Scratch scratch(const RmsRopeArgs& args) {
  const uint64_t bytes = Rotation<DType::f32>(args.q, args.cos, nullptr).carver.bytes();
  const bool tiles = takes_tiles(args, args.q) || takes_tiles(args, args.k);
  return {.per_worker = std::max(bytes, tiles ? scratch_of_tiles().per_worker : 0)};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
