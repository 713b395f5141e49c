#pragma once

// Groups of flags that several subcommands take. Each adds itself to a command's list.

#include <map>
#include <string>
#include <vector>

#include "cases/case.hpp"
#include "cli/command.hpp"

namespace lastbit::cli {

/// The parts of a repeatable flag whose values may also be separated by commas.
Texts listed(const Texts& values);
DType parse_dtype(const char* argument, const std::string& text);

/// --backend, --target and --threads.
class ContextFlags {
 public:
  explicit ContextFlags(std::vector<Flag>& flags);
  /// Refuses what cannot run here.
  Context context() const;

 private:
  Text backend_;
  Text target_;
  Text threads_;
};

/// One flag for each option of any operation.
class OptionFlags {
 public:
  explicit OptionFlags(std::vector<Flag>& flags);
  std::map<std::string, std::string> given() const;

 private:
  std::map<std::string, Text> values_;
};

/// --max-bytes.
class MemoryFlag {
 public:
  explicit MemoryFlag(std::vector<Flag>& flags);
  int64_t max_bytes() const;

 private:
  Text max_bytes_;
};

/// --int16-as and --max-bytes.
class ReadFlags {
 public:
  explicit ReadFlags(std::vector<Flag>& flags);
  cases::ReadOptions options() const;

 private:
  Text int16_as_;
  MemoryFlag limit_;
};

}  // namespace lastbit::cli
