#include "simd/ops/causal_conv1d/sums.hpp"

#include "simd/math/functions.hpp"
#include "simd/ops/causal_conv1d/short_filter.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// One vector of channels down `rows` tokens, with the weights and the history in registers.
template <DType kType, int kTaps, int kHalf>
HWY_INLINE void sum_column(const Filter& filter, const Raw<kType>* u, int64_t row_step, float* z,
                           int64_t pitch, int64_t rows) {
  const auto parameter = [](const float* row)
                             HWY_ATTR { return load_half<DType::f32, kHalf>(row); };
  const auto weight = [&](int age)
                          HWY_ATTR { return parameter(weight_of_age<kTaps>(filter, age)); };
  const auto input = [&](int64_t row)
                         HWY_ATTR { return load_half<kType, kHalf>(u + row * row_step); };
  const VF w0 = weight(0), w1 = weight(1), w2 = weight(2), w3 = weight(3);
  const VF start = parameter(filter.start), end = parameter(filter.end);
  VF u3 = input(0), u2 = input(kTaps > 3 ? 1 : 0), u1 = input(kTaps - 2);
#pragma GCC unroll 4
  for (int64_t row = 0; row < rows; ++row) {
    const VF u0 = input(row + kTaps - 1);
    hn::StoreU(chain<kTaps>(start, u3, w3, u2, w2, u1, w1, u0, w0, end), df,
               z + row * pitch + kHalf * lanes());
    u3 = u2;
    u2 = u1;
    u1 = u0;
  }
}

/// Where `kPitch` is not 0 it is the number of columns and the step of the rows. That spares the
/// pointers that narrow tiles would spend most of their time on.
template <DType kType, int kTaps, int64_t kRows, int64_t kPitch = 0>
HWY_NOINLINE void sum_groups(const Filter& given, const Raw<kType>* u, int64_t row_step,
                             float* HWY_RESTRICT z, int64_t rows, int64_t columns,
                             Lookahead& lookahead) {
  const Filter filter = given;
  Lookahead ahead = lookahead;
  if (kPitch != 0) row_step = columns = kPitch;
  for (int64_t row = 0; row < rows; row += kRows, u += kRows * row_step, z += kRows * columns) {
    for (int64_t i = 0; i < columns; i += pair_lanes()) {
      if (kRows > 1) ahead.step();
      sum_column<kType, kTaps, 0>(filter + i, u + i, row_step, z + i, columns, kRows);
      sum_column<kType, kTaps, 1>(filter + i, u + i, row_step, z + i, columns, kRows);
    }
  }
  lookahead = ahead;
}

template <DType kType, int kTaps>
HWY_NOINLINE void sum_short_line(const Filter& filter, const Raw<kType>* u, float* HWY_RESTRICT z,
                                 int64_t tokens) {
  const auto weight = [&](int age) HWY_ATTR { return splat(*weight_of_age<kTaps>(filter, age)); };
  const VF w0 = weight(0), w1 = weight(1), w2 = weight(2), w3 = weight(3);
  const VF start = splat(*filter.start), end = splat(*filter.end);
  for (int64_t i = 0; i < tokens; i += pair_lanes()) {
    const Raw<kType>* newest = u + i + kTaps - 1;
    VF a0, a1, a2, a3, b0, b1, b2, b3;
    load_pair<kType>(newest, a0, b0);
    load_pair<kType>(newest - 1, a1, b1);
    load_pair<kType>(newest - (kTaps > 2 ? 2 : 0), a2, b2);
    load_pair<kType>(newest - (kTaps - 1), a3, b3);
    if constexpr (kType == DType::bf16) {
      // The token before an odd one is the even one of its lane.
      b1 = a0;
      b2 = a1;
      b3 = a2;
    }
    store_pair<DType::f32, true>(chain<kTaps>(start, a3, w3, a2, w2, a1, w1, a0, w0, end),
                                 chain<kTaps>(start, b3, w3, b2, w2, b1, w1, b0, w0, end), z + i);
  }
}

HWY_INLINE VF add_tap(VF u, VF weight, VF z, bool flush) {
  if (!flush) return hn::MulAdd(u, weight, z);
  return fma_ftz(flush_subnormal(u), flush_subnormal(weight), flush_subnormal(z));
}

