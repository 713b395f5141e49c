#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>
#include <sstream>

#include "cli/command.hpp"

namespace lastbit::cases::cli {
namespace {

CLI::Option* add_flag(CLI::App& app, Flag& flag) {
  if (bool* const target = std::get_if<bool>(&flag.given)) {
    return app.add_flag(flag.names, *target, flag.help);
  }
  if (Texts* const target = std::get_if<Texts>(&flag.given)) {
    // One value for each use of a named flag, so that it cannot swallow the paths after it.
    return app.add_option(flag.names, *target, flag.help)->allow_extra_args(flag.names[0] != '-');
  }
  Text& target = std::get<Text>(flag.given);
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
  Command* const commands[] = {&gen_command(),     &run_command(),     &check_command(),
                               &explain_command(), &compare_command(), &export_command(),
                               &math_command(),    &info_command()};
  for (Command* command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command->name, command->summary);
    subcommand.footer([command] { return command->examples; });
    for (Flag& flag : command->flags.all) {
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
  for (Command* command : commands) {
    if (app.got_subcommand(command->name)) return command->run();
  }
  std::cerr << app.help();
  print_error("expected a subcommand, got none");
  return kBadInput;
}

extern "C" void discard_and_stop(int signal_number) {
  OutputFile::discard_pending();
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
  OutputFile::discard_pending();
  print_error("could not start its threads; ask for fewer with --threads");
  std::_Exit(kBadInput);
}

}  // namespace
}  // namespace lastbit::cases::cli

int main(int argc, char** argv) {
  namespace cli = lastbit::cases::cli;
  cli::handle_signals();
  static_cast<void>(std::atexit(cli::report_early_exit));
  const int status = cli::run(argc, argv);
  cli::finished = true;
  return status;
}
