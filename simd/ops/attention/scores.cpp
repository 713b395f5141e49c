// The first pass: a tile's scores, and the largest of each row in each block.

#include <utility>

#include "simd/math/functions.hpp"
#include "simd/ops/attention/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::kBlockKeys;
using attend::KeySet;
using attend::Problem;
using attend::Span;
using attend::Tile;

/// The products of some rows with the vectors of keys that they see.
void multiply_keys(const Problem& p, const float* queries, int64_t rows, const Grid& keys,
                   KeySet seen, attend::Ahead ahead, float* products) {
  const Span span = attend::hull_of(seen, lanes());
  attend::Product product{queries,
                          attend::pitch_for(p.depth()),
                          keys.at(0, span.begin),
                          products + span.begin,
                          kBlockKeys,
                          rows,
                          p.depth(),
                          span.size(),
                          true,
                          ahead};
  if (ahead.address == 0) return multiply(product);
  // A step requests as many channels of one later key as it reads keys, so 64 steps do 64 channels.
  for (int64_t left = p.depth(); left > 0; left -= kBlockKeys) {
    product.depth = std::min(left, kBlockKeys);
    multiply(product);
    product.from_zero = false;
    product.left += product.depth;
    product.right = product.right.at(product.depth);
    product.ahead.address += static_cast<uintptr_t>(kBlockKeys * size_of(p.k.dtype));
  }
}

/// Turns a row's products into scores, and returns the largest. `score(i, products)` gives those
/// of the vector at key `i`, as if all were visible.
template <class Score>
HWY_INLINE float finish_row(float* x, KeySet visible, const Score& score) {
  const VF hidden = splat(-infinity());
  const VU lane_bits = hn::Shl(hn::Set(du, 1), hn::Iota(du, 0));
  VF top = hidden;
  auto has_nan = hn::MaskFalse(df);
  const auto each_pair = [&](const auto& shown) HWY_ATTR {
    for (int64_t i = 0; i < kBlockKeys; i += pair_lanes()) {
      const VF low = shown(i, score(i, hn::LoadU(df, x + i)));
      const VF high = shown(i + lanes(), score(i + lanes(), hn::LoadU(df, x + i + lanes())));
      hn::StoreU(low, df, x + i);
      hn::StoreU(high, df, x + i + lanes());
      top = hn::Max(top, hn::Max(low, high));
      has_nan = hn::Or(has_nan, hn::IsEitherNaN(low, high));
    }
  };
  if (visible == ~KeySet{0}) {
    each_pair([](int64_t, VF scores) HWY_ATTR { return scores; });
  } else {
    each_pair([&](int64_t i, VF scores) HWY_ATTR {
      const VU bits = hn::Set(du, static_cast<uint32_t>(visible >> i));
      return hn::IfThenElse(hn::RebindMask(df, hn::TestBit(bits, lane_bits)), scores, hidden);
    });
  }
  return hn::AllFalse(df, has_nan) ? hn::ReduceMax(df, top) : infinity();
}

/// What the slope multiplies: a row's piece of the mask, or minus its distances from the keys.
void load_bias(const Problem& p, const Tile& tile, int64_t row, int64_t block, float* bias) {
  const int64_t first = block * kBlockKeys;
  const int64_t m = tile.queries[row];
  if (p.adds_mask()) {
    const int64_t offset = offset_of(p.mask, tile.b, tile.heads[row], m, first);
    return load_floats(run_at(p.mask, offset, p.mask.strides[3]), bias,
                       std::min(kBlockKeys, p.keys - first));
  }
  for (int64_t i = 0; i < kBlockKeys; i += lanes()) {
    const VI distance =
        hn::Sub(hn::Set(di, static_cast<int32_t>(m + p.offset - first - i)), hn::Iota(di, 0));
    hn::StoreU(hn::Neg(hn::Abs(hn::ConvertTo(df, distance))), df, bias + i);
  }
}

/// `finish_row` for some rows of the tile. `scores` is at the tile's row 0.
void finish_rows(const Problem& p, const Tile& tile, Span rows, int64_t block, bool is_biased,
                 const attend::Scores& scores, float* bias) {
  VF factor = splat(p.scale);
  if (p.soft_cap != 0) {
    float* const x = (scores + rows.begin).values;
    map(x, x, rows.size() * kBlockKeys,
        [&](VF product) HWY_ATTR { return hn::Mul(product, factor); });
    apply(Function::tanh_precise, x, x, rows.size() * kBlockKeys);
    factor = splat(p.soft_cap);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const KeySet visible = scores.visible[row];
    float* const x = (scores + row).values;
    if (visible == 0) continue;
    if (is_biased) {
      load_bias(p, tile, row, block, bias);
      const VF slope = splat(p.slope_of(tile.heads[row]));
      scores.tops[row] = finish_row(x, visible, [&](int64_t i, VF product) HWY_ATTR {
        return hn::MulAdd(slope, hn::LoadU(df, bias + i), hn::Mul(product, factor));
      });
    } else {
      scores.tops[row] = finish_row(
          x, visible, [&](int64_t, VF product) HWY_ATTR { return hn::Mul(product, factor); });
    }
  }
}

}  // namespace

void find_scores(const Problem& p, const Tile& tile, Span blocks, const attend::Scores& scores,
                 const attend::Buffers& buffers) {
  const int64_t pitch = attend::pitch_for(p.depth());
  for (int64_t row = 0; row < tile.rows && p.depth() > 0; ++row) {
    const int64_t offset = offset_of(p.q, tile.b, tile.heads[row], tile.queries[row]);
    copy(run_at(p.q, offset, p.q.step()), {buffers.queries + row * pitch, DType::f32}, p.depth());
  }
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    const attend::Scores own = scores + (block - tile.blocks.begin) * tile.rows;
    const bool is_biased = find_visible(p, tile, block, own.visible) || p.slopes.present();
    for (int64_t index = 0; index < tile.key_heads; ++index) {
      const attend::Head head = tile.head(index, {0, p.depth()});
      const KeySet wanted = attend::union_of(own.visible, head.rows);
      if (wanted == 0) continue;
      const Grid keys = load_keys(p, head, block, wanted, buffers);
      attend::Ahead ahead = next_block(p, p.k, head, block);
      attend::for_each_group(head.rows, [&](Span rows) HWY_ATTR {
        const KeySet seen = attend::union_of(own.visible, rows);
        if (seen == 0) return;
        multiply_keys(p, buffers.queries + rows.begin * pitch, rows.size(), keys, seen,
                      std::exchange(ahead, {}), (own + rows.begin).values);
        finish_rows(p, tile, rows, block, is_biased, own, buffers.weights);
      });
    }
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
