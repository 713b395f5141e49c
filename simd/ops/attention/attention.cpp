// Cuts a call into tiles, and shares them among threads.

#include <algorithm>

#include "carver.hpp"
#include "simd/ops/attention/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::kBlockKeys;
using attend::kProductGroup;
using attend::Problem;
using attend::Tile;

/// Very long sequences get smaller tiles, so that a tile's scores are about this many.
constexpr int64_t kTileScores = int64_t{1} << 21;
/// Up to this many key heads in the batch, threads may have to share one.
constexpr int64_t kMostSharedHeads = 64;
/// Threads share a tile's channels in slices that fill a cache line in 16 bits, or a Q8_0 block.
constexpr int64_t kSliceChannels = attend::kBlockChannels;

/// The sizes of a call's work.
struct Plan {
  explicit Plan(const Problem& p)
      : heads(p.k.shape[0] * p.k.shape[1]),
        rows(p.queries() * p.group),
        blocks(ceil_div(p.keys, kBlockKeys)),
        most_rows(
            std::min(rows, std::clamp(kTileScores / (p.keys + 1) / kProductGroup * kProductGroup,
                                      4 * kProductGroup, attend::kTileRows))),
        may_share(rows <= 2 * attend::kFewRows && heads <= kMostSharedHeads && blocks > 1) {}

  int64_t heads;  // The key heads of the whole batch.
  int64_t rows;   // Of one of them.
  int64_t blocks;
  int64_t most_rows;  // Of a tile.
  bool may_share;     // Whether there is scratch space for threads to share the tiles.
};

attend::Scores take_scores(Carver<>& carver, int64_t count) {
  return {carver.take<attend::KeySet>(count), carver.take(count), carver.take(count, kBlockKeys)};
}

struct Memory {
  Memory(const Problem& p, const Plan& plan, std::byte* memory)
      : carver(memory),
        buffers{carver.take(plan.most_rows, attend::pitch_for(p.depth())),
                carver.take(kBlockKeys, attend::pitch_for(std::max(p.depth(), p.channels()))),
                carver.take(p.depth(), kBlockKeys / 2),
                carver.take(p.depth() + 1, attend::pitch_for(kBlockKeys)),
                carver.take(kProductGroup, kBlockKeys),
                carver.take<uint64_t>(plan.most_rows, kMaxLanes / 2),
                carver.take(plan.most_rows, attend::pitch_for(p.channels()))},
        scores(take_scores(carver, plan.blocks * plan.most_rows)) {}

  Carver<> carver;
  attend::Buffers buffers;
  attend::Scores scores;
};

/// Of one block's product for so many rows and channels, in copies of an element.
int64_t block_cost(int64_t rows, int64_t channels) {
  return saturating_product(kBlockKeys * (rows + 4) / 4, channels + 8);
}

/// Each thread takes whole tiles.
void run_tiles(const Problem& p, const Plan& plan, int workers, const Launch& launch) {
  // Enough tiles for the workers to finish together, but each has to load the keys again.
  int64_t tiles = ceil_div(plan.rows, plan.most_rows);
  if (workers > 1) {
    const int64_t enough =
        ceil_div(plan.rows >= 8 * attend::kFewRows ? 4 * workers : workers, plan.heads);
    tiles = std::max(tiles, std::min(enough, plan.rows / attend::kFewRows));
  }
  const int64_t rows =
      std::min(plan.most_rows, round_up(ceil_div(plan.rows, tiles), kProductGroup));
  tiles = ceil_div(plan.rows, rows);
  const int64_t cost =
      saturating_product(plan.blocks + 1, block_cost(rows, p.depth() + p.channels()));
  for_each_range(launch, plan.heads * tiles, cost, [&](int64_t begin, int64_t end, int worker) {
    const Memory memory(p, plan, launch.worker_scratch(worker));
    for (int64_t item = begin; item < end; ++item) {
      const int64_t head = item / tiles;
      // Late and early queries take turns, since the late ones see more keys.
      const int64_t turn = item % tiles;
      const int64_t first = (turn % 2 == 0 ? tiles - 1 - turn / 2 : turn / 2) * rows;
      const Tile tile(p, head / p.k.shape[1], head % p.k.shape[1], first,
                      std::min(rows, plan.rows - first));
      find_scores(p, tile, tile.blocks, memory.scores, memory.buffers);
      sum_values(p, tile, {0, p.channels()}, memory.scores, memory.buffers);
    }
  });
}

/// Each key head is one tile. Threads share the first pass by blocks, and the second by channels.
void run_shared(const Problem& p, const Plan& plan, const Launch& launch) {
  Carver carver(launch.shared_scratch);
  const attend::Scores scores = take_scores(carver, plan.heads * plan.blocks * plan.rows);
  // Calls pass(tile, its scores, buffers, parts) for runs of the `parts` of each tile.
  const auto share = [&](int64_t parts, int64_t cost, int64_t grain, const auto& pass) {
    const auto body = [&](int64_t begin, int64_t end, int worker) {
      const Memory memory(p, plan, launch.worker_scratch(worker));
      for (int64_t head = begin / parts; head * parts < end; ++head) {
        const Tile tile(p, head / p.k.shape[1], head % p.k.shape[1], 0, plan.rows);
        pass(tile, scores + head * plan.blocks * plan.rows, memory.buffers,
             attend::Span{std::max<int64_t>(begin - head * parts, 0),
                          std::min(end - head * parts, parts)});
      }
    };
    for_each_range(launch, plan.heads * parts, cost, body, grain);
  };
  const attend::Span blocks = Tile(p, 0, 0, 0, plan.rows).blocks;
  const int64_t count = std::max<int64_t>(blocks.end - blocks.begin, 1);
  share(count, block_cost(plan.rows, p.depth()), 16,
        [&](const Tile& tile, const auto& own, const auto& buffers, attend::Span parts) {
          find_scores(p, tile,
                      {blocks.begin + parts.begin, std::min(blocks.begin + parts.end, blocks.end)},
                      own, buffers);
        });
  // Each slice of a tile computes its weights again, so a worker's slices stay together.
  share(std::max<int64_t>(ceil_div(p.channels(), kSliceChannels), 1),
        count * block_cost(plan.rows, kSliceChannels), kOneRangeEach,
        [&](const Tile& tile, const auto& own, const auto& buffers, attend::Span parts) {
          sum_values(
              p, tile,
              {parts.begin * kSliceChannels, std::min(parts.end * kSliceChannels, p.channels())},
              own, buffers);
        });
}

}  // namespace

Scratch scratch(const AttentionArgs& args) {
  const Problem p(args);
  const Plan plan(p);
  Carver shared(nullptr);
  if (plan.may_share) take_scores(shared, plan.heads * plan.blocks * plan.rows);
  return {shared.bytes(), Memory(p, plan, nullptr).carver.bytes()};
}

void run(const AttentionArgs& args, const Launch& launch) {
  const Problem p(args);
  const Plan plan(p);
  const int workers = launch.workers_for(
      saturating_product(plan.heads, plan.blocks + plan.rows),
      saturating_product(plan.blocks, block_cost(plan.rows, p.depth() + p.channels())) /
              (plan.blocks + plan.rows) +
          1);
  // Whole tiles would leave the workers idle for more than an eighth of the time.
  const bool is_uneven = 8 * plan.heads < 7 * round_up(plan.heads, workers);
  if (plan.may_share && is_uneven) return run_shared(p, plan, launch);
  run_tiles(p, plan, workers, launch);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
