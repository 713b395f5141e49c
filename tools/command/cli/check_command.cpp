#include "cases/text.hpp"
#include "cli/case_source.hpp"
#include "cli/folders.hpp"
#include "cli/reporter.hpp"

namespace lastbit::cases::cli {
namespace {

class Check : public Command {
 public:
  explicit Check(const char* command_name = "check",
                 const char* command_summary =
                     "Recompute cases, compare with their outputs and explain differences")
      : Command(command_name, command_summary,
                "lastbit check cases/ --backend scalar\n"
                "lastbit check case.safetensors --out y=mine.npy\n"
                "lastbit check --op elementwise --in x=x.npy --out y=y.npy --function silu_fast") {}

  int run() override {
    const Context context = context_flags_.context();
    const CheckOptions options{!brief_, reporter_.verbose() && !brief_,
                               source_.read_options().max_bytes, search_seconds()};
    reporter_.validate();
    const std::vector<Texts> jobs = find_jobs();
    Progress progress(jobs.size(), progress_);
    for (const Texts& paths : jobs) {
      const std::string name = source_.describe(paths);
      progress.begin(name);
      try {
        const Case contents = load(paths);
        Report report = within(name, [&] {
          if (!contents.outputs.empty()) require_valid(contents);
          return check_case(contents, context, options);
        });
        report.path = name;
        progress.clear();
        if (!report.passed() && !source_.forms().has_dtype()) note_widening(contents);
        reporter_.add(std::move(report));
      } catch (const Error& error) {
        progress.clear();
        reporter_.add_error(name, error.what());
      }
    }
    return reporter_.finish();
  }

 protected:
  bool has_cases() const {
    return !paths_.empty() || source_.is_loose() || source_.has_tensor_flags();
  }

 private:
  double search_seconds() const {
    if (!seconds_) return CheckOptions{}.search_seconds;
    const double seconds = parse_real("--search-seconds", *seconds_);
    if (seconds < 0) fail("--search-seconds: expected at least 0, got ", seconds);
    return seconds;
  }

  /// The paths of each case.
  std::vector<Texts> find_jobs() {
    if (source_.is_loose() || source_.has_tensor_flags()) return {paths_};
    if (paths_.empty()) fail("expected cases or folders of cases, got none; see --help");
    std::vector<Texts> jobs;
    for (const std::string& path : paths_) {
      try {
        for (const std::string& file : find_files(path)) jobs.push_back({file});
      } catch (const Error& error) {
        reporter_.add_error(path, error.what());
      }
    }
    return jobs;
  }

  Case load(const Texts& paths) const {
    Case contents = source_.load_to_check(paths);
    for (const std::string& output : reporter_.inexact()) {
      contents.inexact.push_back(
          within("--inexact", [&] { return require_output(*contents.operation, output); }));
    }
    if (reporter_.tolerance()) contents.tolerance = reporter_.tolerance();
    if (reporter_.intermediates()) {
      contents.intermediates = reporter_.intermediates();
      if (reporter_.inexact().empty()) contents.inexact.clear();  // So it holds for all outputs.
    }
    return contents;
  }

  const Texts& paths_ =
      flags.texts({"PATH", "", "Cases or folders of cases; with --op, of tensors"});
  const Text& seconds_ =
      flags.text({"--search-seconds", "N", "The time that a case's search may take (5)"});
  const bool& brief_ =
      flags.toggle({"--brief", "", "Skip the float64 errors and the search for a cause"});
  const bool& progress_ = flags.toggle({"--progress", "", "Show progress even without a terminal"});
  ContextFlags context_flags_{flags};
  Reporter reporter_{flags};
  CaseSource source_{flags};
};

class Explain final : public Check {
 public:
  Explain() : Check("explain", "As check; without a case, list the variants that it can name") {}

  int run() override {
    if (has_cases()) return Check::run();
    for (const auto& list : {known_variants(), known_slips()}) {
      for (const Variant& one : list) print(concat(padded(one.name, 28), one.description, "\n"));
    }
    return kSuccess;
  }
};

}  // namespace

Command& check_command() { return the<Check>(); }
Command& explain_command() { return the<Explain>(); }

}  // namespace lastbit::cases::cli
