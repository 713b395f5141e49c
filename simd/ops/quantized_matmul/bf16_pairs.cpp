// A shortcut for bf16 weights and activations. `vdpbf16ps` does two fmas of a chain at once, the
// one of the high halves first, but flushes subnormals. None can arise if every operand is zero or
// at least 2^-56, for then each product, and so each sum, is a multiple of 2^-126.

#include <algorithm>

#include "simd/ops/quantized_matmul/strips.hpp"
#include "simd/processor.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

#if HWY_TARGET == HWY_AVX3
using stored::kFloatRun;
using stored::kPanelRows;
using stored::Pass;

/// Watches pairs of bf16 for one that is too small.
class Smallest {
 public:
  HWY_INLINE Smallest() : below_(hn::Set(du16, 0xFFFF)) {}

  HWY_INLINE VF seen(VU pairs) {
    const VU16 sizes = hn::And(hn::BitCast(du16, pairs), hn::Set(du16, 0x7FFF));
    below_ = hn::Min(below_, hn::Sub(sizes, hn::Set(du16, 1)));  // Zero wraps around.
    return hn::BitCast(df, pairs);
  }
  HWY_INLINE bool is_safe() const { return hn::ReduceMin(du16, below_) + 1 >= (127 - 56) << 7; }

 private:
  VU16 below_;
};

bool pair_up(std::byte* records, int64_t count) {
  Smallest smallest;
  auto* run = reinterpret_cast<float*>(records);
  for (int64_t i = 0; i < count; ++i, run += kFloatRun) {
    const VU bits = hn::BitCast(du, hn::LoadU(df, run));
    const VU second = hn::ShiftRight<16>(hn::ConcatOdd(du, bits, bits));
    hn::StoreU(smallest.seen(hn::Or(hn::ConcatEven(du, bits, bits), second)), df, run);
  }
  return smallest.is_safe();
}

HWY_INLINE float* expanded(const Pass& pass, int64_t term, int64_t panel) {
  return reinterpret_cast<float*>(pass.expanded) + (term + panel) * kPanelRows;
}

HWY_NOINLINE void expand(const Pass& given) {
  const Pass pass = given;
  Requests<2> requests(pass.ahead);
  Smallest smallest;
  for (int64_t term = 0; term < pass.terms; term += 2) {
    if (term % kFloatRun == 0) requests.next();
    for (int panel = 0; panel < stored::kTilePanels; ++panel) {
      const auto weights = [&](int64_t k) LASTBIT_INLINED {
        const hn::Repartition<uint8_t, decltype(dhalf)> d;
        return hn::PromoteTo(
            du, hn::BitCast(dhalf, hn::LoadU(d, pass.panels[panel] + 2 * kPanelRows * k)));
      };
      // Past the end, -0 times the activations' +0 changes no sum.
      const VU second = term + 1 < pass.terms ? weights(term + 1) : hn::Set(du, 0x8000);
      hn::StoreU(smallest.seen(hn::Or(hn::ShiftLeft<16>(weights(term)), second)), df,
                 expanded(pass, term, panel));
    }
  }
  *pass.is_exact = smallest.is_safe();
}

template <int kRows>
HWY_NOINLINE void multiply(const Pass& given) {
  const Pass pass = given;
  Requests<2> requests(pass.ahead);
  for_each_strip<kRows, 2>(pass, [&](auto& sums, int64_t /*column*/) LASTBIT_INLINED {
    for_each_term<kRows, 2>(
        pass, requests, [&](const float* run, int64_t first, int64_t k) LASTBIT_INLINED {
          unrolled<2 * kRows>([&](int i) LASTBIT_INLINED {
            const VF factors = splat(run[i / 2 * kFloatRun + k / 2]);
            const VF weights = hn::LoadU(df, expanded(pass, first + k, i % 2));
            asm("vdpbf16ps %2, %1, %0" : "+v"(sums[i].raw) : "v"(factors.raw), "v"(weights.raw));
          });
        });
  });
}
#endif

}  // namespace

const stored::Shortcut* bf16_shortcut([[maybe_unused]] const Launch& launch) {
#if HWY_TARGET == HWY_AVX3
  static constexpr stored::Shortcut kShortcut{
      pair_up, {nullptr, expand, {multiply<2>, multiply<4>, multiply<6>}}};
  if (launch.context.extension == Extension::best && has_fast_bf16_pairs()) return &kShortcut;
#endif
  return nullptr;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
