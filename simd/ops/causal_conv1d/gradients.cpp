#include "simd/ops/causal_conv1d/gradients.hpp"

#include <algorithm>
#include <utility>

#include "simd/math/functions.hpp"
#include "simd/math/logistic/table.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType>
void differentiate_as(const ConvProblem& p, const uint32_t* table, float* z, const Grid& dy,
                      float* g, int64_t rows, int64_t columns, Lookahead& lookahead) {
  const int64_t count = rows * columns;
  const auto* first = static_cast<const Raw<kType>*>(dy.data);
  const int64_t row_step = dy.row_step;
  // `gradients(i, a, b)` turns a pair of dy into g.
  const auto write_gradients = [&](const auto& begin, const auto& gradients) HWY_ATTR {
    pipeline<kType>(rows, columns, lookahead, begin,
                    [&](int64_t i, int64_t row, int64_t column) HWY_ATTR {
                      VF a, b;
                      load_pair<kType>(first + row * row_step + column, a, b);
                      gradients(i, a, b);
                      store_pair<DType::f32, true>(a, b, g + i);
                    });
  };
  if (p.activation != Activation::silu) {
    const bool relu = p.activation == Activation::relu;
    return write_gradients([](int64_t /*i*/) {},
                           [&](int64_t i, VF& a, VF& b) HWY_ATTR {
                             if (!relu) return;
                             a = hn::IfThenElseZero(hn::Gt(hn::LoadU(df, z + i), hn::Zero(df)), a);
                             b = hn::IfThenElseZero(
                                 hn::Gt(hn::LoadU(df, z + i + lanes()), hn::Zero(df)), b);
                           });
  }
  HWY_ALIGN float ring[kRing];
  const auto held = [&](int64_t i) HWY_ATTR { return hn::Load(df, ring + in_ring(i)); };
  if constexpr (kType == DType::f32) {
    if (p.math == Math::portable) {
      // A NaN in z reaches g through the derivative's second factor.
      const auto gradient = [&](int64_t i, VF v) HWY_ATTR {
        return silu_gradient(hn::LoadU(df, z + i), hn::Div(splat(1.0F), held(i)), v);
      };
      return write_gradients(
          [&](int64_t i) HWY_ATTR {
            store_pair<DType::f32, true>(one_plus_exp_portable<-1>(hn::LoadU(df, z + i)),
                                         one_plus_exp_portable<-1>(hn::LoadU(df, z + i + lanes())),
                                         ring + in_ring(i));
          },
          [&](int64_t i, VF& a, VF& b) HWY_ATTR {
            a = gradient(i, a);
            b = gradient(i + lanes(), b);
          });
    }
  } else if (table != nullptr) {
    HWY_ALIGN uint16_t rounded[kRing];
    return write_gradients(
        [&](int64_t i) HWY_ATTR {
          store_pair<kType>(hn::LoadU(df, z + i), hn::LoadU(df, z + i + lanes()),
                            rounded + in_ring(i));
        },
        [&](int64_t i, VF& a, VF& b) HWY_ATTR {
          constexpr int kStep = kType == DType::bf16 ? 2 : 1;
          const uint16_t* keys = rounded + in_ring(i);
          VF z_a, z_b;
          load_pair<kType>(keys, z_a, z_b);
          a = silu_gradient(z_a, hn::BitCast(df, look_up<kStep>(du, table, keys)), a);
          b = silu_gradient(
              z_b, hn::BitCast(df, look_up<kStep>(du, table, keys + (kStep == 2 ? 1 : lanes()))),
              b);
        });
  } else {
    for (int64_t i = 0; i < count; i += lanes())
      hn::StoreU(round_to<kType>(hn::LoadU(df, z + i)), df, z + i);
  }
  write_gradients(
      [&](int64_t i) HWY_ATTR {
        if (i % kMathPiece == 0)
          sigmoid(p.math, z + i, ring + in_ring(i), std::min(kMathPiece, count - i));
      },
      [&](int64_t i, VF& a, VF& b) HWY_ATTR {
        a = silu_gradient(hn::LoadU(df, z + i), held(i), a);
        b = silu_gradient(hn::LoadU(df, z + i + lanes()), held(i + lanes()), b);
      });
}

/// Each sum is a chain, so a pair's worth of them run side by side.
template <int kTaps>
void add_short_terms(const float* g, const float* u, int64_t rows, const RunSums sums,
                     Lookahead& lookahead) {
  Lookahead ahead = lookahead;
  const int64_t pitch = sums.pitch;
  for (int64_t i = 0; i < pitch; i += pair_lanes()) {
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
    for (int64_t row = 0, at = i; row < rows; ++row, at += pitch) {
      if (row % 2 == 0) ahead.step();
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
  lookahead = ahead;
}

}  // namespace

void differentiate(const ConvProblem& p, const uint32_t* table, float* z, const Grid& dy, float* g,
                   int64_t rows, int64_t columns, Lookahead& lookahead) {
  if (dy.row_step == columns) columns *= std::exchange(rows, 1);
  with_dtype(p.x.dtype, [&]<DType kType>() HWY_ATTR {
    differentiate_as<kType>(p, table, z, dy, g, rows, columns, lookahead);
  });
}

void add_terms(const float* g, const float* u, int64_t taps, int64_t rows, const RunSums& sums,
               Lookahead& lookahead) {
  auto* kernel =
      taps == 4 ? add_short_terms<4> : (taps == 3 ? add_short_terms<3> : add_short_terms<2>);
  kernel(g, u, rows, sums, lookahead);
}

void add_terms_of_tap(const float* g, const float* const* inputs, int64_t tap, int64_t rows,
                      const RunSums& sums) {
  for (int64_t i = 0; i < sums.pitch; i += pair_lanes()) {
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
