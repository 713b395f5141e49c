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
      const VF low = hn::LoadU(df, from + i);
      const VF high = hn::LoadU(df, from + i + lanes());
      if constexpr (kType == DType::bf16) {
        store_pair<kType>(hn::ConcatEven(df, high, low), hn::ConcatOdd(df, high, low), target + i);
      } else {
        store_pair<kType>(low, high, target + i);
      }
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

void Lookahead::step() {
  for (int64_t left = pace_; left > 0 && next_row_ < rows_; --left) {
    const Stream& stream = streams_[next_stream_];
    if (next_row_ < stream.rows) {
      const int64_t start = next_row_ * stream.stride;
      for (int64_t i = 0; i < stream.bytes; i += kCacheLine) prefetch_at(stream.first, start + i);
      prefetch_at(stream.first, start + stream.bytes - 1);
    }
    if (++next_stream_ < count_) continue;
    next_stream_ = 0;
    ++next_row_;
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
