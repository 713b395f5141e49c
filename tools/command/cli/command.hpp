#pragma once

// Subcommands describe their flags as data; main.cpp alone pays for compiling CLI11.

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace lastbit::cases {
struct Case;
}

namespace lastbit::cli {

inline constexpr int kSuccess = 0;
inline constexpr int kMismatch = 1;
inline constexpr int kBadInput = 2;

using Text = std::optional<std::string>;
using Texts = std::vector<std::string>;

struct Flag {
  std::string names;  // "-o,--output", or without dashes a positional argument.
  std::string value;  // What help calls its value, such as "FILE".
  std::string help;
  std::variant<bool*, Text*, Texts*> target;  // A flag that fills Texts may be repeated.
  bool required = false;
  std::string group{};  // A heading in the help; the flags without one come first.
  Text implied{};       // The value if the flag comes alone; another is then given as --flag=value.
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
  std::vector<Flag> flags;

 protected:
  Command(const char* command_name, const char* command_summary)
      : name(command_name), summary(command_summary) {}
};

template <class Kind>
Command& the() {
  static Kind command;
  return command;
}

/// Each is defined in NAME_command.cpp and listed in commands.cpp.
std::vector<Command*> commands();

/// Throws if it cannot write; not a cases::Error, which would only fail the case in hand.
void print(const std::string& text);
/// Writes "lastbit: message" to standard error.
void print_error(const std::string& message);
/// Writes a case, with a warning if the path suggests another format.
void save_case(const std::string& path, const cases::Case& contents);

}  // namespace lastbit::cli