template <DType kType>
void sum_any_line(const Filter filter, const Raw<kType>* u, bool flush, float* z, int64_t tokens) {
  for (int64_t i = 0; i < tokens; i += pair_lanes()) {
    VF sum_a = splat(*filter.start);
    VF sum_b = sum_a;
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      const VF weight = splat(filter.weights[tap * filter.tap_step]);
      VF a, b;
      load_pair<kType>(u + i + tap, a, b);
      sum_a = add_tap(a, weight, sum_a, flush);
      sum_b = add_tap(b, weight, sum_b, flush);
    }
    const VF end = splat(*filter.end);
    store_pair<DType::f32, true>(hn::Add(sum_a, end), hn::Add(sum_b, end), z + i);
  }
}

/// Products of numbers from here up are multiples of 2^-124.
constexpr float kLeastSafe = 0x1p-39F;

/// For the upper bits of a float32.
template <class T>
bool has_tiny(const T* values, int64_t row_step, int64_t rows, int64_t columns) {
  using Bits = hwy::MakeUnsigned<T>;
  const hn::Repartition<T, DF> d;
  const hn::Repartition<Bits, DF> dbits;
  // Doubling drops the sign, and subtracting 1 makes a zero the largest of all.
  const auto key = [&](auto bits)
                       HWY_ATTR { return hn::Sub(hn::Add(bits, bits), hn::Set(dbits, 1)); };
  const auto safe =
      key(hn::Set(dbits, static_cast<Bits>(to_bits(kLeastSafe) >> (32 - 8 * sizeof(Bits)))));
  auto least = safe;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += static_cast<int64_t>(hn::Lanes(d))) {
      least = hn::Min(least, key(hn::BitCast(dbits, hn::LoadU(d, values + row * row_step + i))));
    }
  }
  return !hn::AllTrue(dbits, hn::Eq(least, safe));
}

}  // namespace

void sum_rows(const Filter& filter, const Grid& u, float* z, int64_t rows, int64_t columns,
              Lookahead& lookahead) {
  with_dtype_and_taps(u.dtype, filter.taps, [&]<DType kType, int kTaps>() HWY_ATTR {
    const auto* first = static_cast<const Raw<kType>*>(u.data);
    const int64_t whole = rows / kRowGroup * kRowGroup;
    auto* kernel = sum_groups<kType, kTaps, kRowGroup>;
    if constexpr (kType == DType::f32) {
      if (u.row_step == columns && columns == kMaxPairLanes)
        kernel = sum_groups<kType, kTaps, kRowGroup, kMaxPairLanes>;
      if (u.row_step == columns && columns == 4 * kMaxPairLanes)
        kernel = sum_groups<kType, kTaps, kRowGroup, 4 * kMaxPairLanes>;
      if (whole < rows) {
        sum_groups<kType, kTaps, 1>(filter, first + whole * u.row_step, u.row_step,
                                    z + whole * columns, rows - whole, columns, lookahead);
      }
    }
    kernel(filter, first, u.row_step, z, whole, columns, lookahead);
  });
}

void sum_taps(const Filter& filter, const float* const* inputs, bool flush, float* z,
              int64_t columns) {
  for (int64_t i = 0; i < columns; i += pair_lanes()) {
    VF sum_a, sum_b, a, b, weight_a, weight_b;
    load_pair<DType::f32>(filter.start + i, sum_a, sum_b);
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      load_pair<DType::f32>(inputs[tap] + i, a, b);
      load_pair<DType::f32>(filter.weights + tap * filter.tap_step + i, weight_a, weight_b);
      sum_a = add_tap(a, weight_a, sum_a, flush);
      sum_b = add_tap(b, weight_b, sum_b, flush);
    }
    load_pair<DType::f32>(filter.end + i, a, b);
    store_pair<DType::f32, true>(hn::Add(sum_a, a), hn::Add(sum_b, b), z + i);
  }
}

void sum_line(const Filter& filter, const void* u, DType dtype, bool flush, float* z,
              int64_t tokens) {
  if (flush || !filter.is_short()) {
    with_dtype(dtype, [&]<DType kType>() HWY_ATTR {
      sum_any_line<kType>(filter, static_cast<const Raw<kType>*>(u), flush, z, tokens);
    });
    return;
  }
  with_dtype_and_taps(dtype, filter.taps, [&]<DType kType, int kTaps>() HWY_ATTR {
    sum_short_line<kType, kTaps>(filter, static_cast<const Raw<kType>*>(u), z, tokens);
  });
}

bool has_tiny(const Grid& values, int64_t rows, int64_t columns) {
  return with_dtype(values.dtype, [&]<DType kType>() HWY_ATTR {
    return info_of(kType).exponent_bits == 8 &&
           has_tiny(static_cast<const Raw<kType>*>(values.data), values.row_step, rows, columns);
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
