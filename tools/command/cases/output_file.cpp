#include "cases/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "cases/paths.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

namespace fs = std::filesystem;

#ifdef _WIN32
int open_to_write(const fs::path& path, int flags) {
  return _wopen(path.c_str(), O_WRONLY | O_BINARY | O_NOINHERIT | flags, 0600);
}
void remove_file(const wchar_t* path) { _wunlink(path); }
#else
int open_to_write(const fs::path& path, int flags) {
  return open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
}
void remove_file(const char* path) { unlink(path); }
#endif

std::atomic<const fs::path::value_type*> pending{nullptr};
std::atomic<int> serial{0};

}  // namespace

OutputFile::OutputFile(std::string path)
    : path_(std::move(path)), destination_(system_path(path_)) {
  std::error_code error;
  const fs::file_status old = fs::status(destination_, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    descriptor_ = open_to_write(destination_, 0);
    if (descriptor_ < 0) refuse();
    return;
  }
  if (fs::path resolved = fs::canonical(destination_, error); !error) {
    destination_ = std::move(resolved);
  }
  do {
    temporary_ = destination_.parent_path() / concat(".lastbit-", getpid(), "-", serial++, ".tmp");
    descriptor_ = open_to_write(temporary_, O_CREAT | O_EXCL);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) refuse();
  pending = temporary_.c_str();
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions() & fs::perms::all, error);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) remove_file(temporary_.c_str());
  pending = nullptr;
}

void OutputFile::write(std::string_view bytes) {
  constexpr size_t kLargestWrite = size_t{1} << 30;  // Windows and macOS count in an int.
  while (!bytes.empty()) {
    const auto count = static_cast<unsigned>(std::min(bytes.size(), kLargestWrite));
    const ssize_t written = ::write(descriptor_, bytes.data(), count);
    if (written < 0 && errno != EINTR) refuse();
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void OutputFile::commit() {
  const int descriptor = descriptor_;
  descriptor_ = -1;
  if (close(descriptor) != 0) refuse();
  if (temporary_.empty()) return;
  std::error_code error;
  fs::rename(temporary_, destination_, error);
  if (error) fail(path_, ": cannot write it: ", error.message());
  pending = nullptr;
  temporary_.clear();
}

void OutputFile::discard_pending() {
  if (const auto* const path = pending.load()) remove_file(path);
}

void OutputFile::refuse() const { fail(path_, ": cannot write it: ", std::strerror(errno)); }

void write_file(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

void make_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(system_path(path), error);
  if (error) fail(path, ": cannot make the folder: ", error.message());
}

}  // namespace lastbit::cases
