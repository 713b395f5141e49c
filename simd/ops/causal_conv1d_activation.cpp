#include "simd/ops/causal_conv1d_activation.hpp"

#include <algorithm>

#include "simd/estimate.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kTile = 128;

template <DType kType>
HWY_INLINE void prefetch_upcoming(const OutputRun& run, int64_t i) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside the tensor.
  const auto* first =
      reinterpret_cast<const void*>(run.upcoming + static_cast<uintptr_t>(i) * sizeof(Raw<kType>));
  __builtin_prefetch(first, 0, 2);
  if (block() * int64_t{sizeof(Raw<kType>)} > kCacheLine) prefetch<kCacheLine>(first);
}

/// Stores the elements [begin, end), whose activated values are activated(i).
template <DType kType, class Activated>
HWY_INLINE void store_outputs(const OutputRun run, bool flush, int64_t begin, int64_t end,
                              const Activated& activated) {
  const auto* residual = static_cast<const Raw<kType>*>(run.residual);
  for (int64_t i = begin; i < end; i += block()) {
    prefetch_upcoming<kType>(run, i);
    VF a = activated(i);
    VF b = activated(i + lanes());
    if (residual != nullptr) {
      VF residual_a, residual_b;
      load_pair<kType>(residual + i, residual_a, residual_b);
      a = flush ? flush_subnormal(hn::Add(a, flush_subnormal(residual_a))) : hn::Add(a, residual_a);
      b = flush ? flush_subnormal(hn::Add(b, flush_subnormal(residual_b))) : hn::Add(b, residual_b);
    }
    store_pair<kType>(a, b, static_cast<Raw<kType>*>(run.y) + i, run.stream);
  }
}

template <DType kType>
HWY_NOINLINE void exact_silu(const Epilogue& epilogue, const OutputRun& run, int64_t begin,
                             int64_t end) {
  const bool flush = epilogue.order == Order::bias_first;
  const float* z = run.z;
  HWY_ALIGN float sigmoids[kTile];
  for (int64_t first = begin; first < end; first += kTile) {
    const int64_t size = std::min(kTile, end - first);
    if (flush) {
      sigmoid_ftz(z + first, sigmoids, size);
    } else {
      sigmoid(epilogue.math, z + first, sigmoids, size);
    }
    store_outputs<kType>(run, flush, first, first + size, [&](int64_t i) HWY_ATTR {
      const VF y = hn::Mul(hn::LoadU(df, z + i), hn::Load(df, sigmoids + (i - first)));
      return flush ? flush_subnormal(y) : y;
    });
  }
}

/// As try_pack, for estimates that a residual is added to first. Sums and roundings never fall as
/// their operand rises, so it is enough that both ends of the estimate's interval agree.
template <DType kType>
HWY_INLINE bool try_pack_sum(const Tolerance& tolerance, VF a, VF b, const uint16_t* residual,
                             VU16 doubts, VU16& packed) {
  VF residual_a, residual_b;
  load_pair<kType>(residual, residual_a, residual_b);
  const auto rounded = [&](float sign) HWY_ATTR {
    const auto moved = [&](VF v) HWY_ATTR {
      // The second term covers subnormal estimates, which the first leaves where they are.
      const VF reach =
          hn::MulAdd(hn::Abs(v), splat(0x1p-23F * static_cast<float>(tolerance.margin)),
                     splat(kSmallestNormal));
      return hn::MulAdd(reach, splat(sign), v);
    };
    return pack<kType>(hn::Add(moved(a), residual_a), hn::Add(moved(b), residual_b));
  };
  packed = rounded(1.0F);
  return hn::AllTrue(du16, hn::Eq(hn::Or(doubts, hn::Xor(packed, rounded(-1.0F))), hn::Zero(du16)));
}

template <DType kType, bool kResidual>
void estimated_silu(const Epilogue& epilogue, const OutputRun& given) {
  const OutputRun run = given;
  const Tolerance tolerance(epilogue.math);
  for (int64_t i = 0; i < run.count; i += block()) {
    prefetch_upcoming<kType>(run, i);
    VF a, b;
    load_pair<DType::f32>(run.z + i, a, b);
    const VU16 doubts = beyond_limit(tolerance, a, b);
    a = hn::Div(a, estimate_denominator(a));
    b = hn::Div(b, estimate_denominator(b));
    VU16 packed;
    const bool certain =
        kResidual
            ? try_pack_sum<kType>(tolerance, a, b, static_cast<const uint16_t*>(run.residual) + i,
                                  doubts, packed)
            : try_pack<kType>(tolerance, a, b, doubts, packed);
    if (HWY_LIKELY(certain)) {
      write(packed, du16, static_cast<uint16_t*>(run.y) + i, run.stream);
    } else {
      exact_silu<kType>(epilogue, given, i, i + block());
    }
  }
}

template <DType kType>
void finish_as(const Epilogue& epilogue, const OutputRun& run) {
  const bool flush = epilogue.order == Order::bias_first;
  const float* z = run.z;
  if (epilogue.activation != Activation::silu) {
    const bool relu = epilogue.activation == Activation::relu;
    store_outputs<kType>(run, flush, 0, run.count, [&](int64_t i) HWY_ATTR {
      const VF sum = hn::LoadU(df, z + i);
      return relu ? hn::IfThenZeroElse(hn::Le(sum, hn::Zero(df)), sum) : sum;
    });
  } else if constexpr (kType == DType::f32) {
    if (epilogue.math != Math::portable) return exact_silu<kType>(epilogue, run, 0, run.count);
    store_outputs<kType>(run, false, 0, run.count, [&](int64_t i) HWY_ATTR {
      const VF sum = hn::LoadU(df, z + i);
      return hn::Mul(sum, sigmoid_portable_of_number(sum));
    });
  } else if (epilogue.tiny || (flush && run.residual != nullptr)) {
    exact_silu<kType>(epilogue, run, 0, run.count);
  } else {
    (run.residual != nullptr ? estimated_silu<kType, true> : estimated_silu<kType, false>)(epilogue,
                                                                                           run);
  }
}

}  // namespace

void finish(const Epilogue& epilogue, const OutputRun& run) {
  with_dtype(epilogue.dtype,
             [&](auto type) HWY_ATTR { finish_as<decltype(type)::value>(epilogue, run); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
