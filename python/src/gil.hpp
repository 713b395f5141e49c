#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

namespace lastbit::python {

/// Releases the GIL for its lifetime.
///
/// Before 3.14, Python ends a daemon thread that asks for the GIL while the interpreter exits, by
/// unwinding its stack. C++ frames turn that into an abort, so the thread waits here for the end of
/// the process, as it does in later versions.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { relock(state_); }

 private:
  struct WaitIfUnwound {
    bool returned = false;

    ~WaitIfUnwound() {
      while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  };

  // Apart from the destructor, where an unwinding would call std::terminate before any clean-up.
  [[gnu::noinline]] static void relock(PyThreadState* state) {
    WaitIfUnwound guard;
    PyEval_RestoreThread(state);
    guard.returned = true;
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace lastbit::python
