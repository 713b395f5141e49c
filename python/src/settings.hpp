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

/// The thread's settings, with PyTorch's thread count where they give none.
inline Context current_context(bool serial = false) {
  const Settings& chosen = settings();
  Context context{.backend = chosen.backend, .target = chosen.target, .threads = chosen.threads};
  if (context.threads != 0) return context;
  if (serial) {
    context.threads = 1;
  } else if (const Torch* torch = Torch::get()) {
    context.threads = torch->threads();
  }
  return context;
}

}  // namespace lastbit::python
