#pragma once

// What the tools take from each operation's description. generated/blueprints.cpp has the values.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lastbit/catalog.hpp"

namespace lastbit::cases {

enum class Fill : uint8_t {
  data,
  gate,            // The argument of SiLU or of an elementwise function.
  logit,           // The argument of a sigmoid.
  gate_and_value,  // A gate in each row's first half, a factor in its second.
  factor,          // Multiplies data.
  offset,          // Is added to data.
  cosine,
  sine,
  key,  // Data in rows no longer than about 1, which keeps a recurrence stable.
  log_decay,
  fraction,
};

/// A `stream` is like `main`, unless the recipe is with "f32_stream".
enum class Storage : uint8_t { main, parameter, f32, stream };

struct InputPlan {
  const char* name;
  /// Sums of numbers, sizes, options, and products or quotients of two. `sequences` and `slots` are
  /// sizes too.
  const char* shape;
  const char* nouns;  // What a report calls its axes.
  Fill fill;
  Storage storage = Storage::main;
  /// Any of a list brings it: a word of Recipe::with, the absence of one ("!word"), a size that is
  /// not 0, or "function=NAME". With an empty list it is always there.
  const char* condition = "";

  bool is_table() const { return fill == Fill::cosine || fill == Fill::sine; }
};

struct OutputPlan {
  std::string_view name;
  const char* nouns;  // What a report calls its axes.
  /// An input whose rows it may overwrite in their first half.
  std::string_view in_front_of;
};

struct SuiteRow {
  const char* label;
  /// The shape; then optional inputs, OPTION=VALUE, a kind of values, `f32_parameters` or
  /// `seqlens=1+0+2`.
  const char* words;
};

struct Blueprint {
  const char* sizes;    // With their defaults. For sequences, batch and tokens come first.
  const char* extras;   // What Recipe::with may name.
  const char* options;  // Defaults, for the options that need one.
  /// Options that repeat a size. Each follows the other, whichever is given.
  std::vector<std::pair<const char*, const char*>> size_options;
  bool rounds_to_bf16;
  bool has_draft_slots;  // Whether `num_accepted` comes with a slot for each token.
  std::vector<InputPlan> inputs;
  std::vector<OutputPlan> outputs;
  std::vector<SuiteRow> suite;
};

/// In the catalog's order.
const std::vector<Blueprint>& blueprints();
const Blueprint& blueprint_of(const Operation& operation);
/// The output that may be the front of `input`, or an empty name.
std::string_view output_in_front_of(const Operation& operation, std::string_view input);
/// A name for each axis of a tensor of that rank: the plan's nouns if they are as many.
std::vector<std::string> nouns_of(std::string_view nouns, int rank);
/// For an output as a case names it.
std::vector<std::string> output_nouns(const Operation& operation, std::string_view name, int rank);

}  // namespace lastbit::cases
