#include "simd/ops/causal_conv1d_activation.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "simd/estimate.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType>
HWY_INLINE Raw<kType>* element_of(const Grid& grid, int64_t row, int64_t column) {
  return static_cast<Raw<kType>*>(grid.data) + row * grid.row_step + column;
}

/// Stores activated(i) plus the residual, a little after begin(i).
template <DType kType, class Begin, class Activated>
HWY_INLINE void store_outputs(const ConvProblem& p, const Outputs o, Lookahead& lookahead,
                              const Begin& begin, const Activated& activated) {
  const bool adds = p.residual.present();
  const bool flush = p.order == Order::bias_first;
  const auto add = [&](VF y, VF residual) HWY_ATTR {
    return flush ? flush_subnormal(hn::Add(y, flush_subnormal(residual))) : hn::Add(y, residual);
  };
  pipeline<kType>(
      o.rows, o.columns, lookahead, begin, [&](int64_t i, int64_t row, int64_t column) HWY_ATTR {
        VF a = activated(i);
        VF b = activated(i + lanes());
        if (HWY_UNLIKELY(adds)) {
          VF residual_a, residual_b;
          load_pair<kType>(element_of<kType>(o.residual, row, column), residual_a, residual_b);
          a = add(a, residual_a);
          b = add(b, residual_b);
        }
        store_pair<kType>(a, b, element_of<kType>(o.y, row, column), o.stream);
      });
}

void sigmoids_of(const ConvProblem& p, const float* z, float* sigmoids, int64_t count) {
  if (p.order == Order::bias_first) return sigmoid_ftz(z, sigmoids, count);
  sigmoid(p.math, z, sigmoids, count);
}

/// As round_estimates, for estimates that a residual is added to first. Sums and roundings never
/// fall as their operand rises, so it is enough that both ends of the estimate's interval agree.
template <DType kType>
HWY_INLINE VU16 round_sums(const Tolerance& tolerance, VF a, VF b, const uint16_t* residual,
                           VU16& doubts) {
  VF residual_a, residual_b;
  load_pair<kType>(residual, residual_a, residual_b);
  const VF spread = splat(0x1p-23F * static_cast<float>(tolerance.margin));
  // The second term covers subnormal estimates, which the first leaves where they are.
  const VF reach_a = hn::MulAdd(hn::Abs(a), spread, splat(kSmallestNormal));
  const VF reach_b = hn::MulAdd(hn::Abs(b), spread, splat(kSmallestNormal));
  const VU16 high = pack<kType>(hn::Add(hn::Add(a, reach_a), residual_a),
                                hn::Add(hn::Add(b, reach_b), residual_b));
  doubts = hn::Xor(high, pack<kType>(hn::Add(hn::Sub(a, reach_a), residual_a),
                                     hn::Add(hn::Sub(b, reach_b), residual_b)));
  return high;
}

/// A bit for each pair of elements in a tile, which is cleared if the pair is in doubt. Doubts are
/// too common to branch on them as they arise.
class Certainties {
 public:
  /// For the block at `i`. The blocks come in order.
  HWY_INLINE void set(int64_t i, VU16 doubts) {
    const auto at = static_cast<uint64_t>(i) / static_cast<uint64_t>(elements_per_byte());
    hn::StoreMaskBits(du, hn::Eq(hn::BitCast(du, doubts), hn::Zero(du)), bytes_ + at);
  }

  /// Calls body(i) for the first element of each pair in doubt among `count` elements.
  template <class Body>
  HWY_INLINE void for_each_doubt(int64_t count, const Body& body) {
    const int64_t size = count / elements_per_byte();
    std::memset(bytes_ + size, 0xFF, sizeof(uint64_t));
    uint16_t places[sizeof bytes_ / sizeof(uint64_t)];
    int found = 0;
    for (int64_t at = 0; at < size; at += 8) {
      places[found] = static_cast<uint16_t>(at);
      found += doubts_at(at) != 0 ? 1 : 0;
    }
    for (int k = 0; k < found; ++k) {
      for (uint64_t bits = doubts_at(places[k]); bits != 0; bits &= bits - 1) {
        const int64_t bit = __builtin_ctzll(bits);
        body((places[k] + bit / 8) * elements_per_byte() + 2 * (bit % 8));
      }
    }
  }

