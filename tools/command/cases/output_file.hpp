#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lastbit::cases {

/// A file that appears whole at `commit`, or not at all: until then an existing one is untouched.
/// A pipe or a device is written directly.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  void commit();

  /// Removes the temporary file that is being written, if any. Safe in a signal handler.
  static void discard_pending();

 private:
  [[noreturn]] void refuse() const;

  std::string path_;
  std::filesystem::path destination_;  // With symbolic links followed.
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

void write_file(const std::string& path, std::string_view bytes);
/// With its parents. One that exists is fine.
void make_folder(const std::string& path);

}  // namespace lastbit::cases
