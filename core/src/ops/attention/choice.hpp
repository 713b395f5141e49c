#pragma once

// Which calls each GPU order takes, and the kernel, block and splits that it then runs with. The
// rules are those of PyTorch 2.11 and cuDNN 9.19 on an H100.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "dtype_dispatch.hpp"
#include "lastbit/attention.hpp"
#include "launch.hpp"

namespace lastbit::detail::attend {

inline constexpr int kLeastBlock = 16;
inline constexpr int kMostBlock = 256;
inline constexpr int kMostSplits = 128;
/// Of a key or a value, in every kernel but `efficient`.
inline constexpr int kMostHeadSize = 256;
inline constexpr int kMostSplitLanes = 32;

/// All that the shape decides.
struct Choice {
  AttentionOrder kernel;  // Never `portable`, `stock` or `cudnn`.
  int block;              // The keys that share a maximum.
  int splits = 1;         // The parts that share the blocks, and are joined at the end.
  int lanes = 1;          // The accumulators in which `flash` adds up its splits' denominators.
};

/// The lengths of a call whose shapes have been checked.
struct Lengths {
  int64_t batch, heads, key_heads, queries, keys, depth, channels;

  static constexpr Lengths of(const AttentionArgs& a) {
    return {a.q.shape[0], a.q.shape[1], a.k.shape[1], a.q.shape[2],
            a.k.shape[2], a.q.shape[3], a.v.shape[3]};
  }
  constexpr int64_t widest() const { return std::max(depth, channels); }
  /// For one query: the tiles of so many heads that read the same keys.
  constexpr int64_t tiles_of_heads(int64_t size) const {
    return saturating_product(saturating_product(batch, key_heads),
                              ceil_div(heads / std::max<int64_t>(key_heads, 1), size));
  }
};

inline constexpr int64_t kMultiprocessors = 132;

constexpr bool is_cudnn_kernel(AttentionOrder order) {
  return order == AttentionOrder::cudnn_prefill || order == AttentionOrder::cudnn_short ||
         order == AttentionOrder::cudnn_long;
}

/// What every GPU order needs and the call lacks, or null.
inline const char* common_need(const AttentionArgs& a) {
  if (a.k.dtype != a.q.dtype || a.v.dtype != a.q.dtype) return "q, k and v of one dtype";
  if (a.mask.present() && a.mask.dtype != DType::boolean && a.mask.dtype != a.q.dtype) {
    return "a mask that is boolean or has q's dtype";
  }
  if (a.key_rows.present() || a.slopes.present() || a.sinks.present() || a.soft_cap) {
    return "a call without key_rows, slopes, sinks and soft_cap";
  }
  if (a.q.width() == 0 || a.v.width() == 0) return "heads of at least one channel";
  return a.scale.value_or(1) > 0 ? nullptr : "a positive scale";
}

/// What an order needs and the call lacks, or null if the order takes the call.
inline const char* own_need(AttentionOrder order, const AttentionArgs& a) {
  using enum AttentionOrder;
  if (order == portable) return nullptr;
  if (const char* need = common_need(a)) return need;
  const Lengths n = Lengths::of(a);
  if (!is_cudnn_kernel(order) && order != triton) {
    if (a.offset != 0 || a.window) return "a call without offset and window";
    if (n.keys == 0) return "a key";
  }
  if (order == stock) return nullptr;
  if (order == efficient) {
    if (n.heads != n.key_heads) return "a key head for each query head";
    return (n.depth | n.channels) % (16 / size_of(a.q.dtype)) == 0
               ? nullptr
               : "heads of a multiple of 16 bytes";
  }
  if (!k16BitFloats.has(a.q.dtype)) return "f16 or bf16";
  if (n.widest() > kMostHeadSize) return "heads of at most 256 channels";
  if (order == flash || order == triton) {
    if (a.mask.present()) return "a call without a mask";
    if (order == triton) return nullptr;
    if (n.depth != n.channels) return "keys and values of one width";
    return !a.causal || n.queries == n.keys ? nullptr : "as many queries as keys, if it is causal";
  }
  if (order == cudnn && n.keys == 1) return "more than one key";
  return (n.depth | n.channels) % 8 == 0 ? nullptr : "heads of a multiple of 8 channels";
}

/// The same, but `stock` also needs one of the kernels that PyTorch chooses among.
inline const char* unmet_need(AttentionOrder order, const AttentionArgs& a) {
  using enum AttentionOrder;
  const char* const need = own_need(order, a);
  if (need != nullptr || order != stock) return need;
  const bool is_fused = !own_need(cudnn, a) || !own_need(flash, a) || !own_need(efficient, a);
  return is_fused ? nullptr : "a call that PyTorch fuses";
}

constexpr int long_splits(const Lengths& n) {
  const int64_t tiles = n.tiles_of_heads(16);
  int splits = 1;
  if (n.keys <= 512 || 2 * tiles > kMultiprocessors) return splits;
  while (splits < 64 && splits * tiles < kMultiprocessors && int64_t{254} * splits < n.keys) {
    splits *= 2;
  }
  return splits;
}

/// Nearly the fewest splits that fill the GPU's last wave of tiles as well as any number does.
constexpr int flash_splits(const Lengths& n, int block) {
  constexpr int64_t kWave = 2 * kMultiprocessors;
  const int64_t tiles = n.queries == 1 ? n.tiles_of_heads(64)
                                       : saturating_product(saturating_product(n.batch, n.heads),
                                                            ceil_div(n.queries, 64));
  if (tiles == 0 || 5 * tiles >= 4 * kWave) return 1;
  const int64_t blocks = ceil_div(n.keys, block);
  const auto score = [&](int splits) {
    if (splits > 1 && ceil_div(blocks, splits) == ceil_div(blocks, splits - 1)) return 0.0;
    const float waves = static_cast<float>(tiles * splits) / static_cast<float>(kWave);
    return static_cast<double>(waves / static_cast<float>(ceil_div(tiles * splits, kWave)));
  };
  double best = 0;
  for (int splits = 1; splits <= std::min<int64_t>(blocks, kMostSplits); ++splits) {
    best = std::max(best, score(splits));
  }
  int splits = 1;
  while (score(splits) < 0.85 * best) ++splits;
  return splits;
}

constexpr Choice flash_choice(const Lengths& n, std::optional<int64_t> given_splits) {
  const int split_block = n.depth <= 64 ? 256 : (n.depth <= 128 ? 128 : 64);
  const int splits = given_splits ? static_cast<int>(*given_splits) : flash_splits(n, split_block);
  if (splits == 1) return {AttentionOrder::flash, n.depth <= 64 ? 128 : 64};
  constexpr int kLanesBySize[] = {8, 16, 8, 32, 16, 16, 32, 32};
  return {AttentionOrder::flash, split_block, splits, kLanesBySize[(n.depth - 1) / 32]};
}

constexpr AttentionOrder cudnn_kernel(const Lengths& n, bool causal) {
  if (n.queries != 1) return AttentionOrder::cudnn_prefill;
  if (causal) return AttentionOrder::cudnn_short;  // The query sees one key.
  const int64_t most_short = saturating_product(n.batch, n.heads) > kMultiprocessors ? 128 : 256;
  return n.keys <= most_short ? AttentionOrder::cudnn_short : AttentionOrder::cudnn_long;
}

/// For a call that its order takes, unless that is `portable`.
inline Choice choose(const AttentionArgs& a) {
  using enum AttentionOrder;
  const Lengths n = Lengths::of(a);
  AttentionOrder order = a.order;
  if (order == stock)
    order = !unmet_need(cudnn, a) ? cudnn : (!unmet_need(flash, a) ? flash : efficient);
  if (order == cudnn) order = cudnn_kernel(n, a.causal);
  if (order == flash) return flash_choice(n, a.splits);
  if (order == efficient) return {order, n.widest() <= 64 ? 64 : 128};
  if (order == triton) return {order, static_cast<int>(a.block.value_or(64))};
  if (order == cudnn_short) return {order, n.keys <= 32 ? 32 : 64};
  return {order, 128,
          order == cudnn_long ? static_cast<int>(a.splits.value_or(long_splits(n))) : 1};
}

}  // namespace lastbit::detail::attend
