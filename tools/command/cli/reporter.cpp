#include "cli/reporter.hpp"

#include <unistd.h>

#include <cstdio>

#include "cases/json.hpp"
#include "cases/paths.hpp"
#include "cases/text.hpp"

namespace lastbit::cases::cli {
namespace {

constexpr size_t kMostDrawn = 32;

void show(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

}  // namespace

Progress::Progress(size_t total, bool forced)
    : total_(total), forced_(forced), on_terminal_(isatty(STDERR_FILENO) == 1) {}

void Progress::begin(const std::string& name) {
  clear();
  const std::string file = escaped(file_name(name));
  const std::string line = concat("[", ++begun_, "/", total_, "] ", file);
  showing_ = on_terminal_ && (forced_ || total_ > 1);
  if (showing_) {
    show(line.substr(0, 79));
  } else if (forced_) {
    show(line + "\n");
  }
}

void Progress::clear() {
  if (showing_) show("\r\x1b[K");
  showing_ = false;
}

std::optional<double> Reporter::tolerance() const {
  if (!tolerance_) return std::nullopt;
  return parse_tolerance(*tolerance_);
}

std::optional<DType> Reporter::intermediates() const {
  if (!intermediates_) return std::nullopt;
  return parse_intermediates(*intermediates_);
}

void Reporter::validate() const {
  static_cast<void>(intermediates());
  static_cast<void>(tolerance());
  if (picture_ && !has_suffix(*picture_, ".svg"))
    fail("picture: expected a .svg file, got ", quote(*picture_));
}

void Reporter::add(Report report) {
  ++(report.passed() ? passed_ : failed_);
  for (const TensorReport& tensor : report.tensors) {
    if (quiet_ && tensor.comparison.passed_loosely()) {
      print_error(concat("note: ", report.path, ": ", tolerated_text(tensor)));
    }
    if (!first_mismatch_.empty() || tensor.comparison.passed()) continue;
    first_mismatch_ = concat(report.path, ": ", tensor.name, ": ", tensor.comparison.failure);
  }
  if (json_) {
    results_.push_back(to_json(report));
  } else if (!quiet_ || !report.passed()) {
    print(to_text(report, verbose_));
  }
  if (picture_ && drawn_.size() < kMostDrawn && (verbose_ || !report.passed())) {
    drawn_.push_back(std::move(report));
  }
}

void Reporter::add_error(const std::string& path, const std::string& message) {
  ++errors_;
  print_error(message);
  results_.push_back(one_line({{"path", path}, {"passed", false}, {"error", message}}));
}

int Reporter::finish() const {
  if (json_) {
    print(concat(R"({"passed": )", passed_, R"(, "failed": )", failed_, R"(, "errors": )", errors_,
                 R"(, "cases": [)", join(results_), "]}\n"));
  } else if (passed_ + failed_ > 0) {
    print(concat(passed_, " passed, ", failed_, " failed",
                 errors_ > 0 ? concat(", ", errors_, " could not be checked") : "", "\n"));
  }
  if (failed_ > 0) {
    print_error(concat("mismatch in ", first_mismatch_,
                       failed_ > 1 ? concat(" (and in ", failed_ - 1, " more)") : ""));
  }
  if (picture_) write_picture(*picture_, drawn_);
  if (errors_ > 0) return kBadInput;
  return failed_ > 0 ? kMismatch : kSuccess;
}

}  // namespace lastbit::cases::cli
