#pragma once

#include "gpu/thread.cuh"
#include "ops/attention/query.hpp"

namespace lastbit::detail::gpu {

/// A call in one of the GPU orders.
struct AttentionJob {
  attend::Problem p;
  attend::Recipe r;
  /// Scratch space for each query's slots and tallies, if the recipe `has_parts`.
  float* slots = nullptr;
  attend::Tally* tallies = nullptr;

  explicit AttentionJob(const AttentionArgs& args) : p(args), r(args, p) {}

  /// Whether different warps have parts of one sum, which a second kernel joins.
  constexpr bool has_parts() const { return r.splits > 1 || r.accumulators() > 1; }
  constexpr float* slots_of(int64_t row) const { return slots + row * r.slots() * p.channels(); }
  constexpr attend::Tally* tallies_of(int64_t row) const { return tallies + row * r.splits; }
};

/// The tensor cores multiply hidden values by 0, and so make NaNs of their infinities and NaNs. A
/// query with any NaN is therefore computed again. Without parts, it has one in a channel that is a
/// multiple of this.
inline constexpr int kFlaggedChannels = 64;

/// False, with nothing queued, unless the card is a Hopper and the recipe suits. Parts are left in
/// the scratch space.
bool launch_on_warpgroups(Queue& queue, const AttentionJob& job);
void launch_portably(Queue& queue, const AttentionArgs& args);

}  // namespace lastbit::detail::gpu
