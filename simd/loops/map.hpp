#pragma once

// The loop around every elementwise kernel: it orders and merges axes, shares the elements among
// threads, and hands the kernel dense runs of whole pairs, through buffers where the tensors are
// not like that.

#include <cstdint>
#include <initializer_list>

#include "launch.hpp"
#include "simd/memory/copy.hpp"

namespace lastbit::detail::simd {

inline constexpr int kMaxInputs = 3;

struct Span {
  const void* inputs[kMaxInputs];
  void* output;                   // May be an input.
  int64_t count;                  // In whole pairs. Elements added to fill one are dropped.
  bool stream;                    // The output is aligned, and is to be written past the caches.
  int64_t gaps[kMaxInputs] = {};  // The bytes from each input's end to its next run.

  /// How far ahead of element `i` to prefetch, so that the next run starts warm.
  template <DType kType>
  int64_t ahead(int index, int64_t i) const {
    return kPrefetchBytes + ((count - i) * size_of(kType) <= kPrefetchBytes ? gaps[index] : 0);
  }

  template <DType kType>
  const Raw<kType>* input(int index) const {
    return static_cast<const Raw<kType>*>(inputs[index]);
  }
};

/// A tensor of the output's shape, and the dtype in which the kernel wants it.
struct Operand {
  const Tensor& tensor;
  DType dtype = tensor.dtype;
};

/// A row that stands for every row of `model`.
inline Tensor repeated_row(const Run& row, const Tensor& model) {
  Tensor repeated = model;
  repeated.data = row.data;
  repeated.dtype = row.dtype;
  for (int axis = 0; axis < model.rank; ++axis)
    repeated.strides[axis] = axis + 1 < model.rank ? 0 : row.step;
  return repeated;
}

struct Kernel {
  void (*run)(const Span& span, const void* state);
  const void* state;
  int64_t cost;  // Of an element, as in Launch::workers_for.
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

void map_elements(const Launch& launch, std::initializer_list<Operand> inputs,
                  const Operand& output, const Kernel& kernel);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
