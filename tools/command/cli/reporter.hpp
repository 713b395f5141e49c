#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cli {

/// A count on standard error: one line that rewrites itself on a terminal, and elsewhere, only if
/// it is forced, a line for each step.
class Progress {
 public:
  Progress(size_t total, bool forced);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void begin(const std::string& name);
  /// Call it before printing anything else.
  void clear();

 private:
  size_t total_;
  size_t begun_ = 0;
  bool forced_;
  bool on_terminal_;
  bool showing_ = false;
};

/// The flags and the output that `check` and `compare` share.
class Reporter {
 public:
  explicit Reporter(std::vector<Flag>& flags);

  bool verbose() const { return verbose_; }
  Texts inexact() const;
  std::optional<double> tolerance() const;
  /// Refuses bad flags before any work is done.
  void validate() const;

  void add(cases::Report report);
  void add_error(const std::string& path, const std::string& message);
  /// Prints the summary or the JSON, draws the picture and returns the exit status.
  int finish() const;

 private:
  bool json_ = false;
  bool verbose_ = false;
  bool quiet_ = false;
  Text picture_;
  Texts inexact_;
  Text tolerance_;

  cases::Json results_{cases::Json::Kind::array};
  std::vector<cases::Report> drawn_;
  std::string first_mismatch_;
  int64_t passed_ = 0;
  int64_t failed_ = 0;
  int64_t errors_ = 0;
};

}  // namespace lastbit::cli
