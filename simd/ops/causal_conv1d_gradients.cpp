#include "simd/ops/causal_conv1d_gradients.hpp"

#include <algorithm>

#include "simd/math.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kTile = 256;

/// g = gradient(i, dy), a vector at a time.
template <DType kType, class Gradient>
HWY_INLINE void write_gradients(const Raw<kType>* dy, float* g, int64_t count,
                                const Gradient& gradient) {
  for (int64_t i = 0; i < count; i += block()) {
    VF a, b;
    load_pair<kType>(dy + i, a, b);
    store_pair<DType::f32, true>(gradient(i, a), gradient(i + lanes(), b), g + i);
  }
}

HWY_INLINE VF silu_gradient(VF z, VF s, VF dy) {
  const VF one = splat(1.0F);
  return hn::Mul(hn::Mul(dy, s), hn::MulAdd(z, hn::Sub(one, s), one));
}

/// Rounds z in place, and finds its sigmoids.
template <DType kType>
HWY_INLINE void find_sigmoids(const Derivative& derivative, float* z, float* HWY_RESTRICT sigmoids,
                              int64_t count) {
  if constexpr (kType != DType::f32) {
    HWY_ALIGN uint16_t rounded[kTile];
    for (int64_t i = 0; i < count; i += block()) {
      VF a, b;
      load_pair<DType::f32>(z + i, a, b);
      const VU16 packed = pack<kType>(a, b);
      hn::Store(packed, du16, rounded + i);
      unpack<kType>(packed, a, b);
      store_pair<DType::f32, true>(a, b, z + i);
    }
    if (const float* table = derivative.table) {
      for (int64_t i = 0; i < count; i += lanes()) {
        const VI index =
            kType == DType::bf16
                ? hn::BitCast(di, hn::ShiftRight<16>(hn::BitCast(du, hn::LoadU(df, z + i))))
                : hn::PromoteTo(di, hn::Load(dhalf, rounded + i));
        hn::Store(hn::GatherIndex(df, table, index), df, sigmoids + i);
      }
      return;
    }
  }
  sigmoid(derivative.math, z, sigmoids, count);
}

template <DType kType>
void differentiate_as(const Derivative& derivative, float* z, const Raw<kType>* dy, float* g,
                      int64_t count) {
  if (derivative.activation != Activation::silu) {
    const bool relu = derivative.activation == Activation::relu;
    write_gradients<kType>(dy, g, count, [&](int64_t i, VF v) HWY_ATTR {
      return relu ? hn::IfThenElseZero(hn::Gt(hn::LoadU(df, z + i), hn::Zero(df)), v) : v;
    });
    return;
  }
  HWY_ALIGN float sigmoids[kTile];
  for (int64_t first = 0; first < count; first += kTile) {
    const int64_t size = std::min(kTile, count - first);
    find_sigmoids<kType>(derivative, z + first, sigmoids, size);
    write_gradients<kType>(dy + first, g + first, size, [&](int64_t i, VF v) HWY_ATTR {
      return silu_gradient(hn::LoadU(df, z + first + i), hn::Load(df, sigmoids + i), v);
    });
  }
}

HWY_INLINE VF open_sum(const RunSums& sums, int64_t tap, int64_t i) {
  return sums.opens ? hn::Zero(df) : hn::LoadU(df, sums.run + tap * sums.pitch + i);
}

HWY_INLINE void close_sum(const RunSums& sums, int64_t tap, int64_t i, VF sum) {
  const int64_t at = tap * sums.pitch + i;
  if (sums.closes) {
    hn::StoreU(hn::Add(hn::LoadU(df, sums.chunk + at), sum), df, sums.chunk + at);
  } else {
    hn::StoreU(sum, df, sums.run + at);
  }
}

