// Threads that end after a call, whose scratch buffers the library then has to free.

#include <cstdio>
#include <lastbit/self_test.hpp>
#include <thread>

int main() {
  bool passed = true;
  for (int round = 0; round < 8; ++round) {
    std::thread([&] { passed = passed && lastbit::self_test().ok(); }).join();
  }
  std::puts(passed ? "threads end cleanly after their calls" : "the self-test failed on a thread");
  return passed ? 0 : 1;
}
