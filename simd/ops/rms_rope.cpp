#include <algorithm>
#include <cstring>
#include <span>

#include "element.hpp"
#include "simd/math.hpp"
#include "simd/ops/rotary.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kMaxGroup = RotaryLayout::kMaxGroup;

/// Dense heads of one token, in whole blocks, whose reciprocal square roots are taken together.
template <DType kType>
struct Group {
  int64_t count = 0;
  Raw<kType>* heads[kMaxGroup];
  int64_t ahead[kMaxGroup];  // As in `prefetch_distance`.
};

template <DType kType>
HWY_INLINE void find_scales(const Group<kType>& group, int64_t padded_width, float width, float eps,
                            float* scales) {
  const int64_t padded = round_up(group.count, block());
  for (int64_t first = 0; first < padded; first += lanes()) {
    HWY_ALIGN float partial_sums[kMaxLanes * kMaxLanes];
    for (int64_t head = 0; head < lanes(); ++head) {
      const auto square = [&](int64_t i, VF sum) HWY_ATTR {
        const VF v = load<kType>(group.heads[first + head] + i);
        return hn::MulAdd(v, v, sum);
      };
      hn::Store(first + head < group.count ? dot32_lanes(padded_width, square) : hn::Zero(df), df,
                partial_sums + head * lanes());
    }
    const VF sums = first < group.count ? fold_each(partial_sums) : hn::Zero(df);
    hn::Store(hn::Add(hn::Div(sums, splat(width)), splat(eps)), df, scales + first);
  }
  apply(Function::rsqrt_ftz, scales, scales, padded);
}

template <DType kType>
HWY_INLINE void rotate_head(const Rotation<kType>& rotation, const Raw<kType>* x, Raw<kType>* y,
                            int64_t ahead) {
  const int64_t rotary = round_up(2 * rotation.half, block());
  int64_t c = 0;
  for (; c < rotary; c += block()) {
    prefetch_block(y + c, ahead);
    const auto rotated = [&](int64_t i, VF low, VF high) HWY_ATTR {
      return hn::MulAdd(hn::Load(df, rotation.cos + i), low,
                        hn::Mul(hn::Load(df, rotation.sin + i), high));
    };
    if constexpr (kType == DType::f32) {
      const auto vector = [&](int64_t i) HWY_ATTR {
        VU low;
        VU high;
        rotation.operands(x, i, low, high);
        const VF result = rotated(i, hn::BitCast(df, low), hn::BitCast(df, high));
        return hn::BitCast(df, rotation.merged(x, i, hn::BitCast(du, result)));
      };
      store_pair<kType>(vector(c), vector(c + lanes()), y + c);
    } else {
      VU16 low;
      VU16 high;
      VF low_a;
      VF low_b;
      VF high_a;
      VF high_b;
      rotation.operands(x, c, low, high);
      unpack<kType>(low, low_a, low_b);
      unpack<kType>(high, high_a, high_b);
      const VU16 result =
          pack<kType>(rotated(c, low_a, high_a), rotated(c + lanes(), low_b, high_b));
      hn::StoreU(rotation.merged(x, c, result), du16, y + c);
    }
  }
  const hn::Repartition<Raw<kType>, DF> d;
  for (; c < rotation.width; c += static_cast<int64_t>(hn::Lanes(d))) {
    prefetch(y + c, ahead);
    hn::StoreU(hn::Load(d, x + c), d, y + c);
  }
}

template <DType kType>
HWY_NOINLINE void normalise(const Rotation<kType> rotation, const Group<kType>& group, float width,
                            float eps) {
  const int64_t count = group.count;
  HWY_ALIGN float scales[kMaxGroup];
  find_scales(group, rotation.width, width, eps, scales);
  for (int64_t head = 0; head < count; ++head) {
    const Raw<kType>* x = group.heads[head];
    const VF scale = splat(scales[head]);
    for (int64_t c = 0; c < rotation.width; c += block()) {
      VF a;
      VF b;
      load_pair<kType>(x + c, a, b);
      store_pair<kType>(hn::Mul(a, scale), hn::Mul(b, scale),
                        rotation.stage + head * rotation.width + c);
    }
  }
  for (int64_t head = 0; head < count; ++head) {
    rotate_head(rotation, rotation.stage + head * rotation.width, group.heads[head],
                group.ahead[head]);
  }
}

/// Takes the heads of one or two tensors of a dtype in turn, as a fused projection holds them.
template <DType kType>
class Normaliser {
 public:
  Normaliser(const RmsRopeArgs& args, std::span<const Tensor* const> tensors, std::byte* scratch)
      : args_(args), tensors_(tensors), rotation_(RotaryLayout(args.q, args.cos), scratch) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      ahead_[i] = prefetch_distance(*tensors[i]);
      heads_ = std::max(heads_, tensors[i]->shape[2]);
      dense_ = dense_ && tensors[i]->step() == 1 && tensors[i]->width() == rotation_.width;
    }
  }

  void normalise_token(int64_t b, int64_t t) {
    rotation_.load(args_.cos, args_.sin, b, t);
    for (int64_t c = 0; kType == DType::bf16 && c < rotation_.rotary; c += block()) {
      for (float* table : {rotation_.cos + c, rotation_.sin + c}) {
        VF even;
        VF odd;
        load_pair<DType::f32, kType>(table, even, odd);
        store_pair<DType::f32, true>(even, odd, table);
      }
    }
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
      // The zeros that fill the last block add nothing to the sum of squares.
      std::memset(group_.heads[i] + rotation_.width - kMaxBlock, 0, kMaxBlock * size_of(kType));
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
  with_dtype(tensors[0]->dtype, [&](auto type) HWY_ATTR {
    Normaliser<decltype(type)::value> normaliser(args, tensors, scratch);
    for (int64_t token = begin; token < end; ++token) {
      normaliser.normalise_token(token / args.q.shape[1], token % args.q.shape[1]);
    }
  });
}

}  // namespace

void run(const RmsRopeArgs& args, const Launch& launch) {
  const Tensor& q = args.q;
  const Tensor* const tensors[] = {&q, &args.k};
  const size_t count = args.k.present() ? 2 : 1;
  const size_t together = args.k.dtype == q.dtype ? count : 1;
  const int64_t cost = 4 * (q.shape[2] + (count == 2 ? args.k.shape[2] : 0)) * q.width();
  for_each_range(launch, q.shape[0] * q.shape[1], cost,
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   for (size_t i = 0; i < count; i += together) {
                     normalise_tokens(args, {tensors + i, together}, begin, end,
                                      launch.worker_scratch(worker));
                   }
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();

namespace lastbit::detail::simd {

#if LASTBIT_FIRST_TARGET
Scratch scratch(const RmsRopeArgs& args) { return RotaryLayout(args.q, args.cos).scratch(); }
#endif

LASTBIT_SIMD_DISPATCH(RmsRopeArgs);

}  // namespace lastbit::detail::simd
