#include "support/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <vector>

namespace lastbit::test {
namespace {

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

/// Small mappings are reused, because a sweep would otherwise spend its time in system calls.
struct Spares {
  static constexpr size_t kMaxPages = 64;
  std::vector<std::byte*> by_pages[kMaxPages + 1];
};
thread_local Spares spares;
thread_local std::vector<const GuardedMemory*> living;

std::byte* map_guarded(size_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + 2 * page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::byte* begin = static_cast<std::byte*>(mapping) + page_size();
  if (mprotect(begin, bytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  return begin;
}

}  // namespace

GuardedMemory::GuardedMemory(size_t least_bytes)
    : bytes_((std::max<size_t>(least_bytes, 1) + page_size() - 1) / page_size() * page_size()) {
  const size_t pages = bytes_ / page_size();
  if (pages <= Spares::kMaxPages && !spares.by_pages[pages].empty()) {
    begin_ = spares.by_pages[pages].back();
    spares.by_pages[pages].pop_back();
  } else {
    begin_ = map_guarded(bytes_);
  }
  living.push_back(this);
  std::memcpy(begin_, &kCanary, sizeof kCanary);
  for (size_t filled = sizeof kCanary; filled < bytes_; filled *= 2) {
    std::memcpy(begin_ + filled, begin_, std::min(filled, bytes_ - filled));
  }
}

GuardedMemory::~GuardedMemory() {
  std::erase(living, this);
  if (bytes_ / page_size() <= Spares::kMaxPages) {
    spares.by_pages[bytes_ / page_size()].push_back(begin_);
  } else {
    munmap(begin_ - page_size(), bytes_ + 2 * page_size());
  }
}

Span guarded_span(const void* address) {
  for (const GuardedMemory* memory : living) {
    if (address >= memory->begin() && address <= memory->end())
      return {memory->begin(), memory->end()};
  }
  return {};
}

}  // namespace lastbit::test
