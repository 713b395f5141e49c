// Cuts a call into tiles, and shares them among threads.

#include <algorithm>
#include <cstdlib>

#include "carver.hpp"
#include "simd/ops/attention/gpu_orders/tiles.hpp"
#include "simd/ops/attention/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::kBlockKeys;
using attend::kProductGroup;
using attend::Problem;
using attend::Span;
using attend::Tile;

/// Very long sequences get smaller tiles, so that a tile's scores are about this many.
constexpr int64_t kTileScores = int64_t{1} << 21;
/// A call counts as decoding if a key head has at most this many rows. They all fit any tile.
constexpr int64_t kStepRows = 4 * kProductGroup;
/// Up to this many key heads in the batch, threads may have to share one.
constexpr int64_t kMostSharedHeads = 64;
/// Nor do they if all heads have more scores than this, which would have to be kept at once.
constexpr int64_t kMostSharedScores = int64_t{1} << 24;
/// They share its channels in slices that fill a cache line in 16 bits, or a Q8_0 block.
constexpr int64_t kSliceChannels = attend::kBlockChannels;

/// Of one block's product for so many rows and channels, in copies of an element.
int64_t block_cost(int64_t rows, int64_t channels) {
  return saturating_product(kBlockKeys / 4 * (rows + 4), channels + 8);
}

/// The sizes of a call's work.
struct Plan {
  explicit Plan(const Problem& p)
      : groups(p.k.shape[1]),
        heads(p.k.shape[0] * groups),
        rows(p.queries() * p.group),
        blocks(ceil_div(p.keys, kBlockKeys)),
        channels(p.depth() + p.channels()) {
    const int64_t room = std::clamp(kTileScores / (p.keys + 1) / kProductGroup * kProductGroup,
                                    kStepRows, attend::kTileRows);
    const bool interleave =
        groups > 1 && p.k.shape[2] > 1 && std::abs(p.k.strides[1]) < std::abs(p.k.strides[2]);
    if (is_step() && interleave) tile_heads = std::min(groups, room / rows);
    tile_rows = std::min(room, rows * tile_heads);
  }

  bool is_step() const { return rows <= kStepRows; }
  bool may_share() const {
    return is_step() && heads <= kMostSharedHeads && blocks > 1 &&
           heads * rows * blocks * kBlockKeys <= kMostSharedScores;
  }
  /// Of both passes for some rows of one key head.
  int64_t cost_of(int64_t count) const {
    return saturating_product(blocks + 1, block_cost(count, channels));
  }

  int64_t groups;  // The key heads of a sequence.
  int64_t heads;   // Those of the whole batch.
  int64_t rows;    // Of one of them.
  int64_t blocks;
  int64_t channels;        // Of a key and its value.
  int64_t tile_heads = 1;  // The most of a tile.
  int64_t tile_rows;       // Likewise.
};

attend::Scores take_scores(Carver<>& carver, int64_t count) {
  return {carver.take<attend::KeySet>(count), carver.take(count), carver.take(count, kBlockKeys)};
}

struct Memory {
  Memory(const Problem& p, const Plan& plan, std::byte* memory)
      : carver(memory),
        buffers{carver.take(plan.tile_rows, attend::pitch_for(p.depth())),
                carver.take(kBlockKeys, attend::pitch_for(std::max(p.depth(), p.channels()))),
                carver.take(p.depth(), kBlockKeys / 2),
                carver.take(p.depth() + 1, attend::pitch_for(kBlockKeys)),
                carver.take(kProductGroup, kBlockKeys),
                carver.take<uint64_t>(plan.tile_rows, kMaxLanes / 2),
                carver.take(plan.tile_rows, attend::pitch_for(p.channels()))},
        scores(take_scores(carver, plan.blocks * plan.tile_rows)) {}

  Carver<> carver;
  attend::Buffers buffers;
  attend::Scores scores;
};

void run_tile(const Problem& p, const Tile& tile, const Memory& memory) {
  find_scores(p, tile, tile.blocks, memory.scores, memory.buffers);
  sum_values(p, tile, {0, p.channels()}, memory.scores, memory.buffers);
}

