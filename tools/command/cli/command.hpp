#pragma once

// Subcommands describe their flags as data; main.cpp alone pays for compiling CLI11.

#include <cstdio>
#include <deque>
#include <optional>
#include <string>
#include <variant>

#include "cases/case.hpp"

namespace lastbit::cases::cli {

inline constexpr int kSuccess = 0;
inline constexpr int kMismatch = 1;
inline constexpr int kBadInput = 2;

using Text = std::optional<std::string>;

struct Flag {
  std::string names;  // "-o,--output", or without dashes a positional argument.
  std::string value;  // What help calls its value, such as "FILE".
  std::string help;
  std::string group{};  // A heading in the help; the flags without one come first.
  bool required = false;
  Text implied{};  // The value if the flag comes alone; another is then given as --flag=value.
  std::variant<bool, Text, Texts> given{};
};

/// Each function adds a flag, and returns the place that will hold what the user gives.
struct Flags {
  const bool& toggle(Flag flag) { return add<bool>(std::move(flag)); }
  const Text& text(Flag flag) { return add<Text>(std::move(flag)); }
  /// It may be repeated.
  const Texts& texts(Flag flag) { return add<Texts>(std::move(flag)); }

  template <class Value>
  const Value& add(Flag flag) {
    return all.emplace_back(std::move(flag)).given.emplace<Value>();
  }

  std::deque<Flag> all;
};

class Command {
 public:
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  virtual ~Command() = default;

  /// Returns the exit status. An exception is printed and ends the program with kBadInput.
  virtual int run() = 0;

  const char* name;
  const char* summary;
  std::string examples;
  Flags flags;

 protected:
  Command(const char* command_name, const char* command_summary, const char* lines = nullptr)
      : name(command_name),
        summary(command_summary),
        examples(lines != nullptr ? concat("Examples:\n", lines) : "") {}
};

template <class Kind>
Command& the() {
  static Kind command;
  return command;
}

// Each is defined in NAME_command.cpp.
Command& gen_command();
Command& run_command();
Command& check_command();
Command& explain_command();
Command& compare_command();
Command& export_command();
Command& math_command();
Command& info_command();

/// Throws if it cannot write; not an Error, which would only fail the case in hand.
inline void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
}

inline void print_error(const std::string& message) {
  static_cast<void>(std::fprintf(stderr, "lastbit: %s\n", escaped(message).c_str()));
}

/// Writes a case, with a warning if the path suggests another format.
inline void save_case(const std::string& path, const Case& contents) {
  write_case(path, contents);
  if (const auto warning = format_warning(path)) print_error("warning: " + *warning);
}

}  // namespace lastbit::cases::cli
