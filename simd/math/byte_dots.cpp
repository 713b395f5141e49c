#include <cstring>

#include "simd/extensions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Lanes run across the columns, so nothing is summed across lanes.
template <Extension kExtension>
HWY_NOINLINE void sum_columns(const ByteDots& a) {
  const auto add = [&](VI sums, auto weights, int64_t term) HWY_ATTR {
    int32_t four = 0;
    std::memcpy(&four, a.factors + term, sizeof four);
    return add_byte_products<kExtension>(sums, weights, hn::BitCast(DFactors(), hn::Set(di, four)));
  };
  VI bias = hn::Zero(di);  // What weights of zero add up to.
  for (int64_t term = 0; kWeightBias<kExtension> != 0 && term < a.terms; term += 4) {
    bias = add(bias, hn::Zero(DWeights()), term);
  }
  for (int64_t column = 0; column < a.columns; column += pair_lanes()) {
    VI left = hn::Neg(bias);
    VI right = left;
    for (int64_t term = 0; term < a.terms; term += 4) {
      const uint8_t* weights = a.weights + term * a.columns + 4 * column;
      left = add(left, hn::LoadU(DWeights(), weights), term);
      right = add(right, hn::LoadU(DWeights(), weights + 4 * lanes()), term);
    }
    hn::StoreU(left, di, a.sums + column);
    hn::StoreU(right, di, a.sums + column + lanes());
  }
}

}  // namespace

Extension run(const ByteDots& args, const Launch& launch) {
  return with_extension<Extension::avx512_vnni, Extension::avx_vnni, Extension::i8mm,
                        Extension::dotprod>(launch, [&]<Extension kExtension>() HWY_ATTR {
    sum_columns<kExtension>(args);
    return kExtension;
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
