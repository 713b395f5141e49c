#pragma once

// The vector forms of what attend::Recipe and attend::FloatSlots do for one query.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "ops/attention/query.hpp"
#include "simd/math/functions.hpp"
#include "simd/memory/copy.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// As Recipe::times and Recipe::fused. No `factor` is subnormal where the recipe flushes.
HWY_INLINE VF times(bool flushes, VF x, float factor) {
  return flushes ? fma_ftz(flush_subnormal(x), splat(factor), splat(-0.0F))
                 : hn::Mul(x, splat(factor));
}
HWY_INLINE VF fused(bool flushes, VF x, float factor, VF added) {
  return flushes ? fma_ftz(flush_subnormal(x), splat(factor), flush_subnormal(added))
                 : hn::MulAdd(x, splat(factor), added);
}

/// One row of a tile's numbers, which lie panel by panel, and within a panel row by row.
struct PanelRow {
  float* first;
  int64_t tile_rows;

  /// Calls body(the index of a vector's first column, its offset from `first`).
  template <class Body>
  HWY_INLINE void for_each(int64_t columns, const Body& body) const {
    for (int64_t i = 0; i < columns; i += pair_lanes()) {
      body(i, i * tile_rows);
      body(i + lanes(), i * tile_rows + lanes());
    }
  }
};

struct PanelSlots {
  bool flushes;
  PanelRow row;  // Of slot 0.
  int64_t channels;
  int64_t pitch;

  HWY_INLINE VF get(int slot, int64_t at) const {
    return hn::Load(df, row.first + slot * pitch + at);
  }
  template <class Function>
  HWY_INLINE void set(int slot, const Function& value_at) const {
    float* const to = row.first + slot * pitch;
    row.for_each(channels,
                 [&](int64_t /*e*/, int64_t at) HWY_ATTR { hn::Store(value_at(at), df, to + at); });
  }

  void clear(int i) const {
    set(i, [](int64_t /*at*/) HWY_ATTR { return hn::Zero(df); });
  }
  void scale(int i, float a) const {
    set(i, [&](int64_t at) HWY_ATTR { return times(flushes, get(i, at), a); });
  }
  void blend(int i, float a, int j, float b) const {
    set(i, [&](int64_t at)
               HWY_ATTR { return fused(flushes, get(i, at), a, times(flushes, get(j, at), b)); });
  }
};

/// As attend::largest.
HWY_INLINE float largest(const float* scores, int64_t count) {
  VF top = splat(-infinity());
  for (int64_t j = 0; j < count; j += lanes()) {
    const VF score = hn::Load(df, scores + j);
    top = hn::Max(top, hn::IfThenElse(hn::IsNaN(score), splat(-infinity()), score));
  }
  return hn::ReduceMax(df, top);
}

/// One query and one block of keys, from `first` on.
class BlockRow {
 public:
  /// `x` has room for `keys`, which are whole runs and include those that the query has `seen`.
  BlockRow(const attend::Query& query, int64_t first, attend::Span seen, int keys, float* x)
      : query_(query), r_(query.r), first_(first), seen_(seen), keys_(keys), x_(x) {}

  /// Leaves the scores in `x`. Returns the first key that is hidden, if only by the block's end.
  int64_t find_scores(PanelRow products) const {
    if (r_.has_bias) load_bias();
    const bool flushes = r_.flushes();
    const auto set = [&](const auto& score_of) HWY_ATTR {
      products.for_each(seen_.end, [&](int64_t j, int64_t at) HWY_ATTR {
        hn::Store(score_of(hn::Load(df, products.first + at), j), df, x_ + j);
      });
    };
    if (r_.has_bias) {
      set([&, scale = r_.scale](VF product, int64_t j) HWY_ATTR {
        const VF bias = hn::Load(df, x_ + j);
        return times(flushes,
                     flushes ? fused(true, product, scale, bias)
                             : hn::Add(hn::Mul(product, splat(scale)), bias),
                     kLog2e);
      });
    } else if (r_.scales_once() || r_.is(AttentionOrder::flash)) {
      set([&, scale = r_.scales_once() ? r_.log2_scale : 1](VF product, int64_t /*j*/)
              HWY_ATTR { return times(flushes, product, scale); });
    } else {
      set([&, scale = r_.scale](VF product, int64_t /*j*/)
              HWY_ATTR { return times(flushes, times(flushes, product, scale), kLog2e); });
    }
    return hide();
  }

 private:
  /// Calls body(j, whether it is true) for the entries of a boolean mask.
  template <class Body>
  HWY_INLINE void for_each_flag(const Body& body) const {
    const uint8_t* const flags = first_flag();
    for (int64_t j = 0, end = seen_.end, step = query_.p.mask.step(); j < end; ++j) {
      body(j, flags[j * step] != 0);
    }
  }
  const uint8_t* first_flag() const {
    return &raw_at<DType::u8>(query_.p.mask, query_.mask_place(first_));
  }
  bool is_dense_and_true() const {
    return query_.p.mask.step() == 1 &&
           std::memchr(first_flag(), 0, static_cast<size_t>(seen_.end)) == nullptr;
  }

  void load_bias() const {
    const Tensor& mask = query_.p.mask;
    if (mask.dtype != DType::boolean) {
      return load_floats(run_at(mask, query_.mask_place(first_), mask.step()), x_, seen_.end);
    }
    const float biases[] = {r_.bias_of_false, 0};
    for_each_flag([&, x = x_](int64_t j, bool flag) { x[j] = biases[flag ? 1 : 0]; });
    std::fill(x_ + seen_.end, x_ + keys_, 0.0F);
  }

  int64_t hide() const {
    std::fill(x_, x_ + seen_.begin, -infinity());
    std::fill(x_ + seen_.end, x_ + keys_, -infinity());
    int64_t first_hidden = seen_.begin > 0 ? 0 : seen_.end;
    if (!r_.mask_hides || is_dense_and_true()) return first_hidden;
    for_each_flag([&, x = x_](int64_t j, bool flag) {
      if (flag) return;
      x[j] = -infinity();
      first_hidden = std::min(first_hidden, j);
    });
    return first_hidden;
  }

  const attend::Query& query_;
  const attend::Recipe& r_;
  int64_t first_;
  attend::Span seen_;
  int keys_;
  float* x_;
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
