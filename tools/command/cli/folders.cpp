#include "cli/folders.hpp"

#include <algorithm>
#include <fstream>

#include "cases/formats.hpp"
#include "cases/paths.hpp"
#include "cli/command.hpp"

namespace lastbit::cases::cli {
namespace {

namespace fs = std::filesystem;

/// A file that cannot be opened counts, and so does a pointer to one: reading it gives the error.
bool is_wanted(const fs::directory_entry& entry, bool with_npy) {
  const std::string name = path_text(entry.path());
  if (has_suffix(name, ".safetensors") || has_suffix(name, ".npz")) return true;
  if (has_suffix(name, ".npy")) return with_npy;
  std::error_code ignored;
  if (!entry.is_regular_file(ignored)) return false;
  std::ifstream file(entry.path(), std::ios::binary);
  if (!file) return true;
  std::string start(kLfsMagic.size(), ' ');
  file.read(start.data(), std::ssize(start));
  const bool is_safetensors = start.substr(4, 5) == std::string("\0\0\0\0{", 5);
  return is_safetensors || start.starts_with(kZipMagic) || start == kLfsMagic ||
         (with_npy && start.starts_with(kNpyMagic));
}

void note_skipped(const std::string& path, Texts names) {
  constexpr size_t kMostNamed = 5;
  const std::string count = counted(std::ssize(names), "file");
  std::ranges::sort(names);
  if (names.size() > kMostNamed) {
    names.resize(kMostNamed);
    names.emplace_back("...");
  }
  print_error(concat("note: ", path, ": left out ", count, " of another kind: ", join(names)));
}

}  // namespace

Texts find_files(const std::string& path, bool with_npy) {
  std::error_code error;
  if (!fs::is_directory(system_path(path), error)) return {path};
  Texts files;
  Texts skipped;
  for (fs::recursive_directory_iterator at(system_path(path), error), end; !error && at != end;
       at.increment(error)) {
    std::error_code ignored;
    // A link to a folder is not followed, since it may lead in a circle.
    if (at->is_directory(ignored) && !at->is_symlink(ignored)) continue;
    if (is_wanted(*at, with_npy)) {
      files.push_back(path_text(at->path()));
    } else {
      skipped.push_back(path_text(at->path().filename()));
    }
  }
  if (error) fail(path, ": cannot list it: ", error.message());
  if (files.empty()) {
    fail(path, ": expected .safetensors", with_npy ? ", .npy" : "", " or .npz files, got none");
  }
  if (!skipped.empty()) note_skipped(path, skipped);
  std::ranges::sort(files);
  return files;
}

}  // namespace lastbit::cases::cli
