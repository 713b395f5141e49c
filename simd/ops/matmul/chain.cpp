// The chain of fmas. A tile of sums stays in registers through kDepthGrain terms.

#include <algorithm>
#include <utility>

#include "simd/ops/matmul/slice.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Two vectors for each row, two of `b` and one of `a` fill the registers.
constexpr int64_t kTileRows = HWY_TARGET == HWY_AVX2 ? 6 : 12;

void prepare(const TensorCore& /*core*/, const Grid& a, int64_t rows, int64_t depth,
             std::byte* prepared) {
  auto* to = reinterpret_cast<float*>(prepared);
  for (int64_t first = 0; first < depth; first += kDepthGrain, to += rows * kDepthGrain) {
    load_rows(a.at(0, first), to, kDepthGrain, rows, std::min(kDepthGrain, depth - first));
  }
}

/// The sums are parameters because sizeless vectors cannot form an array.
template <size_t... kIndex, class... Vectors>
HWY_INLINE void continue_sums(const float* a, const float* b, int64_t depth, float* sums,
                              Vectors... sum) {
  for (int64_t k = 0; k < depth; ++k, ++a, b += pair_lanes()) {
    const VF left = hn::Load(df, b);
    const VF right = hn::Load(df, b + lanes());
    ((sum = hn::MulAdd(splat(a[kIndex / 2 * kDepthGrain]), kIndex % 2 == 0 ? left : right, sum)),
     ...);
  }
  (hn::Store(sum, df, sums + kIndex * lanes()), ...);
}

template <size_t... kIndex>
HWY_NOINLINE void multiply_tile(const float* a, const float* b, int64_t depth, float* sums,
                                std::index_sequence<kIndex...> /*vectors*/) {
  continue_sums<kIndex...>(a, b, depth, sums, hn::Load(df, sums + kIndex * lanes())...);
}

/// Tiles of `kRows`, and then ever smaller ones.
template <int64_t kRows>
HWY_INLINE void multiply_rows(const float* a, int64_t rows, const float* b, int64_t depth,
                              float* sums) {
  for (; rows >= kRows; rows -= kRows, a += kRows * kDepthGrain, sums += kRows * pair_lanes()) {
    multiply_tile(a, b, depth, sums, std::make_index_sequence<2 * kRows>());
  }
  if constexpr (kRows > 1) multiply_rows<(kRows > 4 ? 4 : kRows - 1)>(a, rows, b, depth, sums);
}

template <DType kType>
NextPart multiply(const Panel& panel, NextPart next) {
  HWY_ALIGN float widened[kDepthGrain * kMaxPairLanes];
  const auto* prepared = reinterpret_cast<const float*>(panel.prepared);
  // Few rows wait for their own fmas, and the next slice can be widened meanwhile.
  const int64_t span = panel.rows < 4 ? kSlice : kDepthGrain;
  for (int64_t first = 0; first < panel.depth; first += span) {
    const int64_t depth = std::min(span, panel.depth - first);
    for (int64_t k = 0; k < depth; k += kSlice) {
      next.fetch();
      load_slice<kType>(panel, first + k, FloatSink{widened + k * pair_lanes()});
    }
    const float* a = prepared + (first & -kDepthGrain) * panel.rows + first % kDepthGrain;
    multiply_rows<kTileRows>(a, panel.rows, widened, depth, panel.sums);
  }
  return next;
}

}  // namespace

Method chain_method(DType dtype) {
  return with_dtype(dtype, []<DType kType>() HWY_ATTR {
    return Method{kDepthGrain * sizeof(float), prepare, multiply<kType>};
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
