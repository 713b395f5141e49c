#pragma once

// The order in which `map_elements` goes through its operands, and its loops over tiles.

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "simd/loops/map.hpp"
#include "simd/memory/grid.hpp"

namespace lastbit::detail::simd {

inline constexpr int kMaxOperands = kMaxInputs + 1;

/// The operands over their merged axes, innermost first. The output is operand 0.
struct MapPlan {
  int operands = 0;
  int rank = 0;
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank][kMaxOperands];
  const Tensor* tensors[kMaxOperands];
  DType wanted[kMaxOperands];
  bool dense[kMaxOperands];
  bool all_dense = true;
  bool crossed = false;  // Whether an operand lies along axis 1, and needs transposing.
  bool stream = false;

  MapPlan(std::initializer_list<Operand> inputs, const Operand& output) {
    add(output);
    for (const Operand& input : inputs) add(input);
    for (int axis = output.tensor.rank - 1; axis >= 0; --axis) add_axis(axis);
    if (rank == 0) {
      shape[rank++] = 1;
      std::fill_n(strides[0], operands, 1);
    }
    if (rank > 1 && jumping_operand() >= 0) follow_memory();
    for (int i = 0; i < operands; ++i) {
      dense[i] = strides[0][i] == 1 && tensors[i]->dtype == wanted[i];
      all_dense = all_dense && dense[i];
    }
  }

  /// Axis 0 runs along its rows.
  Grid grid(int operand, int64_t offset) const {
    return grid_at(*tensors[operand], offset, strides[1][operand], strides[0][operand]);
  }

 private:
  void add(const Operand& operand) {
    tensors[operands] = &operand.tensor;
    wanted[operands++] = operand.dtype;
  }

  void add_axis(int axis) {
    if (tensors[0]->shape[axis] == 1) return;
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

  /// The first that skips elements along axis 0, or -1.
  int jumping_operand() const {
    for (int i = 0; i < operands; ++i) {
      if (std::abs(strides[0][i]) > 1) return i;
    }
    return -1;
  }

  /// The tensor whose dense axis most operands share. One that repeats has no say.
  const Tensor& leader() const {
    int best = 0;
    int most = 0;
    for (int axis = 0; axis < rank; ++axis) {
      int votes = 0;
      int voter = 0;
      for (int i = operands - 1; i >= 0; --i) {
        const auto repeats = [&](const int64_t* row) { return row[i] == 0; };
        if (strides[axis][i] != 1 || std::any_of(strides, strides + rank, repeats)) continue;
        votes += i == 0 ? 3 : 2;
        voter = i;
      }
      if (votes > most) most = votes, best = voter;
    }
    return *tensors[best];
  }

  void follow_memory() {
    const Tensor& model = leader();
    int order[kMaxRank];
    for (int axis = 0; axis < model.rank; ++axis) {
      int place = axis;
      for (;
           place > 0 && std::abs(model.strides[order[place - 1]]) >= std::abs(model.strides[axis]);
           --place) {
        order[place] = order[place - 1];
      }
      order[place] = axis;
    }
    rank = 0;
    for (int place = 0; place < model.rank; ++place) add_axis(order[place]);
    const int other = jumping_operand();
    for (int axis = 1; other >= 0 && !crossed && axis < rank; ++axis) {
      crossed = strides[axis][other] == 1;
      if (!crossed) continue;
      std::swap(shape[axis], shape[1]);
      std::swap(strides[axis], strides[1]);
    }
  }
};

/// A position in a plan's order.
struct MapCursor {
  const MapPlan& plan;
  int64_t index[kMaxRank] = {};
  int64_t offsets[kMaxOperands] = {};

  MapCursor(const MapPlan& order, int64_t position) : plan(order) {
    for (int axis = 0; position != 0; ++axis) {
      index[axis] = position % plan.shape[axis];
      position /= plan.shape[axis];
      for (int i = 0; i < plan.operands; ++i) offsets[i] += index[axis] * plan.strides[axis][i];
    }
  }

  /// No further than the end of the axis.
  void advance(int64_t count, int axis = 0) {
    for (; axis < plan.rank; ++axis, count = 1) {
      const bool wraps = index[axis] + count == plan.shape[axis];
      const int64_t moved = wraps ? -index[axis] : count;
      index[axis] += moved;
      for (int i = 0; i < plan.operands; ++i) offsets[i] += moved * plan.strides[axis][i];
      if (!wraps) break;
    }
  }
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// The elements [begin, end) of rows shorter than kJoinedElements, many rows to a run.
void map_short_rows(const MapPlan& plan, const Kernel& kernel, int64_t begin, int64_t end);
/// All of a plan that is crossed.
void map_crossed(const Launch& launch, const MapPlan& plan, const Kernel& kernel);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
