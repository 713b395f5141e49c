#pragma once

#include <cstddef>
#include <cstdint>

namespace lastbit::test {

/// Fills unused memory. It is a NaN in every float dtype, and one that the library never computes.
inline constexpr uint16_t kCanary = 0xFFA5;

/// Whole pages of canaries between two pages that fault when touched.
class GuardedMemory {
 public:
  explicit GuardedMemory(size_t least_bytes);
  ~GuardedMemory();
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  std::byte* begin() const { return begin_; }
  std::byte* end() const { return begin_ + bytes_; }
  size_t size() const { return bytes_; }

 private:
  size_t bytes_;
  std::byte* begin_ = nullptr;
};

/// The addresses [begin, end).
struct Span {
  std::byte* begin = nullptr;
  std::byte* end = nullptr;
};
/// All of this thread's GuardedMemory that holds the address; empty if none does.
Span guarded_span(const void* address);

}  // namespace lastbit::test
