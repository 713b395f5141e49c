#include "cases/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

std::atomic<const char*> pending{nullptr};
std::atomic<int> serial{0};

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)), destination_(path_) {
  struct stat facts = {};
  const bool exists = stat(path_.c_str(), &facts) == 0;
  if (exists && !S_ISREG(facts.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) refuse();
    return;
  }
  char resolved[PATH_MAX];
  if (exists && realpath(path_.c_str(), resolved) != nullptr) destination_ = resolved;
  const std::string folder = destination_.substr(0, destination_.rfind('/') + 1);
  do {
    temporary_ = concat(folder, ".lastbit-", getpid(), "-", serial++, ".tmp");
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) refuse();
  pending = temporary_.c_str();
  if (exists) fchmod(descriptor_, facts.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
  pending = nullptr;
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) refuse();
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void OutputFile::commit() {
  const int descriptor = descriptor_;
  descriptor_ = -1;
  if (close(descriptor) != 0) refuse();
  if (temporary_.empty()) return;
  if (std::rename(temporary_.c_str(), destination_.c_str()) != 0) refuse();
  pending = nullptr;
  temporary_.clear();
}

void OutputFile::discard_pending() {
  if (const char* const path = pending) unlink(path);
}

void OutputFile::refuse() const { fail(path_, ": cannot write it: ", std::strerror(errno)); }

void write_file(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail(path, ": cannot make the folder: ", error.message());
}

}  // namespace lastbit::cases
