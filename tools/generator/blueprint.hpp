#pragma once

// What the generator knows of each operation: its sizes, and each input's shape and kind of values.

#include <cstdint>
#include <span>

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

enum class Storage : uint8_t { main, parameter, f32 };

struct InputPlan {
  const char* name;
  /// Numbers, sizes, and products or quotients of two. `sequences` and `slots` are sizes too.
  const char* shape;
  Fill fill;
  Storage storage = Storage::main;
  /// What it needs: a word of Recipe::with, the absence of one ("!word"), or a size that is not 0.
  const char* condition = "";
};

struct Blueprint {
  const char* operation;
  const char* sizes;    // With their defaults. For sequences, batch and tokens come first.
  const char* extras;   // What Recipe::with may name.
  const char* options;  // Defaults, for the options that need one.
  std::span<const InputPlan> inputs;
};

const Blueprint& blueprint_of(const Operation& operation);

}  // namespace lastbit::cases