 private:
  static HWY_INLINE int64_t elements_per_byte() { return std::min<int64_t>(block(), 16); }
  HWY_INLINE uint64_t doubts_at(int64_t at) const {
    uint64_t word = 0;
    std::memcpy(&word, bytes_ + at, sizeof word);
    return lanes() == 4 ? ~word & 0x0F0F0F0F0F0F0F0F : ~word;
  }

  uint8_t bytes_[kTileArea / 8 + 2 * sizeof(uint64_t)];
};

}  // namespace

void Epilogue::correct_doubts() {
  // Streamed lines have left the cache.
  for (int64_t i = 0; i < doubts_; i += 2) __builtin_prefetch(targets_[i / 2], 1);
  const int64_t count = round_up(doubts_, block());
  std::fill(z_ + doubts_, z_ + count, 0.0F);
  std::fill(residuals_ + doubts_, residuals_ + count, 0);
  HWY_ALIGN float sigmoids[kMathPiece];
  HWY_ALIGN uint16_t exact[kMathPiece];
  sigmoids_of(p_, z_, sigmoids, count);
  const bool is_f16 = p_.x.dtype == DType::f16;
  for (int64_t i = 0; i < count; i += lanes()) {
    VF y = hn::Mul(hn::LoadU(df, z_ + i), hn::Load(df, sigmoids + i));
    if (p_.residual.present()) {
      y = hn::Add(y, is_f16 ? load<DType::f16>(residuals_ + i) : load<DType::bf16>(residuals_ + i));
    }
    hn::Store(is_f16 ? narrow<DType::f16>(y) : narrow<DType::bf16>(y), dhalf, exact + i);
  }
  for (int64_t i = 0; i < doubts_; i += 2) std::memcpy(targets_[i / 2], exact + i, 4);
  doubts_ = 0;
}

void Epilogue::add_doubt(const Outputs& outputs, int64_t i) {
  const int64_t row = i / outputs.columns;
  const int64_t column = i % outputs.columns;
  const bool even_odd = p_.x.dtype == DType::bf16;
  const float* z = outputs.z + (even_odd ? i - i % block() / 2 : i);
  z_[doubts_] = z[0];
  z_[doubts_ + 1] = z[even_odd ? lanes() : 1];
  if (p_.residual.present()) {
    std::memcpy(residuals_ + doubts_, element_of<DType::f16>(outputs.residual, row, column), 4);
  }
  targets_[doubts_ / 2] = element_of<DType::f16>(outputs.y, row, column);
  doubts_ += 2;
  if (doubts_ == kMathPiece) correct_doubts();
}

