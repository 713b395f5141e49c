#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

namespace lastbit::cases {

static_assert(std::endian::native == std::endian::little, "tensor files are little-endian");

/// A range of memory that keeps its allocation or its file mapping alive. Copies share it.
struct Bytes {
  std::string_view view;
  std::shared_ptr<void> owner{};  // Empty if the memory is borrowed.
  bool mapped = false;

  /// Writable, not initialised, and aligned for any dtype.
  static Bytes allocate(size_t size);
  /// Read-only. Pages take memory only once they are read, except on Windows.
  static Bytes map_file(const std::string& path);

  size_t size() const { return view.size(); }
  char* writable() const { return const_cast<char*>(view.data()); }
  Bytes part(size_t offset, size_t count = std::string_view::npos) const {
    return {view.substr(offset, count), owner, mapped};
  }
  template <class T>
  T load(size_t offset) const {
    T value;
    std::memcpy(&value, view.data() + offset, sizeof value);
    return value;
  }

  /// Gives a mapping's pages back to the system. They stay readable.
  void release_pages() const;
  /// A writable copy. The source's pages are released on the way.
  Bytes copy() const;
};

/// How much of a mapped file a pass over it keeps in memory.
inline constexpr size_t kStreamingChunkBytes = size_t{4} << 20;

}  // namespace lastbit::cases
