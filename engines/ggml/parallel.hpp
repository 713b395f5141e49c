#pragma once

// Threads for the loops that the backend runs itself.

#include <algorithm>
#include <cstdint>
#include <mutex>

#include "lastbit/context.hpp"
#include "tensors.hpp"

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

/// For many small calls of the library: `call(index, context)` makes some, on one thread, and
/// returns their status. A failure is refused once all have finished.
template <class Call>
void call_in_parallel(const Context& context, int64_t count, int64_t cost, const Call& call) {
  Context alone = context;
  alone.threads = 1;
  Status failure;
  std::mutex failing;
  in_parallel(context, count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Status status = call(index, alone);
      if (status.ok()) continue;
      const std::scoped_lock lock(failing);
      failure = status;
    }
  });
  require(failure);
}

}  // namespace lastbit::ggml
