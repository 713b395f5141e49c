#pragma once

// Groups of flags that several subcommands take. Each adds itself to the `flags` that it is given.

#include <map>
#include <string>

#include "cli/command.hpp"

namespace lastbit::cases::cli {

/// The parts of a repeatable flag whose values may also be separated by commas.
inline Texts listed(const Texts& values) { return split(join(values, ","), ','); }
/// A flag's number from `least` to `most`, or without the flag `usual`.
int64_t count_of(const char* flag, const Text& given, int64_t least, int64_t most, int64_t usual);
int64_t max_bytes_of(const Text& given);

struct ContextFlags {
  static constexpr const char* kGroup = "Where it runs (never changes a bit)";

  Flags& flags;
  const Text& backend = flags.text({"--backend", "NAME", "scalar, simd or cuda", kGroup});
  const Text& target =
      flags.text({"--target", "NAME", "A SIMD target from 'lastbit info'", kGroup});
  const Text& threads =
      flags.text({"--threads", "N", "Split the work, however small, among N threads", kGroup});

  /// Refuses what cannot run here.
  Context context() const;
};

/// One flag for each option of any operation.
class OptionFlags {
 public:
  explicit OptionFlags(Flags& flags);
  std::map<std::string, std::string> given() const;

 private:
  std::map<std::string, const Text*> values_;
};

struct ReadFlags {
  Flags& flags;
  const Text& max_bytes = flags.text(
      {"--max-bytes", "N", "The most memory that a case may take beyond its files (4 GiB)"});
  const Text& int16_as =
      flags.text({"--int16-as", "DTYPE", "Read uint16 and int16 tensors as bits of bf16 or f16",
                  "Reading files"});

  ReadOptions options() const;
};

}  // namespace lastbit::cases::cli
