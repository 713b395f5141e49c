// Chooses attention's kernels. For the GPU orders, the definition itself serves whatever Hopper's
// tensor cores have not: other cards, float32, and the queries that came out with a NaN.

#include "carver.hpp"
#include "gpu/ops/attention/job.cuh"

namespace lastbit::detail::gpu {
namespace {

using attend::Query;

constexpr int kWarps = 4;
/// Without parts, a warp keeps so many channels at a time, in one or two slots.
constexpr int kChannels = attend::kMostHeadSize;

struct Warp {
  static constexpr int kSize = kWarp;
  static LASTBIT_DEVICE int index() { return lane_index(); }
  static LASTBIT_DEVICE void meet() { __syncwarp(); }
};

LASTBIT_DEVICE bool has_nan(const AttentionJob& job, int64_t row) {
  const RowOf y(job.p.y, row);
  bool found = false;
  for (int64_t e = 0; e < job.p.channels(); e += job.has_parts() ? 1 : kFlaggedChannels) {
    found |= is_nan(y(e));
  }
  return found;
}

/// A warp takes one query. If it only `repairs`, it takes those among 32 that have a NaN.
__global__ void __launch_bounds__(kWarps* kWarp)
    definition_kernel(LASTBIT_IN_PLACE AttentionJob job, bool repairs) {
  __shared__ float blocks[kWarps][attend::kMostBlock];
  __shared__ float slots[kWarps][2 * kChannels];
  __shared__ attend::Tally tallies[kWarps];
  const unsigned warp = threadIdx.x / kWarp;
  const int64_t first = thread_index() / kWarp * (repairs ? kWarp : 1);
  const int64_t own = first + lane_index();
  const bool is_wanted = own < job.p.q.rows() && (repairs ? has_nan(job, own) : own == first);
  for (unsigned wanted = __ballot_sync(kWholeWarp, is_wanted); wanted != 0; wanted &= wanted - 1) {
    const int64_t row = first + __ffs(static_cast<int>(wanted)) - 1;
    attend::Workspace space{blocks[warp], tallies + warp, slots[warp]};
    if (job.has_parts()) space = {blocks[warp], job.tallies_of(row), job.slots_of(row)};
    for (int64_t e = 0; e < job.p.channels(); e += kChannels) {
      attend::attend_in_blocks<Warp>(Query::of_row(job.p, job.r, row),
                                     {e, least(e + kChannels, job.p.channels())}, space);
      __syncwarp();
    }
  }
}

/// A thread joins the parts of one channel.
__global__ void __launch_bounds__(kBlock) join_kernel(LASTBIT_IN_PLACE AttentionJob job) {
  const int64_t row = thread_index() / job.p.channels();
  const int64_t e = thread_index() % job.p.channels();
  if (row >= job.p.q.rows()) return;
  const attend::FloatSlots slots{job.r, job.slots_of(row), job.p.channels(), e, e + 1, 1};
  Query::of_row(job.p, job.r, row).store(attend::finish(job.r, job.tallies_of(row), slots), slots);
}

/// Returns the bytes that it took.
size_t take_scratch(AttentionJob& job, void* memory) {
  if (!job.has_parts()) return 0;
  Carver carver(static_cast<std::byte*>(memory));
  job.slots = carver.take(job.p.q.rows(), job.r.slots() * job.p.channels());
  job.tallies = carver.take<attend::Tally>(job.p.q.rows(), job.r.splits);
  return carver.bytes();
}

}  // namespace

size_t scratch(const AttentionArgs& args) {
  if (args.order == AttentionOrder::portable) return 0;
  AttentionJob job(args);
  return take_scratch(job, nullptr);
}

void run(const AttentionArgs& args, Queue& queue) {
  if (args.order == AttentionOrder::portable) return launch_portably(queue, args);
  AttentionJob job(args);
  take_scratch(job, queue.scratch());
  const bool is_done = launch_on_warpgroups(queue, job);
  if (is_done && job.has_parts()) queue.launch(join_kernel, threads_for(args.y.size()), job);
  queue.launch(definition_kernel,
               threads_for(args.q.rows() * (is_done ? 1 : kWarp), kWarps * kWarp), job, is_done);
}

}  // namespace lastbit::detail::gpu
