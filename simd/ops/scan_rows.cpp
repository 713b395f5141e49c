#include "simd/ops/scan_rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType>
void load_dense_rows(Rows from, float* to, int64_t pitch) {
  for (int64_t row = 0; row < from.count; ++row, to += pitch) {
    const auto* source = static_cast<const Raw<kType>*>(from.first.data) + row * from.stride;
    int64_t i = 0;
    for (; i + block() <= from.width; i += block()) {
      hn::Store(load<kType>(source + i), df, to + i);
      hn::Store(load<kType>(source + i + lanes()), df, to + i + lanes());
    }
    if (i == from.width) continue;
    fill_zeros(to + i, block());
    for (; i < from.width; i += lanes()) {
      hn::Store(load_n<kType>(source + i, from.width - i), df, to + i);
    }
  }
}

template <DType kType>
void store_dense_rows(const float* from, int64_t pitch, Rows to) {
  for (int64_t row = 0; row < to.count; ++row, from += pitch) {
    auto* target = static_cast<Raw<kType>*>(to.first.data) + row * to.stride;
    int64_t i = 0;
    for (; i + block() <= to.width; i += block()) {
      VF a;
      VF b;
      pair_of<kType>(hn::LoadU(df, from + i), hn::LoadU(df, from + i + lanes()), a, b);
      store_pair<kType>(a, b, target + i);
    }
    for (; i < to.width; i += lanes()) {
      store_n<kType>(hn::LoadU(df, from + i), target + i, to.width - i);
    }
  }
}

}  // namespace

void load_rows(const Rows& from, float* to, int64_t pitch) {
  if (from.first.step == 1) {
    with_dtype(from.first.dtype, [&](auto type) HWY_ATTR {
      load_dense_rows<decltype(type)::value>(from, to, pitch);
    });
    return;
  }
  for (int64_t row = 0; row < from.count; ++row, to += pitch) {
    if (from.width % block() != 0) fill_zeros(to + from.width / block() * block(), block());
    copy(from[row], {to, DType::f32}, from.width);
  }
}

void store_rows(const float* from, int64_t pitch, const Rows& to) {
  if (to.first.step == 1) {
    with_dtype(to.first.dtype, [&](auto type) HWY_ATTR {
      store_dense_rows<decltype(type)::value>(from, pitch, to);
    });
    return;
  }
  for (int64_t row = 0; row < to.count; ++row) store_floats(from + row * pitch, to[row], to.width);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
