#pragma once

// Where a call's scratch space comes from.

#include <cstddef>

#include "checker.hpp"
#include "launch.hpp"

namespace lastbit::detail {

bool total_scratch(Checker& checker, const Scratch& need, int threads, size_t& bytes);
bool has_scratch(Checker& checker, const Context& context, size_t bytes);

/// Points a launch at the caller's scratch or, in a hosted build without any, at the heap.
class ScratchLease {
 public:
  ScratchLease() = default;
  ScratchLease(const ScratchLease&) = delete;
  ScratchLease& operator=(const ScratchLease&) = delete;
  ~ScratchLease() {
    if (borrowed_ || owned_ != nullptr) release();
  }
  bool acquire(Checker& checker, const Scratch& need, Launch& launch);

 private:
  static constexpr size_t kMaxKeptBytes = size_t{16} << 20;
  void release();

  bool borrowed_ = false;
  void* owned_ = nullptr;
};

}  // namespace lastbit::detail
