#include <cstdio>
#include <stdexcept>

#include "cases/case.hpp"
#include "cases/text.hpp"
#include "cli/command.hpp"

namespace lastbit::cli {

Command& run_command();
Command& check_command();
Command& explain_command();
Command& math_command();
Command& compare_command();
Command& gen_command();
Command& export_command();
Command& info_command();

std::vector<Command*> commands() {
  return {&gen_command(),     &run_command(),    &check_command(), &explain_command(),
          &compare_command(), &export_command(), &math_command(),  &info_command()};
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
}

void print_error(const std::string& message) {
  static_cast<void>(std::fprintf(stderr, "lastbit: %s\n", cases::escaped(message).c_str()));
}

void save_case(const std::string& path, const cases::Case& contents) {
  write_case(path, contents);
  if (const auto warning = cases::format_warning(path)) print_error("warning: " + *warning);
}

}  // namespace lastbit::cli
