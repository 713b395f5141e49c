#include "overlap.hpp"

#include <algorithm>

namespace lastbit::detail {
namespace {

/// Asks whether sum(step[i] * n[i]) = target has a solution with 0 <= n[i] <= most[i]. Largest
/// steps go first, which leaves one or two candidates on each level for any view that was sliced
/// or permuted from a dense array.
class Equation {
 public:
  void add(int64_t step, int64_t most) {
    if (step == 0 || most == 0) return;
    int place = 0;
    while (place < count_ && terms_[place].step > step) ++place;
    if (place == count_ || terms_[place].step != step) {
      for (int moved = count_++; moved > place; --moved) terms_[moved] = terms_[moved - 1];
      terms_[place] = {step, 0};
    }
    terms_[place].most += most;
    reach_ += step * most;
  }

  Overlap solve(int64_t target) const {
    if (target < 0 || target > reach_) return Overlap::none;
    if (count_ == 0) return Overlap::some;
    if (target % common_divisor() != 0) return Overlap::none;
    int64_t taken[kMaxTerms];
    int64_t reach_below = reach_;
    int level = 0;
    bool entering = true;
    for (int32_t budget = kBudget; budget > 0; --budget) {
      const Term& term = terms_[level];
      if (entering) {
        reach_below -= term.step * term.most;
        taken[level] = std::min(term.most, target / term.step);
        target -= taken[level] * term.step;
      } else {
        --taken[level];
        target += term.step;
      }
      entering = taken[level] >= 0 && target <= reach_below;
      if (entering) {
        if (++level == count_) return Overlap::some;
      } else {
        target += taken[level] * term.step;
        reach_below += term.step * term.most;
        if (level-- == 0) return Overlap::none;
      }
    }
    return Overlap::undecided;
  }

 private:
  static constexpr int kMaxTerms = 2 * kMaxRank + 1;
  static constexpr int32_t kBudget = 1 << 22;
  struct Term {
    int64_t step;
    int64_t most;
  };

  int64_t common_divisor() const {
    int64_t divisor = 0;
    for (int i = count_ - 1; i >= 0 && divisor != 1; --i) {
      for (int64_t rest = terms_[i].step; rest != 0; std::swap(divisor, rest)) divisor %= rest;
    }
    return divisor;
  }

  Term terms_[kMaxTerms];
  int count_ = 0;
  int64_t reach_ = 0;
};

int64_t absolute(int64_t value) { return value < 0 ? -value : value; }

}  // namespace

Overlap overlap(const Tensor& first, const Tensor& second) {
  // Walk up from first's lowest element and down from second's highest, in the smaller element.
  const int64_t unit = std::min(size_of(first.dtype), size_of(second.dtype));
  Equation equation;
  const auto bytes =
      reinterpret_cast<uintptr_t>(second.data) - reinterpret_cast<uintptr_t>(first.data);
  int64_t distance = static_cast<intptr_t>(bytes) / unit + size_of(second.dtype) / unit - 1;
  for (const Tensor* tensor : {&first, &second}) {
    const int64_t units = size_of(tensor->dtype) / unit;
    equation.add(1, units - 1);
    for (int axis = 0; axis < tensor->rank; ++axis) {
      if (tensor->shape[axis] == 1) continue;
      const int64_t step = absolute(tensor->strides[axis]) * units;
      equation.add(step, tensor->shape[axis] - 1);
      if ((tensor->strides[axis] < 0) == (tensor == &first)) {
        distance += step * (tensor->shape[axis] - 1);
      }
    }
  }
  return equation.solve(distance);
}

Overlap self_overlap(const Tensor& tensor) {
  // Two indices meet if their difference, whose first nonzero entry is on `axis`, has offset zero.
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const int64_t step = absolute(tensor.strides[axis]);
    Equation equation;
    equation.add(step, tensor.shape[axis] - 2);
    int64_t target = -step;
    for (int later = axis + 1; later < tensor.rank; ++later) {
      if (tensor.shape[later] == 1) continue;
      equation.add(absolute(tensor.strides[later]), 2 * (tensor.shape[later] - 1));
      target += absolute(tensor.strides[later]) * (tensor.shape[later] - 1);
    }
    const Overlap found = equation.solve(target);
    if (found != Overlap::none) return found;
  }
  return Overlap::none;
}

bool same_view(const Tensor& first, const Tensor& second) {
  if (first.data != second.data || first.dtype != second.dtype || first.rank != second.rank) {
    return false;
  }
  for (int axis = 0; axis < first.rank; ++axis) {
    if (first.shape[axis] != second.shape[axis]) return false;
    if (first.shape[axis] > 1 && first.strides[axis] != second.strides[axis]) return false;
  }
  return true;
}

}  // namespace lastbit::detail
