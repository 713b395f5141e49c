#include "simd/math/logistic/runs.hpp"

#include <algorithm>

#include "simd/math/logistic/formulas.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType, bool kSilu>
void run_16_bits(Math math, const void* input, void* output, int64_t count, bool stream) {
  const auto* x = static_cast<const uint16_t*>(input);
  const auto use = [&](int64_t i, VU16 result) HWY_ATTR {
    prefetch(x + i);
    write(result, du16, static_cast<uint16_t*>(output) + i, stream);
  };
  if constexpr (kSilu || kType == DType::bf16) {
    Logistic16<kType, kSilu>(math).for_each_pair(x, 0, count, use);
  } else {
    const Tolerance tolerance(math);
    for (int64_t i = 0; i < count;) {
      VU16 result;
      for (; i < count && try_sigmoid<kType>(tolerance, x + i, result); i += pair_lanes())
        use(i, result);
      if (HWY_LIKELY(i == count)) return;
      // A doubt comes alone, but a large value seldom does.
      const bool large = !hn::AllTrue(
          du16, hn::Eq(beyond_limit<kType>(tolerance, hn::LoadU(du16, x + i)), hn::Zero(du16)));
      const int64_t size = large ? std::min(kMathTile, count - i) : pair_lanes();
      exact_logistic<kType, false>(math, x + i, static_cast<uint16_t*>(output) + i, size);
      i += size;
    }
  }
}

template <bool kSilu>
void run_f32(Math math, const void* input, void* output, int64_t count, bool stream) {
  const auto* x = static_cast<const float*>(input);
  auto* y = static_cast<float*>(output);
  if (math == Math::portable) {
    const auto at = [&](int64_t i) HWY_ATTR {
      const VF v = hn::LoadU(df, x + i);
      return kSilu ? silu_portable(v) : keep_nan(v, sigmoid_portable_of_number(v));
    };
    for (int64_t i = 0; i < count; i += pair_lanes()) {
      prefetch_pair(x + i);
      store_pair<DType::f32>(at(i), at(i + lanes()), y + i, stream);
    }
    return;
  }
  HWY_ALIGN float results[kMathPiece];
  for (int64_t first = 0; first < count; first += kMathPiece) {
    const int64_t size = std::min(kMathPiece, count - first);
    (kSilu ? silu : sigmoid)(math, x + first, results, size);
    for (int64_t i = 0; i < size; i += pair_lanes()) {
      prefetch_pair(x + first + i);
      store_pair<DType::f32>(hn::Load(df, results + i), hn::Load(df, results + i + lanes()),
                             y + first + i, stream);
    }
  }
}

template <bool kSilu>
LogisticRun choose(DType dtype) {
  if (dtype == DType::f32) return run_f32<kSilu>;
  return with_16_bit_dtype(dtype, []<DType kType>() HWY_ATTR { return run_16_bits<kType, kSilu>; });
}

}  // namespace

LogisticRun sigmoid_run(DType dtype) { return choose<false>(dtype); }
LogisticRun silu_run(DType dtype) { return choose<true>(dtype); }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
