#pragma once

// The scales of one panel's sums: the vector form of their part in core/src/ops/matmul/result.hpp.

#include <cstdint>

#include "ops/matmul/common.hpp"
#include "simd/memory/grid.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

struct Scales {
  const MatmulArgs& args;
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
  int64_t block;

  void add_part(const float* part, float* sums) const {
    if (!product::scales_blocks(args.scaling)) {
      for (int64_t i = 0; i < rows * pair_lanes(); i += lanes()) {
        hn::Store(hn::Add(hn::Load(df, sums + i), hn::Load(df, part + i)), df, sums + i);
      }
      return;
    }
    const bool together = args.scaling == Scaling::block;
    change(sums, [&](VF sum, int64_t i, VF a, VF b) HWY_ATTR {
      const VF added = hn::Load(df, part + i);
      return together ? hn::MulAdd(added, hn::Mul(a, b), sum)
                      : hn::MulAdd(hn::Mul(added, a), b, sum);
    });
  }

  void scale_totals(float* sums) const {
    if (product::scales_blocks(args.scaling)) return;
    const bool together = args.scaling == Scaling::tensor;
    change(sums, [&](VF sum, int64_t /*i*/, VF a, VF b) HWY_ATTR {
      return together ? hn::Mul(sum, hn::Mul(a, b)) : hn::Mul(hn::Mul(sum, b), a);
    });
  }

  /// Replaces each vector of sums by function(sum, its index, the scale of a, those of b).
  template <class Function>
  HWY_INLINE void change(float* sums, const Function& function) const {
    static_assert(product::kScaleBlock % kMaxPairLanes == 0, "a panel lies within one block");
    const Scaling scaling = args.scaling;
    const int64_t first =
        offset_of(args.b_scale, block, product::scale_column(scaling, first_column));
    const bool by_column = scaling == Scaling::row || scaling == Scaling::strip;
    HWY_ALIGN float b[kMaxPairLanes];
    load_floats(run_at(args.b_scale, first, by_column ? args.b_scale.step() : 0), b, columns);
    for (int64_t row = 0, i = 0; row < rows; ++row) {
      const VF a = splat(get(args.a_scale, product::scale_row(scaling, first_row + row), block));
      for (int64_t side = 0; side < pair_lanes(); side += lanes(), i += lanes()) {
        hn::Store(function(hn::Load(df, sums + i), i, a, hn::Load(df, b + side)), df, sums + i);
      }
    }
  }
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
