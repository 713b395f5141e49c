#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "lastbit/dtypes.hpp"

namespace lastbit {

enum class Device : uint8_t { cpu, cuda };

/// `dtype` must be an enumerator.
constexpr const DTypeInfo& info_of(DType dtype) { return kDTypeInfos[static_cast<size_t>(dtype)]; }
constexpr bool is_float(DType dtype) { return kAllFloats.has(dtype); }
constexpr bool is_index(DType dtype) { return kIndexDTypes.has(dtype); }

inline constexpr int kMaxRank = 6;

/// A shape or a list of strides. One that is too long keeps its rank, for the call to report.
struct Dims {
  int rank = 0;
  int64_t values[kMaxRank] = {};

  constexpr Dims() = default;
  constexpr Dims(const int64_t* first, int count) : rank(count) {
    for (int axis = 0; axis < count && axis < kMaxRank; ++axis) values[axis] = first[axis];
  }
  constexpr Dims(std::initializer_list<int64_t> list)
      : Dims(list.begin(), static_cast<int>(list.size())) {}
};

/// A strided view of memory that the caller owns. A default Tensor is an absent argument.
/// Strides count elements and may be negative, or zero in an input. `data` must be aligned to the
/// element's size. A view made with a bad axis or range is malformed, and every call refuses it.
struct Tensor {
  static constexpr int kAbsent = -1;
  static constexpr int kMalformed = -2;

  void* data = nullptr;
  DType dtype = DType::f32;
  Device device = Device::cpu;
  int rank = kAbsent;
  int64_t shape[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};

  static constexpr Tensor strided(const void* data, DType dtype, const Dims& shape,
                                  const Dims& strides, Device device = Device::cpu) {
    Tensor view{const_cast<void*>(data), dtype, device, shape.rank};
    if (shape.rank != strides.rank || shape.rank < 0) return malformed();
    for (int axis = 0; axis < kMaxRank; ++axis) {
      view.shape[axis] = shape.values[axis];
      view.strides[axis] = strides.values[axis];
    }
    return view;
  }

  /// A dense view in row-major order.
  static constexpr Tensor contiguous(const void* data, DType dtype, const Dims& shape,
                                     Device device = Device::cpu) {
    Tensor view = strided(data, dtype, shape, shape, device);
    uint64_t stride = 1;  // Unsigned: an overflow is the call's to report.
    for (int axis = (view.rank < kMaxRank ? view.rank : kMaxRank) - 1; axis >= 0; --axis) {
      view.strides[axis] = static_cast<int64_t>(stride);
      stride *= static_cast<uint64_t>(view.shape[axis]);
    }
    return view;
  }

  constexpr bool present() const { return rank != kAbsent; }
  constexpr Dims dims() const { return {shape, rank}; }
  /// The length and the stride of the last axis; a 0-d tensor is one row of one element.
  constexpr int64_t width() const { return rank > 0 ? shape[rank - 1] : 1; }
  constexpr int64_t step() const { return rank > 0 ? strides[rank - 1] : 1; }
  /// The product of all axes but the last.
  constexpr int64_t rows() const {
    int64_t product = 1;
    for (int axis = 0; axis + 1 < rank; ++axis) product *= shape[axis];
    return product;
  }
  constexpr int64_t size() const { return rank < 0 ? 0 : rows() * width(); }

  constexpr bool is_contiguous() const {
    int64_t expected = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
      expected *= shape[axis];
    }
    return true;
  }

  /// The indices [begin, end) of an axis. Here and below, a negative axis counts from the end.
  Tensor slice(int axis, int64_t begin, int64_t end) const {
    if (!resolve(axis) || begin < 0 || begin > end || end > shape[axis]) return malformed();
    Tensor view = *this;
    view.shape[axis] = end - begin;
    if (data != nullptr && begin < end) {
      view.data = static_cast<char*>(data) + begin * strides[axis] * size_of(dtype);
    }
    return view;
  }

  /// One index of an axis, without that axis.
  Tensor select(int axis, int64_t index) const {
    if (!resolve(axis) || index < 0 || index >= shape[axis]) return malformed();
    Tensor view = slice(axis, index, index + 1);
    for (--view.rank; axis < view.rank; ++axis) {
      view.shape[axis] = shape[axis + 1];
      view.strides[axis] = strides[axis + 1];
    }
    return view;
  }

  constexpr Tensor transpose(int first, int second) const {
    if (!resolve(first) || !resolve(second)) return malformed();
    Tensor view = *this;
    view.shape[first] = shape[second];
    view.shape[second] = shape[first];
    view.strides[first] = strides[second];
    view.strides[second] = strides[first];
    return view;
  }

  /// Inserts an axis of `length` copies, which becomes axis `axis` of the result.
  constexpr Tensor unsqueeze(int axis, int64_t length = 1) const {
    Tensor view = *this;
    if (rank < 0) return malformed();
    ++view.rank;
    if (!view.resolve(axis)) return malformed();
    for (int moved = axis; moved < rank; ++moved) {
      view.shape[moved + 1] = shape[moved];
      view.strides[moved + 1] = strides[moved];
    }
    view.shape[axis] = length;
    view.strides[axis] = 0;
    return view;
  }

 private:
  static constexpr Tensor malformed() { return {nullptr, DType::f32, Device::cpu, kMalformed}; }
  constexpr bool resolve(int& axis) const {
    if (axis < 0) axis += rank;
    return rank <= kMaxRank && axis >= 0 && axis < rank;
  }
};

}  // namespace lastbit
