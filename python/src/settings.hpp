#pragma once

#include "arrays.hpp"
#include "lastbit/context.hpp"

namespace lastbit::python {

/// What `lastbit.using` sets, for each thread.
struct Settings {
  Backend backend = Backend::automatic;
  Target target = Target::best;
  int threads = 0;
  bool check_device_indices = false;
};

inline Settings& settings() {
  thread_local Settings current;
  return current;
}

/// The thread's settings, on PyTorch's threads unless they ask for more than it has.
inline Context current_context(bool serial = false) {
  const Settings& chosen = settings();
  Context context{.backend = chosen.backend, .target = chosen.target, .threads = chosen.threads};
  if (serial && context.threads == 0) context.threads = 1;
  const Torch* torch = context.threads == 1 ? nullptr : Torch::get();
  if (torch == nullptr) return context;
  const int offered = torch->threads();
  if (context.threads == 0) context.threads = offered;
  if (context.threads <= offered) torch->pool().lend(context);
  return context;
}

}  // namespace lastbit::python
