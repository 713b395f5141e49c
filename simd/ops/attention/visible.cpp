// Which keys of a block each row of a tile sees.

#include <cstring>

#include "simd/ops/attention/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::kBlockKeys;
using attend::KeySet;

struct MaskPiece {
  KeySet visible;
  KeySet nonzero;
};

/// Of `count` elements, which are compared as integers.
template <class T>
HWY_INLINE MaskPiece scan(const T* mask, int64_t step, int64_t count, T hidden) {
  T dense[kBlockKeys];
  if (step != 1 || count < kBlockKeys) {
    for (int64_t i = 0; i < kBlockKeys; ++i) dense[i] = i < count ? mask[i * step] : hidden;
    mask = dense;
  }
  const hn::CappedTag<T, kBlockKeys> d;
  const auto differs = [&](auto values, T from) HWY_ATTR {
    KeySet bits = 0;
    hn::StoreMaskBits(d, hn::Ne(values, hn::Set(d, from)), reinterpret_cast<uint8_t*>(&bits));
    return bits;
  };
  MaskPiece piece{};
  for (size_t i = 0; i < kBlockKeys; i += hn::Lanes(d)) {
    const auto values = hn::LoadU(d, mask + i);
    piece.visible |= differs(values, hidden) << i;
    piece.nonzero |= differs(values, 0) << i;
  }
  return piece;
}

HWY_INLINE MaskPiece scan(const Tensor& mask, int64_t offset, int64_t count) {
  const auto of = [&]<class T>(T hidden) HWY_ATTR {
    return scan(static_cast<const T*>(mask.data) + offset, mask.strides[3], count, hidden);
  };
  static_assert(kMasks == DTypeSet{DType::boolean, DType::f32, DType::f16, DType::bf16});
  if (mask.dtype == DType::boolean) return {of(uint8_t{0}).visible, 0};
  if (mask.dtype == DType::f32) return of(kSignBit | kInfinityBits);
  return of(mask.dtype == DType::f16 ? uint16_t{0xFC00} : uint16_t{0xFF80});
}

}  // namespace

bool find_visible(const attend::Problem& p, const attend::Tile& tile, int64_t block,
                  KeySet* visible) {
  const int64_t first = block * kBlockKeys;
  const int64_t count = std::min(kBlockKeys, p.keys - first);
  KeySet listed = ~KeySet{0};
  for (int64_t i = 0; p.key_rows.present() && i < count; ++i) {
    listed ^= KeySet{get_index(p.key_rows, tile.b, first + i) < 0} << i;
  }
  const bool heads_agree = p.mask.strides[1] == 0;
  KeySet biased = 0;
  KeySet keys = 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t m = tile.queries[row];
    if (row == 0 || m != tile.queries[row - 1] || !heads_agree) {
      const attend::Span span = p.span_of(m);
      keys = listed & attend::keys_between(span.begin - first, span.end - first);
      if (p.mask.present() && keys != 0) {
        const MaskPiece piece =
            scan(p.mask, offset_of(p.mask, tile.b, tile.heads[row], m, first), count);
        keys &= piece.visible;
        biased |= keys & piece.nonzero;
      }
    }
    visible[row] = keys;
  }
  return biased != 0;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
