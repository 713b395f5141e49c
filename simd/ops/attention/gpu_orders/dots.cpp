#include "simd/ops/attention/gpu_orders/dots.hpp"

#include <algorithm>

#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::kTf32Terms;
using attend::Span;

/// A group of float32 terms becomes three steps.
constexpr int64_t kGroupTerms = int64_t{3} * kTf32Terms;

/// Only the first and the last run can end in a part of a group.
int64_t tf32_terms(int64_t terms) { return (terms / kTf32Terms + 2) * kGroupTerms; }

template <class D>
HWY_INLINE hn::Vec<D> low_part(D d, hn::Vec<D> x) {
  const hn::RebindToUnsigned<D> dword;
  const auto rest = hn::Sub(x, hn::And(x, hn::BitCast(d, hn::Set(dword, kTf32Bits))));
  const auto raised = hn::Add(hn::BitCast(dword, rest), hn::Set(dword, attend::kHalfTf32Unit));
  return hn::IfThenElse(hn::IsNaN(rest), hn::Set(d, not_a_number()), hn::BitCast(d, raised));
}

}  // namespace

Dots::Dots(const attend::Recipe& r, int64_t rows, int64_t terms, Carver<>& carver)
    : r_(r), method_(tensor_core_method(r.dtype, r.core)) {
  if (r.dtype == DType::f32) {
    panel_ = carver.take(terms, pair_lanes());
    own_sums_ = carver.take(rows, pair_lanes());
    terms = tf32_terms(terms);
    parts_ = carver.take(terms, std::max(rows, pair_lanes()));
  }
  prepared_ = carver.take<std::byte>(rows * ceil_div(terms, kDepthGrain), method_.grain_bytes);
}

void Dots::set_rows(const float* a, int64_t pitch, int64_t rows, attend::Terms terms) {
  rows_ = rows;
  terms_ = terms;
  if (r_.dtype != DType::f32) {
    const Grid grid{const_cast<float*>(a), DType::f32, pitch};
    return method_.prepare(r_.core, grid, rows, terms.count, prepared_);
  }
  const hn::CappedTag<float, kTf32Terms> d;
  const int64_t parts_pitch = tf32_terms(terms.count);
  int64_t done = 0;
  terms.for_each_tf32_group([&](Span group, bool /*is_added*/) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = 0; k < kTf32Terms; k += static_cast<int64_t>(hn::Lanes(d))) {
        const auto count = static_cast<size_t>(std::max<int64_t>(group.size() - k, 0));
        const auto x = hn::LoadN(d, a + row * pitch + group.begin + k, count);
        float* to = parts_ + row * parts_pitch + done + k;
        hn::StoreU(low_part(d, x), d, to);
        hn::StoreU(x, d, to + kTf32Terms);
        hn::StoreU(x, d, to + int64_t{2} * kTf32Terms);
      }
    }
    done += kGroupTerms;
  });
  method_.prepare(r_.core, {parts_, DType::f32, parts_pitch}, rows, done, prepared_);
}

void Dots::add(const Grid& b, int64_t columns, float* sums) const {
  if (r_.dtype == DType::f32) return add_in_tf32(b, columns, sums);
  add_terms({0, terms_.count}, b, columns, sums);
}

void Dots::add_terms(Span terms, const Grid& b, int64_t columns, float* sums) const {
  // The prepared rows lie step by step.
  const std::byte* first = prepared_ + rows_ * terms.begin * method_.grain_bytes / kDepthGrain;
  method_.multiply({first, b.at(terms.begin), rows_, terms.size(), columns, sums, r_.core}, {});
}

void Dots::add_in_tf32(const Grid& b, int64_t columns, float* sums) const {
  load_rows(b, panel_, pair_lanes(), terms_.count, columns);
  const int64_t step = kTf32Terms * pair_lanes();
  Span waiting{0, 0};
  terms_.for_each_tf32_group([&](Span group, bool is_added) HWY_ATTR {
    const float* from = panel_ + group.begin * pair_lanes();
    float* to = parts_ + waiting.end * pair_lanes();
    for (int64_t i = 0; i < step; i += lanes()) {
      const VF x = i < group.size() * pair_lanes() ? hn::Load(df, from + i) : hn::Zero(df);
      hn::Store(x, df, to + i);
      hn::Store(low_part(df, x), df, to + step + i);
      hn::Store(x, df, to + 2 * step + i);
    }
    waiting.end += kGroupTerms;
    if (!is_added) return;
    fill_zeros(own_sums_, rows_ * pair_lanes());
    add_terms(waiting, {parts_, DType::f32, pair_lanes()}, columns, own_sums_);
    for (int64_t i = 0; i < rows_ * pair_lanes(); i += lanes()) {
      hn::Store(hn::Add(hn::Load(df, sums + i), hn::Load(df, own_sums_ + i)), df, sums + i);
    }
    waiting.begin = waiting.end;
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
