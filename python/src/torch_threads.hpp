#pragma once

// Calls run on PyTorch's OpenMP threads where it has them. A second pool would compete with those
// while they spin, and a wheel cannot link to a runtime that it does not hold.

#include "errors.hpp"
#include "lastbit/context.hpp"

namespace lastbit::python {

class TorchThreads {
 public:
  /// Takes `lastbit._torch.hooks.openmp`.
  explicit TorchThreads(nb::handle addresses);

  /// Makes the call use them, if it can.
  void lend(Context& context) const;

 private:
  static void parallel_for(void* pool, int tasks, void (*task)(void* state, int index),
                           void* state);

  void (*parallel_)(void (*body)(void*), void* data, unsigned team, unsigned flags) = nullptr;
  int (*member_)() = nullptr;
  int (*team_)() = nullptr;
};

}  // namespace lastbit::python
