#pragma once

// The library's own parallel-for, used when the caller supplies none. A build has openmp.cpp or
// pool.cpp.

namespace lastbit::detail::threads {

inline constexpr int kMaxCount = 4096;

int default_count();
/// Uses at most `threads` threads, the caller's among them.
void parallel_for(int threads, int tasks, void (*task)(void* state, int index), void* state);

}  // namespace lastbit::detail::threads
