#include "cases/bytes.hpp"

#ifndef _WIN32
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "cases/paths.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

[[noreturn]] void refuse_other_than_file(bool is_folder) {
  fail("expected a file, got ", is_folder ? "a folder" : "a pipe or a device");
}

}  // namespace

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

#ifdef _WIN32

// Windows cannot replace a mapped file, and a command may write over its input. So it is read.
Bytes Bytes::map_file(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status status = fs::status(system_path(path), error);
  if (error) fail("cannot open it: ", error.message());
  if (!fs::is_regular_file(status)) refuse_other_than_file(fs::is_directory(status));
  std::ifstream file(system_path(path), std::ios::binary | std::ios::ate);
  if (!file) fail("cannot open it: ", std::strerror(errno));
  const Bytes bytes = allocate(static_cast<size_t>(file.tellg()));
  file.seekg(0);
  for (size_t offset = 0; offset < bytes.size(); offset += kStreamingChunkBytes) {
    const Bytes chunk = bytes.part(offset, kStreamingChunkBytes);
    file.read(chunk.writable(), static_cast<std::streamsize>(chunk.size()));
  }
  if (!file) fail("cannot read it: ", std::strerror(errno));
  return bytes;
}

void Bytes::release_pages() const {}

#else

Bytes Bytes::map_file(const std::string& path) {
  struct OpenFile {
    int descriptor;
    ~OpenFile() {
      if (descriptor >= 0) close(descriptor);
    }
  };
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const OpenFile file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat facts = {};
  if (file.descriptor < 0 || fstat(file.descriptor, &facts) != 0) {
    fail("cannot open it: ", std::strerror(errno));
  }
  if (!S_ISREG(facts.st_mode)) refuse_other_than_file(S_ISDIR(facts.st_mode));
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

#endif

}  // namespace lastbit::cases
