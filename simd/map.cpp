#include "simd/map.hpp"

#include <algorithm>
#include <cstring>

#include "simd/copy.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int kMaxOperands = kMaxInputs + 1;
/// Threads start on multiples of this many elements, so that they share no cache line.
constexpr int64_t kGrain = 64;

/// The operands over their merged axes, innermost first. The output is operand 0.
struct Plan {
  int operands = 0;
  int rank = 0;
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank][kMaxOperands];
  const Tensor* tensors[kMaxOperands];
  DType wanted[kMaxOperands];
  bool dense[kMaxOperands];
  bool all_dense = true;
  bool stream = false;

  Plan(std::initializer_list<Operand> inputs, const Operand& output) {
    add(output);
    for (const Operand& input : inputs) add(input);
    for (int axis = output.tensor.rank - 1; axis >= 0; --axis) {
      if (output.tensor.shape[axis] != 1) add_axis(axis);
    }
    if (rank == 0) {
      shape[rank++] = 1;
      std::fill_n(strides[0], operands, 1);
    }
    for (int i = 0; i < operands; ++i) {
      dense[i] = strides[0][i] == 1 && tensors[i]->dtype == wanted[i];
      all_dense = all_dense && dense[i];
    }
  }

  void add(const Operand& operand) {
    tensors[operands] = &operand.tensor;
    wanted[operands++] = operand.dtype;
  }

  void add_axis(int axis) {
    bool merges = rank > 0;
    for (int i = 0; merges && i < operands; ++i) {
      merges = tensors[i]->strides[axis] == strides[rank - 1][i] * shape[rank - 1];
    }
    if (merges) {
      shape[rank - 1] *= tensors[0]->shape[axis];
      return;
    }
    for (int i = 0; i < operands; ++i) strides[rank][i] = tensors[i]->strides[axis];
    shape[rank++] = tensors[0]->shape[axis];
  }
};

/// One thread's position, and its buffers.
class Walker {
 public:
  Walker(const Plan& plan, const Kernel& kernel, int64_t first)
      : plan_(plan), kernel_(kernel), position_(first) {
    for (int axis = 0; first != 0; ++axis) {
      index_[axis] = first % plan.shape[axis];
      first /= plan.shape[axis];
      for (int i = 0; i < plan.operands; ++i) offsets_[i] += index_[axis] * plan.strides[axis][i];
    }
  }

  void run_to(int64_t end) {
    while (position_ < end) {
      int64_t count = std::min(plan_.shape[0] - index_[0], end - position_);
      const bool stream = plan_.stream && plan_.dense[0] && count >= kStagedElements / 2;
      const auto misalignment =
          static_cast<int64_t>(reinterpret_cast<uintptr_t>(at(0).data) % kCacheLine);
      if (stream && misalignment != 0) {
        run_partial((kCacheLine - misalignment) / size_of(plan_.wanted[0]));
      } else if (count < block()) {
        run_partial(count);
      } else {
        if (!plan_.all_dense) count = std::min(count, kStagedElements);
        run(count & -block(), count & -block(), stream);
      }
    }
    if (plan_.stream) hwy::FlushStream();
  }

 private:
  Run at(int i) const { return run_at(*plan_.tensors[i], offsets_[i], plan_.strides[0][i]); }

  void run_partial(int64_t count) {
    const int64_t padded = (count + block() - 1) & -block();
    for (int i = 1; i < plan_.operands; ++i) std::memset(buffers_[i], 0, kMaxBlock * sizeof(float));
    run(count, padded, false);
  }

  void run(int64_t count, int64_t padded, bool stream) {
    const auto staged = [&](int i) { return !plan_.dense[i] || count != padded; };
    Span span{{}, staged(0) ? buffers_[0] : at(0).data, padded, position_, stream};
    for (int i = 1; i < plan_.operands; ++i) {
      if (staged(i)) copy(at(i), {buffers_[i], plan_.wanted[i]}, count);
      span.inputs[i - 1] = staged(i) ? buffers_[i] : at(i).data;
      if (plan_.all_dense && plan_.rank > 1) {
        span.gaps[i - 1] = (plan_.strides[1][i] - plan_.shape[0]) * size_of(plan_.wanted[i]);
      }
    }
    kernel_.run(span, kernel_.state);
    if (staged(0)) copy({buffers_[0], plan_.wanted[0]}, at(0), count);
    advance(count);
  }

  void advance(int64_t count) {
    position_ += count;
    for (int axis = 0; axis < plan_.rank; ++axis, count = 1) {
      const bool wraps = index_[axis] + count == plan_.shape[axis];
      const int64_t moved = wraps ? -index_[axis] : count;
      index_[axis] += moved;
      for (int i = 0; i < plan_.operands; ++i) offsets_[i] += moved * plan_.strides[axis][i];
      if (!wraps) break;
    }
  }

  const Plan& plan_;
  const Kernel& kernel_;
  int64_t position_;
  int64_t index_[kMaxRank] = {};
  int64_t offsets_[kMaxOperands] = {};
  alignas(kCacheLine) float buffers_[kMaxOperands][kStagedElements];
};

}  // namespace

void map_elements(const Launch& launch, std::initializer_list<Operand> inputs,
                  const Operand& output, const Kernel& kernel) {
  Plan plan(inputs, output);
  const int64_t count = output.tensor.size();
  // In place, the lines are in the cache already, and streaming would only evict them early.
  plan.stream = launch.streams(count * size_of(output.tensor.dtype)) &&
                std::none_of(inputs.begin(), inputs.end(), [&](const Operand& input) {
                  return input.tensor.data == output.tensor.data;
                });
  // A decoding step is one short dense run, which costs less than setting up a Walker.
  if (plan.rank == 1 && plan.all_dense && !plan.stream && count % block() == 0 &&
      launch.workers_for(count, kernel.cost) == 1) {
    Span span{{}, output.tensor.data, count, 0, false};
    for (int i = 1; i < plan.operands; ++i) span.inputs[i - 1] = plan.tensors[i]->data;
    kernel.run(span, kernel.state);
    return;
  }
  for_each_range(launch, ceil_div(count, kGrain), kGrain * kernel.cost,
                 [&](int64_t begin, int64_t end, int /*worker*/) HWY_ATTR {
                   Walker(plan, kernel, begin * kGrain).run_to(std::min(count, end * kGrain));
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
