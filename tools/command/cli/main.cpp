#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>
#include <sstream>

#include "cases/output_file.hpp"
#include "cli/command.hpp"
#include "lastbit/context.hpp"

namespace lastbit::cli {
namespace {

CLI::Option* add_flag(CLI::App& app, const Flag& flag) {
  if (bool* const* const target = std::get_if<bool*>(&flag.target)) {
    return app.add_flag(flag.names, **target, flag.help);
  }
  if (Texts* const* const target = std::get_if<Texts*>(&flag.target)) {
    // One value for each use of a named flag, so that it cannot swallow the paths after it.
    return app.add_option(flag.names, **target, flag.help)->allow_extra_args(flag.names[0] != '-');
  }
  Text& target = *std::get<Text*>(flag.target);
  const CLI::callback_t assign = [&target](const CLI::results_t& values) {
    target = values.back();
    return true;
  };
  if (!flag.implied) return app.add_option(flag.names, assign, flag.help);
  return app.add_option(flag.names, assign, flag.help)->expected(0)->default_str(*flag.implied);
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Exact results for the kernels of hybrid and video models.", "lastbit");
  app.set_version_flag("--version", version());
  app.footer("Exit status: 0 for success, 1 for a mismatch, 2 for bad input or usage.");
  app.require_subcommand(0, 1);
  app.allow_windows_style_options(false);  // A path may start with a slash there too.
  for (const Command* command : commands()) {
    CLI::App& subcommand = *app.add_subcommand(command->name, command->summary);
    subcommand.footer([command] { return command->examples; });
    for (const Flag& flag : command->flags) {
      CLI::Option* const option = add_flag(subcommand, flag);
      option->type_name(flag.value)->required(flag.required);
      if (flag.names.starts_with("--")) option->ignore_case();
      if (!flag.group.empty()) option->group(flag.group);
    }
  }
  try {
    app.parse(argc, app.ensure_utf8(argv));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) {
      std::ostringstream text;
      app.exit(error, text);
      print(text.str());
      return kSuccess;
    }
    print_error(std::string(error.what()) + "; see --help");
    return kBadInput;
  }
  for (Command* command : commands()) {
    if (app.got_subcommand(command->name)) return command->run();
  }
  std::cerr << app.help();
  print_error("expected a subcommand, got none");
  return kBadInput;
}

extern "C" void discard_and_stop(int signal_number) {
  cases::OutputFile::discard_pending();
  static_cast<void>(std::signal(signal_number, SIG_DFL));
  static_cast<void>(std::raise(signal_number));
}

void handle_signals() {
  const auto discard_on = [](int signal_number) {
    if (std::signal(signal_number, discard_and_stop) == SIG_IGN) {
      static_cast<void>(std::signal(signal_number, SIG_IGN));
    }
  };
  discard_on(SIGINT);
  discard_on(SIGTERM);
#ifndef _WIN32
  discard_on(SIGHUP);
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // The write then fails, and is reported.
#endif
}

int run(int argc, char** argv) {
  try {
    return parse_and_run(argc, argv);
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return kBadInput;
}

bool finished = false;

/// OpenMP calls exit(1) if it cannot start a thread, and that status means a mismatch here.
extern "C" void report_early_exit() {
  if (finished) return;
  cases::OutputFile::discard_pending();
  print_error("could not start its threads; ask for fewer with --threads");
  std::_Exit(kBadInput);
}

}  // namespace
}  // namespace lastbit::cli

int main(int argc, char** argv) {
  lastbit::cli::handle_signals();
  static_cast<void>(std::atexit(lastbit::cli::report_early_exit));
  const int status = lastbit::cli::run(argc, argv);
  lastbit::cli::finished = true;
  return status;
}
