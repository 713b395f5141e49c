#include "cases/bytes.hpp"

#include <algorithm>
#include <cstdlib>

#include "cases/text.hpp"

namespace lastbit::cases {

Bytes Bytes::allocate(size_t size) {
  const std::shared_ptr<void> owner(std::malloc(std::max<size_t>(size, 1)), std::free);
  if (!owner) fail("out of memory: cannot allocate ", size, " bytes");
  return {{static_cast<const char*>(owner.get()), size}, owner};
}

Bytes Bytes::copy() const {
  Bytes result = allocate(size());
  for (size_t offset = 0; offset < size(); offset += kStreamingChunkBytes) {
    const Bytes chunk = part(offset, kStreamingChunkBytes);
    std::memcpy(result.writable() + offset, chunk.view.data(), chunk.size());
    chunk.release_pages();
  }
  return result;
}

}  // namespace lastbit::cases
