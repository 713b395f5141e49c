#pragma once

// Threads for the work that only moves or orders data, and so is not the library's.

#include <algorithm>
#include <cstdint>

#include "lastbit/context.hpp"

namespace lastbit::ggml {

/// Shares [0, count) among the context's threads, and calls body(begin, end), which must not throw.
/// An item costs as much as copying `cost` floats.
template <class Body>
void in_parallel(const Context& context, int64_t count, int64_t cost, const Body& body) {
  const int64_t threads = context.parallel_for == nullptr ? 1 : context.threads;
  const int64_t tasks = std::min({threads, count, count * cost / context.min_work_per_thread});
  if (tasks <= 1) return body(int64_t{0}, count);
  auto share = [&](int64_t task) { body(count * task / tasks, count * (task + 1) / tasks); };
  context.parallel_for(
      context.pool, static_cast<int>(tasks),
      [](void* state, int task) { (*static_cast<decltype(share)*>(state))(task); }, &share);
}

}  // namespace lastbit::ggml
