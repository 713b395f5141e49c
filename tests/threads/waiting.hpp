#pragma once

#include <chrono>
#include <thread>
#include <vector>

namespace lastbit::test {

/// A host's pool in which all tasks run at once.
inline void thread_for_each(void* /*pool*/, int tasks, void (*task)(void*, int), void* state) {
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<size_t>(tasks));
  for (int index = tasks - 1; index >= 0; --index) threads.emplace_back(task, state, index);
}

/// Waits for another thread to make the condition true. The limit only keeps a fault from hanging.
template <class Condition>
bool eventually(const Condition& holds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!holds() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
  return holds();
}

}  // namespace lastbit::test
