// The one inner loop of attention. Lanes run across the keys for the scores, and across the
// channels for the values, so nothing is summed across lanes.

#include "simd/memory/registers.hpp"
#include "simd/ops/attention/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::Product;

constexpr int most_vectors(int rows) { return kVectorRegisters > 16 || rows <= 3 ? 4 : 2; }

template <Cache kInto, int kLines>
HWY_INLINE void prefetch_lines(uintptr_t address) {
  unrolled<kLines>([&](int line) LASTBIT_INLINED {
    prefetch<kInto>(address + static_cast<uintptr_t>(line * kCacheLine));
  });
}

/// One step of the chains. It keeps the fewer of the two kinds of factors in registers.
template <int kRows, int kVectors, DType kType, class Sums>
HWY_INLINE void add_products(const float* left, int64_t pitch, const Raw<kType>* right,
                             const Sums& sums) {
  constexpr bool kKeepsLeft = kRows < kVectors;
  const auto factor = [&](bool is_left, int i) LASTBIT_INLINED {
    return is_left ? splat(left[i * pitch]) : load<kType>(right + i * lanes());
  };
  constexpr int kKept = kKeepsLeft ? kRows : kVectors;
  with_registers<kKept>(df, [&](auto& kept) LASTBIT_INLINED {
    unrolled<kKept>([&](int i) LASTBIT_INLINED { kept[i] = factor(kKeepsLeft, i); });
    unrolled<kRows + kVectors - kKept>([&](int j) LASTBIT_INLINED {
      const VF other = factor(!kKeepsLeft, j);
      unrolled<kKept>([&](int i) LASTBIT_INLINED {
        sums(kKeepsLeft ? i : j, kKeepsLeft ? j : i, kept[i], other);
      });
    });
  });
}

template <int kRows, int kVectors, DType kType, bool kPrefetches>
HWY_NOINLINE void multiply_part(const Product& product, int64_t column) {
  constexpr int64_t kSize = sizeof(Raw<kType>);
  constexpr auto kLines =
      static_cast<int>(ceil_div(kVectors * kSize * hn::MaxLanes(df), kCacheLine));
  const float* left = product.left;
  const int64_t left_pitch = product.left_pitch;
  const Raw<kType>* const right = product.right.element<Raw<kType>>(0, column);
  const int64_t right_pitch = product.right.row_step;
  uintptr_t ahead = product.ahead.address + static_cast<uintptr_t>(column * kSize);
  const uintptr_t ahead_pitch = product.ahead.pitch;
  const bool fits = product.ahead.fits_first_level;
  float* const first_sum = product.sums + column;
  const int64_t sums_pitch = product.sums_pitch;
  const auto place = [&](int i) LASTBIT_INLINED {
    return first_sum + i / kVectors * sums_pitch + i % kVectors * lanes();
  };
  with_registers<kRows * kVectors>(df, [&](auto& sums) LASTBIT_INLINED {
    if (!product.from_zero) {
      unrolled<kRows * kVectors>([&](int i) LASTBIT_INLINED { sums[i] = hn::LoadU(df, place(i)); });
    }
    const auto add = [&](int row, int vector, VF a, VF b) LASTBIT_INLINED {
      sums[row * kVectors + vector] = hn::MulAdd(a, b, sums[row * kVectors + vector]);
    };
    for (int64_t k = 0, depth = product.depth; k < depth; ++k) {
      if constexpr (kPrefetches) {
        fits ? prefetch_lines<Cache::first, kLines>(ahead)
             : prefetch_lines<Cache::second, kLines>(ahead);
        ahead += ahead_pitch;
      }
      add_products<kRows, kVectors, kType>(left + k, left_pitch, right + k * right_pitch, add);
    }
    unrolled<kRows * kVectors>([&](int i) LASTBIT_INLINED { hn::StoreU(sums[i], df, place(i)); });
  });
}

template <int kRows, DType kType, bool kPrefetches>
void multiply_rows(const Product& product) {
  constexpr int kMost = most_vectors(kRows);
  for (int64_t column = 0; column < product.columns;) {
    const int64_t left = (product.columns - column) / lanes();
    // A lone vector has too few chains to keep the processor busy.
    const int64_t count =
        left == kMost + 1 ? kMost / 2 + kMost / 4 : std::min<int64_t>(left, kMost);
    unrolled<kMost>([&](auto i) LASTBIT_INLINED {
      if (count == i + 1) multiply_part<kRows, i + 1, kType, kPrefetches>(product, column);
    });
    column += count * lanes();
  }
}

}  // namespace

void multiply(const Product& product) {
  unrolled<attend::kProductGroup>([&](auto i) LASTBIT_INLINED {
    constexpr int kRows = i + 1;
    if (product.rows != kRows) return;
    if (product.right.dtype == DType::f32 && product.ahead.address == 0) {
      return multiply_rows<kRows, DType::f32, false>(product);
    }
    with_dtype(product.right.dtype,
               [&]<DType kType>() HWY_ATTR { multiply_rows<kRows, kType, true>(product); });
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
