#include "cases/bytes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

struct OpenFile {
  int descriptor;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

}  // namespace

Bytes Bytes::allocate(size_t size) {
  const std::shared_ptr<void> owner(std::malloc(std::max<size_t>(size, 1)), std::free);
  if (!owner) fail("out of memory: cannot allocate ", size, " bytes");
  return {{static_cast<const char*>(owner.get()), size}, owner};
}

Bytes Bytes::map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const OpenFile file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat facts = {};
  if (file.descriptor < 0 || fstat(file.descriptor, &facts) != 0) {
    fail("cannot open it: ", std::strerror(errno));
  }
  if (!S_ISREG(facts.st_mode)) {
    fail("expected a file, got ", S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
  }
  if (facts.st_size == 0) return allocate(0);
  const auto size = static_cast<size_t>(facts.st_size);
  void* const address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor, 0);
  if (address == MAP_FAILED) fail("cannot map it: ", std::strerror(errno));
  const std::shared_ptr<void> owner(address, [size](void* start) { munmap(start, size); });
  return {{static_cast<const char*>(address), size}, owner, true};
}

void Bytes::release_pages() const {
  if (!mapped || view.empty()) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = reinterpret_cast<uintptr_t>(view.data()) % page;
  madvise(writable() - lead, size() + lead, MADV_DONTNEED);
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