/// Each sum is a chain, so a pair's worth of them run side by side.
template <int kTaps>
void add_short_terms(const float* g, const float* u, int64_t rows, const RunSums sums) {
  const int64_t pitch = sums.pitch;
  for (int64_t i = 0; i < pitch; i += block()) {
    const int64_t j = i + lanes();
    const auto open = [&](int tap, int64_t at)
                          HWY_ATTR { return open_sum(sums, std::min(tap, kTaps), at); };
    VF a0 = open(0, i), a1 = open(1, i), a2 = open(2, i), a3 = open(3, i), bias_a = open(kTaps, i);
    VF b0 = open(0, j), b1 = open(1, j), b2 = open(2, j), b3 = open(3, j), bias_b = open(kTaps, j);
    const auto each_tap = [&](const auto& body) HWY_ATTR {
      body(0, a0, b0);
      body(1, a1, b1);
      if constexpr (kTaps > 2) body(2, a2, b2);
      if constexpr (kTaps > 3) body(3, a3, b3);
    };
    for (int64_t at = i; at < rows * pitch; at += pitch) {
      VF g_a, g_b;
      load_pair<DType::f32>(g + at, g_a, g_b);
      each_tap([&](int tap, VF& a, VF& b) HWY_ATTR {
        a = hn::MulAdd(g_a, hn::LoadU(df, u + at + tap * pitch), a);
        b = hn::MulAdd(g_b, hn::LoadU(df, u + at + tap * pitch + lanes()), b);
      });
      bias_a = hn::Add(bias_a, g_a);
      bias_b = hn::Add(bias_b, g_b);
    }
    const auto close = [&](int tap, VF a, VF b) HWY_ATTR {
      close_sum(sums, tap, i, a);
      close_sum(sums, tap, j, b);
    };
    each_tap(close);
    close(kTaps, bias_a, bias_b);
  }
}

}  // namespace

void tabulate_sigmoid(DType dtype, Math math, int64_t begin, int64_t end, float* table) {
  for (int64_t i = begin; i < end; i += lanes()) {
    const VHalf bits = hn::Iota(dhalf, static_cast<uint16_t>(i));
    hn::StoreU(dtype == DType::f16 ? widen<DType::f16>(bits) : widen<DType::bf16>(bits), df,
               table + i);
  }
  sigmoid(math, table + begin, table + begin, end - begin);
}

void differentiate(const Derivative& derivative, float* z, const void* dy, float* g,
                   int64_t count) {
  with_dtype(derivative.dtype, [&](auto type) HWY_ATTR {
    constexpr DType kType = decltype(type)::value;
    differentiate_as<kType>(derivative, z, static_cast<const Raw<kType>*>(dy), g, count);
  });
}

void add_terms(const float* g, const float* u, int64_t taps, int64_t rows, const RunSums& sums) {
  (taps == 4 ? add_short_terms<4> : (taps == 3 ? add_short_terms<3> : add_short_terms<2>))(
      g, u, rows, sums);
}

void add_terms_of_tap(const float* g, const float* const* inputs, int64_t tap, int64_t rows,
                      const RunSums& sums) {
  for (int64_t i = 0; i < sums.pitch; i += block()) {
    VF a = open_sum(sums, tap, i);
    VF b = open_sum(sums, tap, i + lanes());
    for (int64_t row = 0; row < rows; ++row) {
      VF g_a, g_b, u_a = splat(1.0F), u_b = u_a;
      load_pair<DType::f32>(g + row * sums.pitch + i, g_a, g_b);
      if (inputs != nullptr) load_pair<DType::f32>(inputs[row] + i, u_a, u_b);
      a = hn::MulAdd(g_a, u_a, a);
      b = hn::MulAdd(g_b, u_b, b);
    }
    close_sum(sums, tap, i, a);
    close_sum(sums, tap, i + lanes(), b);
  }
}

void add_floats(const float* terms, float* sums, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes()) {
    hn::StoreU(hn::Add(hn::LoadU(df, sums + i), hn::LoadU(df, terms + i)), df, sums + i);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
