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
inline Context current_context() {
  const Settings& chosen = settings();
  Context context{.backend = chosen.backend, .target = chosen.target, .threads = chosen.threads};
  const Torch* torch = Torch::get();
  if (context.threads == 0 && torch != nullptr) context.threads = torch->threads();
  return context;
}

}  // namespace lastbit::python
