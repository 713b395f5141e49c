#include "simd/loops/map.hpp"

#include <algorithm>
#include <cstring>

#include "simd/loops/map_plan.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Threads start on multiples of this many elements, so that they share no cache line.
constexpr int64_t kGrain = 64;

/// One thread's way along rows that are long.
class Walker {
 public:
  Walker(const MapPlan& plan, const Kernel& kernel, int64_t first)
      : plan_(plan), kernel_(kernel), position_(first), cursor_(plan, first) {}

  void run_to(int64_t end) {
    while (position_ < end) {
      int64_t count = std::min(plan_.shape[0] - cursor_.index[0], end - position_);
      const bool stream = plan_.stream && plan_.dense[0] && count >= kStagedElements / 2;
      const auto misalignment =
          static_cast<int64_t>(reinterpret_cast<uintptr_t>(at(0).data) % kCacheLine);
      if (stream && misalignment != 0) {
        run_partial((kCacheLine - misalignment) / size_of(plan_.wanted[0]));
      } else if (count < pair_lanes()) {
        run_partial(count);
      } else {
        if (!plan_.all_dense) count = std::min(count, kStagedElements);
        run(count & -pair_lanes(), count & -pair_lanes(), stream);
      }
    }
    if (plan_.stream) hwy::FlushStream();
  }

 private:
  Run at(int i) const { return run_at(*plan_.tensors[i], cursor_.offsets[i], plan_.strides[0][i]); }

  void run_partial(int64_t count) {
    const int64_t padded = (count + pair_lanes() - 1) & -pair_lanes();
    for (int i = 1; i < plan_.operands; ++i)
      std::memset(buffers_[i], 0, kMaxPairLanes * sizeof(float));
    run(count, padded, false);
  }

  void run(int64_t count, int64_t padded, bool stream) {
    const auto staged = [&](int i) { return !plan_.dense[i] || count != padded; };
    Span span{{}, staged(0) ? buffers_[0] : at(0).data, padded, stream};
    for (int i = 1; i < plan_.operands; ++i) {
      if (staged(i)) copy(at(i), {buffers_[i], plan_.wanted[i]}, count);
      span.inputs[i - 1] = staged(i) ? buffers_[i] : at(i).data;
      if (plan_.all_dense && plan_.rank > 1) {
        span.gaps[i - 1] = (plan_.strides[1][i] - plan_.shape[0]) * size_of(plan_.wanted[i]);
      }
    }
    kernel_.run(span, kernel_.state);
    if (staged(0)) copy({buffers_[0], plan_.wanted[0]}, at(0), count);
    position_ += count;
    cursor_.advance(count);
  }

  const MapPlan& plan_;
  const Kernel& kernel_;
  int64_t position_;
  MapCursor cursor_;
  alignas(kCacheLine) float buffers_[kMaxOperands][kStagedElements];
};

}  // namespace

void map_elements(const Launch& launch, std::initializer_list<Operand> inputs,
                  const Operand& output, const Kernel& kernel) {
  MapPlan plan(inputs, output);
  const int64_t count = output.tensor.size();
  // In place, the lines are in the cache already, and streaming would only evict them early.
  plan.stream = launch.streams(count * size_of(output.tensor.dtype)) &&
                std::none_of(inputs.begin(), inputs.end(), [&](const Operand& input) {
                  return input.tensor.data == output.tensor.data;
                });
  // A decoding step is one short dense run, which costs less than setting up a Walker.
  if (plan.rank == 1 && plan.all_dense && !plan.stream && count % pair_lanes() == 0 &&
      launch.workers_for(count, kernel.cost) == 1) {
    Span span{{}, output.tensor.data, count, false};
    for (int i = 1; i < plan.operands; ++i) span.inputs[i - 1] = plan.tensors[i]->data;
    kernel.run(span, kernel.state);
    return;
  }
  if (plan.crossed) return map_crossed(launch, plan, kernel);
  const int64_t width = plan.shape[0];
  const bool joins =
      plan.rank > 1 && width < (width % pair_lanes() == 0 ? kShortRow : kJoinedElements);
  for_each_range(launch, ceil_div(count, kGrain), kGrain * kernel.cost,
                 [&](int64_t begin, int64_t end, int /*worker*/) HWY_ATTR {
                   begin *= kGrain, end = std::min(count, end * kGrain);
                   joins ? map_short_rows(plan, kernel, begin, end)
                         : Walker(plan, kernel, begin).run_to(end);
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
