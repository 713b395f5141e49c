#pragma once

// Memory straight from the system, which costs nothing until it is written.

#include <cstddef>
#include <memory>
#include <vector>

namespace lastbit::ggml {

/// Of every tensor: a cache line.
inline constexpr size_t kAlignment = 64;

/// Zeroed pages. Throws std::bad_alloc.
class Pages {
 public:
  explicit Pages(size_t size);

  /// Asks for huge pages, which make streaming faster.
  void prefer_huge() const;

  std::byte* data() const { return data_.get(); }
  size_t size() const { return data_.get_deleter().size; }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_;
};

/// Hands out pieces, which never move, and takes them all back at once.
class Arena {
 public:
  void* take(size_t size);
  void rewind() { block_ = used_ = 0; }

 private:
  std::vector<Pages> blocks_;
  size_t block_ = 0;
  size_t used_ = 0;
};

}  // namespace lastbit::ggml
