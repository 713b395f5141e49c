#pragma once

#include <cstddef>
#include <cstdint>

#include "launch.hpp"

namespace lastbit::detail {

/// Hands out a kernel's scratch buffers. Over a null pointer it only counts, so the code that lays
/// them out also gives their size.
template <uint64_t kAlignment = kScratchAlignment>
class Carver {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): so that a struct of buffers can be an aggregate.
  Carver(std::byte* memory) : memory_(memory) {}

  template <class T = float>
  T* take(int64_t rows, int64_t columns = 1) {
    auto* const buffer = memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + bytes_);
    const uint64_t size = static_cast<uint64_t>(saturating_product(rows, columns)) * sizeof(T);
    bytes_ += (size + kAlignment - 1) / kAlignment * kAlignment;
    return buffer;
  }
  uint64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  uint64_t bytes_ = 0;
};

}  // namespace lastbit::detail
