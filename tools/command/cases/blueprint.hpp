#pragma once

// What the tools take from each operation's description. blueprints.jsonc has the values.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cases/text.hpp"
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
  mask,    // Is added to scores, and hides some with -inf.
  blocks,  // Weights in the format and the layout that the options name.
};

/// A `stream` is like `main`, unless the recipe is with "f32_stream".
enum class Storage : uint8_t { main, parameter, f32, stream };

/// Names with their values, in order.
using Assignments = std::vector<std::pair<std::string, std::string>>;

struct InputPlan {
  std::string name;
  Texts nouns;  // What a report calls its axes.
  Fill fill;
  Storage storage;
  /// Any of these brings it: a word of Recipe::with, the absence of one ("!word"), a size that is
  /// not 0, or "function=NAME". Without any it is always there.
  Texts condition;

  bool is_table() const { return fill == Fill::cosine || fill == Fill::sine; }
};

/// An input whose values choose among the rows of another.
struct RowIndexPlan {
  std::string name;
  std::string count;  // The size that says how many rows there are.
  bool optional;
};

struct OutputPlan {
  std::string name;
  Texts nouns;
  std::string in_front_of;  // An input whose rows it may overwrite in their first half.
};

struct Blueprint {
  std::string op;
  Assignments sizes;    // With their defaults. For sequences, batch and tokens come first.
  Texts extras;         // What Recipe::with may name.
  Assignments options;  // Defaults, for the options that need one.
  /// Further sizes, and other defaults, that come with "OPTION=VALUE".
  std::map<std::string, Assignments> sizes_with;
  /// Options that repeat a size. Each follows the other, whichever is given.
  Assignments size_options;
  Texts length_options;  // Those that an input's shape names.
  bool rounds_to_bf16;
  bool has_draft_slots;  // Whether `num_accepted` comes with a slot for each token.
  /// Each tensor's lengths, for `evaluate_length`. `sequences` and `slots` are sizes too.
  std::map<std::string, Texts> shapes;
  std::vector<InputPlan> inputs;  // Without those of indices.
  std::vector<RowIndexPlan> row_indices;
  std::vector<OutputPlan> outputs;
  /// Each case's label, and its words: the shape; then optional inputs, OPTION=VALUE, a kind of
  /// values, `f32_parameters`, `fp8`, `to=DTYPE` or `seqlens=1+0+2`.
  Assignments suite;
};

const Blueprint& blueprint_of(const Operation& operation);
/// The output that may be the front of `input`, or an empty name.
std::string_view output_in_front_of(const Operation& operation, std::string_view input);
/// A name for each axis of a tensor of that rank: the plan's nouns if they are as many.
Texts nouns_of(const Texts& nouns, int rank);
/// For an output as a case names it.
Texts output_nouns(const Operation& operation, std::string_view name, int rank);

}  // namespace lastbit::cases