template <DType kType, bool kResidual>
HWY_NOINLINE void Epilogue::write_estimates(const Outputs& given, Lookahead& lookahead) {
  const Outputs o = given;  // It stays in registers, since its address is not taken.
  const Tolerance tolerance(p_.math);
  HWY_ALIGN float denominators[kRing];
  Certainties certainties;
  VI largest = hn::Zero(di);
  pipeline<kType>(
      o.rows, o.columns, lookahead,
      [&](int64_t i) HWY_ATTR {
        VF a, b;
        load_pair<DType::f32>(o.z + i, a, b);
        largest = hn::Max(largest, hn::Max(bits_of(hn::Abs(a)), bits_of(hn::Abs(b))));
        store_pair<DType::f32, true>(estimate_denominator(a), estimate_denominator(b),
                                     denominators + in_ring(i));
      },
      [&](int64_t i, int64_t row, int64_t column) HWY_ATTR {
        const float* below = denominators + in_ring(i);
        const VF a = hn::Div(hn::LoadU(df, o.z + i), hn::Load(df, below));
        const VF b = hn::Div(hn::LoadU(df, o.z + i + lanes()), hn::Load(df, below + lanes()));
        VU16 doubts;
        const VU16 y = kResidual
                           ? round_sums<kType>(tolerance, a, b,
                                               element_of<kType>(o.residual, row, column), doubts)
                           : round_estimates<kType>(tolerance, a, b, doubts);
        LASTBIT_TARGET::write(y, du16, element_of<kType>(o.y, row, column), o.stream);
        certainties.set(i, doubts);
      });
  const int64_t count = o.rows * o.columns;
  const bool within = hn::AllFalse(di, hn::Gt(largest, bits_of(splat(tolerance.limit))));
  const auto add = [&](int64_t i) HWY_ATTR { add_doubt(given, i); };
  certainties.for_each_doubt(count, add);
  if (HWY_LIKELY(within)) return;
  for (int64_t i = 0; i < count; i += block()) {
    VF even, odd;
    load_pair<DType::f32, kType == DType::bf16 ? DType::f32 : DType::bf16>(o.z + i, even, odd);
    certainties.set(i, beyond_limit(tolerance, even, odd));
  }
  certainties.for_each_doubt(count, add);
}

template <DType kType>
void Epilogue::write_as(const Outputs& outputs, Lookahead& lookahead) {
  const float* z = outputs.z;
  if (p_.activation != Activation::silu) {
    const bool relu = p_.activation == Activation::relu;
    return store_outputs<kType>(
        p_, outputs, lookahead, [](int64_t /*i*/) {},
        [&](int64_t i) HWY_ATTR {
          const VF sum = hn::LoadU(df, z + i);
          return relu ? hn::IfThenZeroElse(hn::Le(sum, hn::Zero(df)), sum) : sum;
        });
  }
  HWY_ALIGN float ring[kRing];
  if constexpr (kType != DType::f32) {
    if (!outputs.tiny && !p_.residual.present())
      return write_estimates<kType, false>(outputs, lookahead);
    if (p_.order == Order::bias_last) return write_estimates<kType, true>(outputs, lookahead);
  } else if (p_.math == Math::portable) {
    return store_outputs<kType>(
        p_, outputs, lookahead,
        [&](int64_t i) HWY_ATTR {
          store_pair<DType::f32, true>(one_plus_exp_portable<-1>(hn::LoadU(df, z + i)),
                                       one_plus_exp_portable<-1>(hn::LoadU(df, z + i + lanes())),
                                       ring + in_ring(i));
        },
        [&](int64_t i) HWY_ATTR {
          return hn::Mul(hn::LoadU(df, z + i),
                         hn::Div(splat(1.0F), hn::Load(df, ring + in_ring(i))));
        });
  }
  const int64_t count = outputs.rows * outputs.columns;
  store_outputs<kType>(
      p_, outputs, lookahead,
      [&](int64_t i) HWY_ATTR {
        if (i % kMathPiece == 0)
          sigmoids_of(p_, z + i, ring + in_ring(i), std::min(kMathPiece, count - i));
      },
      [&](int64_t i) HWY_ATTR {
        const VF sum = hn::LoadU(df, z + i);
        const VF sigmoid = hn::Load(df, ring + in_ring(i));
        // Without a tiny operand, no product comes near the subnormals.
        return outputs.tiny ? fma_ftz(sum, sigmoid, splat(-0.0F)) : hn::Mul(sum, sigmoid);
      });
}

void Epilogue::write(Outputs outputs, Lookahead& lookahead) {
  if (outputs.y.row_step == outputs.columns && outputs.residual.row_step == outputs.columns) {
    outputs.columns *= std::exchange(outputs.rows, 1);
  }
  with_dtype(p_.x.dtype,
             [&](auto type) HWY_ATTR { write_as<decltype(type)::value>(outputs, lookahead); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
