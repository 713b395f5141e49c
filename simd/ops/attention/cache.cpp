// Brings a block of the cache into the form that the products read. Dense rows that follow each
// other are read where they lie; all others are gathered and widened first.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>

#include "simd/memory/transpose.hpp"
#include "simd/ops/attention/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::Head;
using attend::kBlockKeys;
using attend::KeySet;
using attend::Problem;
using attend::Span;

/// The rows of `count` keys from `first` on; negative for a key that has none.
void find_rows(const Problem& p, int64_t b, int64_t first, int64_t count, int64_t* rows) {
  const int64_t listed = std::min(count, p.keys - first);
  std::fill(rows + listed, rows + count, -1);
  if (!p.key_rows.present()) return std::iota(rows, rows + listed, first);
  const auto read = [&, step = p.key_rows.step()](const auto* list) {
    for (int64_t i = 0; i < listed; ++i) rows[i] = list[i * step];
  };
  const int64_t offset = offset_of(p.key_rows, b, first);
  if (p.key_rows.dtype == DType::i32) return read(&raw_at<DType::i32>(p.key_rows, offset));
  read(&raw_at<DType::i64>(p.key_rows, offset));
}

/// The row of the first of some keys of a block, if the others' rows follow it; otherwise negative.
int64_t run_of_rows(const Problem& p, int64_t b, Span keys) {
  if (keys.end > p.keys) return -1;
  if (!p.key_rows.present()) return keys.begin;
  int64_t rows[kBlockKeys];
  const int64_t count = keys.size();
  find_rows(p, b, keys.begin, count, rows);
  int64_t differences = 0;
  for (int64_t i = 0; i < count; ++i) differences |= rows[i] ^ (rows[0] + i);
  return differences == 0 ? rows[0] : -1;
}

/// `width` channels from the start of a block of Q8_0 on.
HWY_INLINE void decode_blocks(const uint8_t* blocks, int64_t width, float* to) {
  const hn::Rebind<int8_t, DF> di8;
  for (int64_t first = 0; first < width; first += attend::kBlockChannels) {
    uint16_t bits = 0;
    std::memcpy(&bits, blocks, sizeof bits);
    const VF scale = widen_f16(hn::Set(dhalf, bits));
    const auto* const bytes = reinterpret_cast<const int8_t*>(blocks + attend::kScaleBytes);
    for (int64_t i = 0; i < attend::kBlockChannels; i += lanes()) {
      const VF whole = hn::ConvertTo(df, hn::PromoteTo(di, hn::LoadU(di8, bytes + i)));
      hn::StoreU(hn::Mul(scale, whole), df, to + first + i);
    }
    blocks += attend::kBlockBytes;
  }
}

/// The offset of a channel within a row; of Q8_0, one that begins a block.
int64_t channel_offset(const Tensor& cache, int64_t channel) {
  const bool in_blocks = cache.dtype == DType::u8;
  return (in_blocks ? channel / attend::kBlockChannels * attend::kBlockBytes : channel) *
         cache.step();
}

/// Copies the `wanted` ones among some keys' rows to `staged`, and fills the others with zeros.
/// They are widened unless 16 bits will do. Meanwhile it requests the next block's rows.
Grid gather(const Problem& p, const Tensor& cache, const Head& head, int64_t block, Span keys,
            KeySet wanted, bool widens, float* staged) {
  const int64_t width = head.channels.size();
  const int64_t pitch = attend::pitch_for(width);
  const int64_t step = cache.step();
  const int64_t size = size_of(cache.dtype);
  const int64_t corner =
      offset_of(cache, head.b, head.g) + channel_offset(cache, head.channels.begin);
  const int64_t row_step = cache.strides[2];
  const int64_t row_bytes = step == 1 ? channel_offset(cache, width) * size : 0;
  int64_t rows[2 * kBlockKeys];
  find_rows(p, head.b, block * kBlockKeys, 2 * kBlockKeys, rows);
  const auto each_row = [&](const auto& move_row) HWY_ATTR {
    const auto base = reinterpret_cast<uintptr_t>(cache.data);
    for (int64_t j = keys.begin; j < keys.end; ++j) {
      if (const int64_t later = rows[j + kBlockKeys]; later >= 0) {
        const uintptr_t start = base + static_cast<uintptr_t>((corner + later * row_step) * size);
        const uintptr_t end = start + static_cast<uintptr_t>(row_bytes);
        for (uintptr_t line = start / kCacheLine * kCacheLine; line < end; line += kCacheLine) {
          prefetch<Cache::second>(line);
        }
      }
      float* const to = staged + (j - keys.begin) * pitch;
      if ((wanted >> j & 1) == 0) {
        fill_zeros(to, round_up(width, kMaxLanes));
      } else {
        move_row(corner + rows[j] * row_step, to);
      }
    }
  };
  if (cache.dtype == DType::u8) {
    each_row([&](int64_t offset, float* to) HWY_ATTR {
      if (step == 1) return decode_blocks(&raw_at<DType::u8>(cache, offset), width, to);
      for (int64_t i = 0; i < width; ++i) to[i] = attend::cached(cache, offset, i);
    });
  } else if (step != 1 || width % lanes() != 0) {
    each_row([&](int64_t offset, float* to)
                 HWY_ATTR { load_floats(run_at(cache, offset, step), to, width); });
  } else if (widens || cache.dtype == DType::f32 || width % pair_lanes() != 0) {
    with_dtype(cache.dtype, [&]<DType kType>() HWY_ATTR {
      each_row([&](int64_t offset, float* to) HWY_ATTR {
        const Raw<kType>* const from = &raw_at<kType>(cache, offset);
        for (int64_t i = 0; i < width; i += lanes()) hn::StoreU(load<kType>(from + i), df, to + i);
      });
    });
  } else {
    each_row([&](int64_t offset, float* to) HWY_ATTR {
      const uint16_t* const from = &raw_at<DType::f16>(cache, offset);
      for (int64_t i = 0; i < width; i += pair_lanes()) {
        hn::StoreU(hn::BitCast(df, hn::LoadU(du16, from + i)), df, to + i / 2);
      }
    });
    return {staged, cache.dtype, 2 * pitch};
  }
  return {staged, DType::f32, pitch};
}

