#pragma once

// Slips of layout, indexing and options. Each makes the right kernel compute what the wrong one
// did, by changing the case. They come from an operation's description, so every operation has
// them.

#include <functional>
#include <string>
#include <vector>

#include "diagnosis/fit.hpp"

namespace lastbit::cases {

enum class SlipKind : uint8_t {
  swapped_inputs,
  swapped_halves,
  flipped_axis,
  shifted_axis,
  transposed_axes,
  interleaved_axis,
  head_grouping,
  ignored_input,
  negated_input,
  other_option,
  half_table,
  unwritten_output,
  constant_factor,
};

/// What a slip changes, which decides how it is tried.
enum class Scope : uint8_t {
  output,   // Nothing has to be computed again.
  values,   // The model can screen it.
  indices,  // Only the kernel can tell whether they are still in range.
};

struct Slip {
  Slip(SlipKind kind, const std::string& description, Scope changed,
       std::function<void(Reading&)> change);

  std::vector<Variant> cause;
  std::string key;  // Slips that differ only in a detail share it.
  Scope scope;
  std::function<void(Reading&)> apply;
};

/// The likeliest first.
std::vector<Slip> slips_of(const Reading& reading);
/// Each of them in a kernel that also ignores its incoming state, which hides either alone.
std::vector<Slip> stateless_slips(const Reading& reading);
/// Those that move values within tensors.
std::vector<Slip> layout_slips(const Reading& reading);

/// These two are read off the wrong output.
std::vector<Slip> unwritten_parts(const Reading& reading, const Errors& errors,
                                  const Deadline& deadline);
std::vector<Slip> constant_factor(const Reading& reading, const Errors& errors);

}  // namespace lastbit::cases
