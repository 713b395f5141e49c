#pragma once

// libgomp hangs in a child whose parent had used threads, even if another library started them.
// Whoever calls into an OpenMP runtime asks `is_forked` first.

#ifndef _WIN32
#include <pthread.h>
#endif

#include <atomic>
#include <cstdio>
#include <cstring>

namespace lastbit::detail::threads {

/// Whether the process was forked, without an exec, before this library was loaded into it.
inline bool loaded_after_fork() {
#ifdef __linux__
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::FILE* file = std::fopen("/proc/self/stat", "re");
  if (file == nullptr) return false;
  char line[512] = {};
  const bool read = std::fgets(line, sizeof line, file) != nullptr;
  std::fclose(file);
  const char* after_name = read ? std::strrchr(line, ')') : nullptr;
  unsigned flags = 0;
  return after_name != nullptr &&
         // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote it.
         std::sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 &&
         (flags & kForkedWithoutExec) != 0;
#else
  return false;
#endif
}

inline std::atomic<bool> forked{false};

#ifndef _WIN32
inline const int kWatchesForks = [] {
  forked = loaded_after_fork();
  return pthread_atfork(nullptr, nullptr, [] { forked = true; });
}();
#endif

inline bool is_forked() { return forked.load(std::memory_order_relaxed); }

}  // namespace lastbit::detail::threads
