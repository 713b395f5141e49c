#pragma once

// The library's own parallel-for, used when the caller supplies none. A build has openmp.cpp or
// pool.cpp.

#include "lastbit/team.hpp"

namespace lastbit::detail::threads {

inline constexpr int kMaxCount = 4096;

/// The processors' worth of time that the process's control groups allow, rounded up, or kMaxCount.
/// `root` goes before every path that is read.
int cpu_quota(const char* root = "");

int default_count();
/// No more threads than this ever run at once.
int most_count();
/// Uses at most `threads` threads. The caller's is among them, and begins with task 0.
void parallel_for(int threads, int tasks, void (*task)(void* state, int index), void* state);

bool is_team(const Context& context);
/// `with_team`, for a context that has passed its checks.
void run_team(const Context& given, int threads, TeamBody body, void* state);

}  // namespace lastbit::detail::threads