/// Of a cache of floats.
Grid rows_from(const Tensor& cache, const Head& head, int64_t row) {
  return grid_at(cache, offset_of(cache, head.b, head.g, row, head.channels.begin),
                 cache.strides[2], cache.step());
}

/// The rows of some keys of a block where they lie, unless they need gathering.
std::optional<Grid> in_place(const Problem& p, const Tensor& cache, const Head& head, int64_t block,
                             Span keys) {
  if (cache.dtype == DType::u8) return std::nullopt;
  const int64_t first = block * kBlockKeys;
  const int64_t row = run_of_rows(p, head.b, {first + keys.begin, first + keys.end});
  if (row < 0) return std::nullopt;
  return rows_from(cache, head, row);
}

/// to[d][j] = from[j][d], for a multiple of kMaxLanes keys. `kPitch` is that of `to`.
template <int64_t kPitch, class T>
HWY_NOINLINE void turn_dense(const T* from, int64_t pitch, int64_t keys, int64_t depth, T* to) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int64_t kWide = kWideSquares * kSide;
  // Whole stores are faster, but need many rows in the first-level cache at once.
  if (pitch * int64_t{sizeof(T)} % attend::kCrowdedPitch != 0 && keys % kWide == 0) {
    for (int64_t j = 0; j < keys; j += kWide) {
      cover(depth, kSide, [&](int64_t d) HWY_ATTR {
        transpose_squares<kWideSquares, Whole::stores>(from + j * pitch + d, pitch,
                                                       to + d * kPitch + j, kPitch, false);
      });
    }
    return;
  }
  for (int64_t j = 0; j < keys; j += kSide) {
    cover(depth, kWideSquares * kSide, [&](int64_t d) HWY_ATTR {
      transpose_squares<kWideSquares, Whole::loads>(from + j * pitch + d, pitch,
                                                    to + d * kPitch + j, kPitch, false);
    });
  }
}

template <int64_t kPitch, class T>
void turn(const Grid& from, int64_t keys, int64_t depth, T* to) {
  if (from.step == 1 && depth * int64_t{sizeof(T)} >= 16 * kWideSquares) {
    turn_dense<kPitch>(from.element<T>(0), from.row_step, keys, depth, to);
  } else {
    copy_grid(from, {to, from.dtype, 1, kPitch}, keys, depth);
  }
}

}  // namespace

Grid load_keys(const Problem& p, const Head& head, int64_t block, KeySet wanted,
               const attend::Buffers& buffers) {
  constexpr int64_t kPanelPitch = attend::pitch_for(kBlockKeys);
  const Grid panel{buffers.panel, DType::f32, kPanelPitch};
  const int64_t depth = p.depth();
  if (depth == 0) return panel;
  const Span keys = attend::hull_of(wanted, kMaxLanes);
  const int64_t count = keys.size();
  std::optional<Grid> rows = in_place(p, p.k, head, block, keys);
  if (!rows) rows = gather(p, p.k, head, block, keys, wanted, false, buffers.staged);
  if (rows->dtype == DType::f32) {
    turn<kPanelPitch>(*rows, count, depth, buffers.panel + keys.begin);
    return panel;
  }
  const Grid turned{buffers.turned, rows->dtype, kBlockKeys};
  turn<kBlockKeys>(*rows, count, depth, turned.element<uint16_t>(0, keys.begin));
  if (head.has_few_rows()) return turned;
  load_rows(turned.at(0, keys.begin), buffers.panel + keys.begin, kPanelPitch, depth, count);
  return panel;
}

Grid load_values(const Problem& p, const Head& head, int64_t block, KeySet wanted,
                 const attend::Buffers& buffers) {
  const Span keys = attend::hull_of(wanted);
  const int64_t width = head.channels.size();
  // A gap may hold anything, and a NaN there would cost the tile a second, slower pass.
  const bool has_gaps = wanted != attend::keys_between(keys.begin, keys.end);
  const std::optional<Grid> rows = has_gaps ? std::nullopt : in_place(p, p.v, head, block, keys);
  const bool widens = !head.has_few_rows();
  if (!rows) return gather(p, p.v, head, block, keys, wanted, widens, buffers.staged);
  if (!widens && rows->step == 1 && width % lanes() == 0) return *rows;
  const int64_t pitch = attend::pitch_for(width);
  load_rows(*rows, buffers.staged, pitch, keys.size(), width);
  return {buffers.staged, DType::f32, pitch};
}

attend::Ahead next_block(const Problem& p, const Tensor& cache, const Head& head, int64_t block) {
  const int64_t key = (block + 1) * kBlockKeys;
  const int64_t row = key < p.keys && cache.dtype != DType::u8 ? p.row_of(head.b, key) : -1;
  if (row < 0 || cache.step() != 1 || head.channels.size() == 0) return {};
  const Grid rows = rows_from(cache, head, row);
  return {reinterpret_cast<uintptr_t>(rows.data), rows.row_step_bytes(),
          head.is_alone && rows.row_step_bytes() % attend::kCrowdedPitch != 0};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
