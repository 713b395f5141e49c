#pragma once

#include <optional>
#include <string>

#include "lastbit/context.hpp"
#include "workloads.hpp"

namespace lastbit::bench {

struct Options {
  bool json = false;
  bool quick = false;
  bool scaling = true;
  bool list = false;
  bool targets = false;
  bool team = false;
  /// For the timed rounds of one large row; the smaller rows take a fifth of it.
  double seconds = 0.5;
  Context context;

  bool awkward = false;
  int64_t seed = 0;
  int draws = 2;  // Of each awkward kind.

  std::string filter;
  std::string op;
  /// An empty list selects everything.
  Texts variants;
  Texts sizes;
  Texts dtypes;
  Texts maths;

  /// By its operation and variant alone.
  bool matches(const Workload& workload) const;
  bool selects(const Row& row) const;
};

/// Returns the exit status if the program should end: after --help, or after reporting bad usage.
std::optional<int> parse_options(int argc, char** argv, Options& options);

}  // namespace lastbit::bench
