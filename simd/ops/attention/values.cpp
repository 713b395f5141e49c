// The second pass: a tile's weights, their sums, and the weighted sums of the values.

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/attention/portable.hpp"
#include "simd/math/functions.hpp"
#include "simd/ops/attention/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::Head;
using attend::kBlockKeys;
using attend::KeySet;
using attend::Span;

constexpr int64_t kUnitParts = kMaxLanes / 2;

/// As the scalar `weight_of`. The exponential of what is too small is anything, and is dropped.
HWY_INLINE VF weight_of(VF score, VF top) {
  const VF exponent = hn::Sub(score, top);
  const auto counts = hn::Ge(exponent, splat(attend::kLeastExponent));
  return hn::IfThenElseZero(counts, exp_portable_of_moderate(exponent));
}

HWY_INLINE VI units_of(VF weight) {
  return truncated(hn::MulAdd(weight, splat(attend::kUnitsInOne), splat(0.5F)));
}

/// Adds the units of a row's weights in a block to the parts of its denominator.
HWY_INLINE void count_units(const float* weights, uint64_t* parts) {
  const hn::Repartition<uint64_t, DF> du64;
  auto units = hn::LoadU(du64, parts);
  for (int64_t i = 0; i < kBlockKeys; i += pair_lanes()) {
    const VI low = units_of(hn::LoadU(df, weights + i));
    const VI high = units_of(hn::LoadU(df, weights + i + lanes()));
    const auto both = hn::BitCast(du64, hn::Add(low, high));
    units =
        hn::Add(units, hn::Add(hn::ShiftRight<32>(both), hn::And(both, hn::Set(du64, UINT32_MAX))));
  }
  hn::StoreU(units, du64, parts);
}

/// The same sums, but a key of no weight is left out even if its value is infinite or NaN.
void multiply_weighted(const attend::Product& all) {
  for (int64_t row = 0; row < all.rows; ++row) {
    const float* const weights = all.left + row * all.left_pitch;
    const float* const last = weights + all.depth;
    attend::Product run = all;
    run.rows = 1;
    run.sums += row * all.sums_pitch;
    for (const float* end = weights; end != last;) {
      run.left = std::find_if(end, last, [](float weight) { return weight != 0; });
      end = std::find(run.left, last, 0.0F);
      run.depth = end - run.left;
      if (run.depth == 0) break;
      run.right = all.right.at(run.left - weights);
      multiply(run);
    }
  }
}

class SecondPass {
 public:
  SecondPass(const attend::Problem& p, const attend::Tile& tile, Span channels,
             const attend::Scores& scores, const attend::Buffers& buffers)
      : p_(p), tile_(tile), channels_(channels), scores_(scores), buffers_(buffers) {}

  void run() {
    find_tops();
    // Weights of zero do no harm beside finite values, and any other leaves a NaN in the sums.
    sum_blocks(multiply);
    if (has_nan()) sum_blocks(multiply_weighted);
    for (int64_t row = 0; row < tile_.rows; ++row) store_row(row);
  }

 private:
  using Multiply = void (*)(const attend::Product&);

  void find_tops() {
    for (int64_t row = 0; row < tile_.rows; ++row) {
      tops_[row] = attend::first_top(p_, tile_.heads[row]);
    }
    for (int64_t block = tile_.blocks.begin; block < tile_.blocks.end; ++block) {
      const attend::Scores own = scores_of(block);
      for (int64_t row = 0; row < tile_.rows; ++row) {
        if (own.visible[row] != 0) tops_[row] = std::max(tops_[row], own.tops[row]);
      }
    }
  }

  void sum_blocks(Multiply add) const {
    fill_zeros(sums_of(0), tile_.rows * pitch_);
    std::fill(units_of_row(0), units_of_row(tile_.rows), 0);
    for (int64_t block = tile_.blocks.begin; block < tile_.blocks.end; ++block) {
      for (int64_t i = 0; i < tile_.key_heads; ++i) sum_block(add, tile_.head(i, channels_), block);
    }
  }

