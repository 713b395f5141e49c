// The inner loop of the float formats: a chain of fmas.

#include <algorithm>

#include "simd/ops/quantized_matmul/strips.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using stored::kFloatRun;
using stored::kPanelRows;
using stored::Pass;

template <DType kType>
struct Packed {
  static HWY_INLINE VF weights(const Pass& pass, int64_t column, int64_t term) {
    const auto first = static_cast<uint64_t>(column);
    const uint8_t* const from =
        pass.panels[first / kPanelRows] + (term * kPanelRows + first % kPanelRows) * size_of(kType);
    if constexpr (kType == DType::f32) {
      return hn::BitCast(df, hn::LoadU(du8, from));
    } else {
      const hn::Repartition<uint8_t, decltype(dhalf)> d;
      return widen<kType>(hn::BitCast(dhalf, hn::LoadU(d, from)));
    }
  }
};

struct Expanded {
  static HWY_INLINE float* at(const Pass& pass, int64_t column, int64_t term) {
    return reinterpret_cast<float*>(pass.expanded) + term * stored::kTileColumns + column;
  }
  static HWY_INLINE VF weights(const Pass& pass, int64_t column, int64_t term) {
    return hn::LoadU(df, at(pass, column, term));
  }
};

template <DType kType>
HWY_NOINLINE void expand(const Pass& given) {
  const Pass pass = given;
  Requests<1> requests(pass.ahead);
  for (int64_t first = 0; first < pass.terms; first += kFloatRun) {
    const int64_t last = std::min<int64_t>(first + kFloatRun, pass.terms);
    for (int64_t column = 0; column < stored::kTileColumns; column += lanes()) {
      requests.next();
      for (int64_t k = first; k < last; ++k)
        hn::StoreU(Packed<kType>::weights(pass, column, k), df, Expanded::at(pass, column, k));
    }
  }
}

template <int kRows, int kVectors, class Source>
HWY_NOINLINE void multiply(const Pass& given) {
  const Pass pass = given;
  Requests<kVectors> requests(pass.ahead);
  for_each_strip<kRows, kVectors>(pass, [&](auto& sums, int64_t column) LASTBIT_INLINED {
    for_each_term<kRows, 1>(
        pass, requests, [&](const float* run, int64_t first, int64_t k) LASTBIT_INLINED {
          unrolled<kRows * kVectors>([&](int i) LASTBIT_INLINED {
            const VF weights = Source::weights(pass, column + i % kVectors * lanes(), first + k);
            sums[i] = hn::MulAdd(splat(run[i / kVectors * kFloatRun + k]), weights, sums[i]);
          });
        });
  });
}

}  // namespace

stored::Kernels float_kernels(WeightFormat format) {
  // A chain waits for each fma, so one row takes as many columns together as it can.
  constexpr int kVectors = hn::MaxLanes(DF()) <= 8 ? 4 : 2;
  return with_dtype(weights::dtype_of(format), [&]<DType kType>() HWY_ATTR {
    return stored::Kernels{
        multiply<1, kVectors, Packed<kType>>,
        expand<kType>,
        {multiply<2, 2, Expanded>, multiply<4, 2, Expanded>, multiply<6, 2, Expanded>}};
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