/// Threads take whole tiles, each with some queries of one key head.
void run_prompt(const Problem& p, const Plan& plan, const Launch& launch) {
  const int workers = launch.workers_for(plan.heads * plan.rows, plan.cost_of(1) / 5 + 1);
  // Enough tiles for the workers to finish together, although each has to load the keys again.
  const int64_t enough =
      workers == 1 ? 1 : ceil_div((plan.rows >= attend::kTileRows ? 4 : 1) * workers, plan.heads);
  const int64_t wanted =
      std::max(ceil_div(plan.rows, plan.tile_rows), std::min(enough, plan.rows / attend::kFewRows));
  const int64_t rows =
      std::min(plan.tile_rows, round_up(ceil_div(plan.rows, wanted), kProductGroup));
  const int64_t tiles = ceil_div(plan.rows, rows);
  for_each_range(launch, plan.heads * tiles, plan.cost_of(rows),
                 [&](int64_t begin, int64_t end, int worker) {
                   const Memory memory(p, plan, launch.worker_scratch(worker));
                   for (int64_t item = begin; item < end; ++item) {
                     const int64_t g = item / tiles % plan.groups;
                     // Late and early queries take turns, since the late ones see more keys.
                     const int64_t turn = item % tiles;
                     const int64_t first = (turn % 2 == 0 ? tiles - 1 - turn / 2 : turn / 2) * rows;
                     run_tile(p,
                              {p,
                               item / tiles / plan.groups,
                               {g, g + 1},
                               {first, std::min(first + rows, plan.rows)}},
                              memory);
                   }
                 });
}

/// Threads take whole key heads.
void run_step(const Problem& p, const Plan& plan, const Launch& launch) {
  const auto body = [&](int64_t begin, int64_t end, int worker) {
    const Memory memory(p, plan, launch.worker_scratch(worker));
    while (begin < end) {
      const int64_t g = begin % plan.groups;
      const int64_t count = std::min({plan.tile_heads, plan.groups - g, end - begin});
      run_tile(p, {p, begin / plan.groups, {g, g + count}, {0, plan.rows}}, memory);
      begin += count;
    }
  };
  for_each_range(launch, plan.heads, plan.cost_of(plan.rows), body, plan.tile_heads);
}

/// Threads share the key heads of a step: the first pass by blocks, and the second by channels.
/// Both go head by head, so that most scores stay in the cache of the thread that wrote them.
void run_shared_step(const Problem& p, const Plan& plan, const Launch& launch) {
  Carver carver(launch.shared_scratch);
  const attend::Scores scores = take_scores(carver, plan.heads * plan.blocks * plan.rows);
  // Calls pass(tile, its scores, buffers, run) for runs of the `parts` that each head has.
  const auto share = [&](int64_t parts, int64_t cost, int64_t grain, const auto& pass) {
    const auto body = [&](int64_t begin, int64_t end, int worker) {
      const Memory memory(p, plan, launch.worker_scratch(worker));
      for (int64_t head = begin / parts; head * parts < end; ++head) {
        const int64_t g = head % plan.groups;
        const Span run{std::max<int64_t>(begin - head * parts, 0),
                       std::min(end - head * parts, parts)};
        pass(Tile(p, head / plan.groups, {g, g + 1}, {0, plan.rows}),
             scores + head * plan.blocks * plan.rows, memory.buffers, run);
      }
    };
    for_each_range(launch, plan.heads * parts, cost, body, grain);
  };
  const Span blocks = Tile(p, 0, {0, 1}, {0, plan.rows}).blocks;
  share(blocks.size(), block_cost(plan.rows, p.depth()), 16,
        [&](const Tile& tile, const auto& own, const auto& buffers, Span run) {
          find_scores(p, tile, {blocks.begin + run.begin, blocks.begin + run.end}, own, buffers);
        });
  // Each piece of a head computes its weights again, so there are no more pieces than workers.
  share(std::max<int64_t>(ceil_div(p.channels(), kSliceChannels), 1),
        blocks.size() * block_cost(plan.rows, kSliceChannels), kOneRangeEach,
        [&](const Tile& tile, const auto& own, const auto& buffers, Span run) {
          const int64_t end = std::min(run.end * kSliceChannels, p.channels());
          sum_values(p, tile, {run.begin * kSliceChannels, end}, own, buffers);
        });
}

}  // namespace

Scratch scratch(const AttentionArgs& args) {
  if (args.order != AttentionOrder::portable) return scratch_in_gpu_order(args);
  const Problem p(args);
  const Plan plan(p);
  Carver shared(nullptr);
  if (plan.may_share()) take_scores(shared, plan.heads * plan.blocks * plan.rows);
  return {shared.bytes(), Memory(p, plan, nullptr).carver.bytes()};
}

void run(const AttentionArgs& args, const Launch& launch) {
  if (args.order != AttentionOrder::portable) return run_in_gpu_order(args, launch);
  const Problem p(args);
  const Plan plan(p);
  if (!plan.is_step()) return run_prompt(p, plan, launch);
  if (plan.may_share()) {
    const int workers =
        launch.workers_for(plan.heads * plan.blocks, block_cost(plan.rows, plan.channels) / 2);
    // Sharing costs a second round of tasks, and moves scores between cores.
    if (workers >= 2 * plan.heads) return run_shared_step(p, plan, launch);
  }
  run_step(p, plan, launch);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
