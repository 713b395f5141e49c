#pragma once

#include <string>
#include <vector>

#include "cli/flags.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases::cli {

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
  explicit Reporter(Flags& flags) : flags_(flags) {}

  bool verbose() const { return verbose_; }
  Texts inexact() const { return listed(inexact_); }
  std::optional<double> tolerance() const;
  std::optional<DType> intermediates() const;
  /// Refuses bad flags before any work is done.
  void validate() const;

  void add(Report report);
  void add_error(const std::string& path, const std::string& message);
  /// Prints the summary or the JSON, draws the picture and returns the exit status.
  int finish() const;

 private:
  static constexpr const char* kGroup = "The report";
  Flags& flags_;
  const bool& json_ =
      flags_.toggle({"--json", "", "Print one JSON object instead of text", kGroup});
  const bool& verbose_ = flags_.toggle({"-v,--verbose", "", "Also report on what passes", kGroup});
  const bool& quiet_ =
      flags_.toggle({"-q,--quiet", "", "Print only failures and the summary", kGroup});
  const Text& picture_ =
      flags_.text({"--picture", "FILE", "Draw where the differences lie, as .svg", kGroup});
  const Texts& inexact_ = flags_.texts(
      {"--inexact", "NAMES", "Outputs summed in another order: give each value a limit", kGroup});
  const Text& intermediates_ = flags_.text(
      {"--intermediates", "NAME", "The kernel rounds to bf16 or f16 on its way", kGroup});
  const Text& tolerance_ =
      flags_.text({"--tolerance", "NUMBER",
                   "One limit for inexact outputs, as a share of the largest", kGroup});

  Texts results_;  // Each case as JSON.
  std::vector<Report> drawn_;
  std::string first_mismatch_;
  int64_t passed_ = 0;
  int64_t failed_ = 0;
  int64_t errors_ = 0;
};

}  // namespace lastbit::cases::cli