  void sum_block(Multiply add, const Head& head, int64_t block) const {
    const attend::Scores own = scores_of(block);
    const KeySet wanted = attend::union_of(own.visible, head.rows);
    if (wanted == 0) return;
    const int64_t columns = round_up(head.channels.size(), lanes());
    const Grid values = columns > 0 ? load_values(p_, head, block, wanted, buffers_)
                                    : Grid{buffers_.staged, DType::f32, 0};
    attend::Ahead ahead = next_block(p_, p_.v, head, block);
    attend::for_each_group(head.rows, [&](Span rows) HWY_ATTR {
      const KeySet seen = attend::union_of(own.visible, rows);
      if (seen == 0) return;
      weigh_rows(own, rows);
      const Span keys = attend::hull_of(seen);
      add({buffers_.weights + keys.begin, kBlockKeys,
           values.at(keys.begin - attend::hull_of(wanted).begin), sums_of(rows.begin), pitch_,
           rows.size(), keys.size(), columns, false, std::exchange(ahead, {})});
    });
  }

  /// In two loops, whose shorter chains overlap better.
  void weigh_rows(const attend::Scores own, Span rows) const {
    float* const weights = buffers_.weights;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      float* const to = weights + (row - rows.begin) * kBlockKeys;
      if (own.visible[row] == 0) {
        fill_zeros(to, kBlockKeys);
        continue;
      }
      const VF top = splat(tops_[row]);
      map((own + row).values, to, kBlockKeys,
          [&](VF score) HWY_ATTR { return weight_of(score, top); });
    }
    uint64_t* const parts = units_of_row(rows.begin);
    for (int64_t i = 0; i < rows.size(); ++i) {
      count_units(weights + i * kBlockKeys, parts + i * kUnitParts);
    }
  }

  bool has_nan() const {
    auto found = hn::MaskFalse(df);
    for (const float* sum = sums_of(0); sum < sums_of(tile_.rows); sum += lanes()) {
      found = hn::Or(found, hn::IsNaN(hn::LoadU(df, sum)));
    }
    return !hn::AllFalse(df, found);
  }

  void store_row(int64_t row) const {
    const int64_t h = tile_.heads[row];
    const int64_t m = tile_.queries[row];
    const uint64_t units = std::accumulate(units_of_row(row), units_of_row(row + 1), uint64_t{0});
    const attend::Denominator denominator(p_, h, tops_[row], units);
    if (p_.logsumexp.present() && channels_.begin == 0) {
      put(denominator.logsumexp(), p_.logsumexp, tile_.b, h, m);
    }
    if (channels_.size() == 0) return;
    float* const sums = sums_of(row);
    const VF divisor = splat(denominator.value());
    map(sums, sums, round_up(channels_.size(), pair_lanes()),
        [&](VF sum) HWY_ATTR { return hn::Div(hn::Add(sum, hn::Zero(df)), divisor); });
    store_floats(sums, run_at(p_.y, offset_of(p_.y, tile_.b, h, m, channels_.begin), p_.y.step()),
                 channels_.size());
  }

  attend::Scores scores_of(int64_t block) const {
    return scores_ + (block - tile_.blocks.begin) * tile_.rows;
  }
  float* sums_of(int64_t row) const { return buffers_.sums + row * pitch_; }
  uint64_t* units_of_row(int64_t row) const { return buffers_.units + row * kUnitParts; }

  const attend::Problem& p_;
  const attend::Tile& tile_;
  Span channels_;
  attend::Scores scores_;
  const attend::Buffers& buffers_;
  int64_t pitch_ = attend::pitch_for(channels_.size());
  float tops_[attend::kTileRows];
};

}  // namespace

void sum_values(const attend::Problem& p, const attend::Tile& tile, Span channels,
                const attend::Scores& scores, const attend::Buffers& buffers) {
  SecondPass(p, tile, channels, scores, buffers).run();
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
