#pragma once

// The flags that say how an author's tensors differ from lastbit's: the order of axes, and float32
// in place of 16 bits.

#include <map>
#include <string>

#include "cases/reshape.hpp"
#include "cli/flags.hpp"

namespace lastbit::cases::cli {

/// A file in no known format, which may be a tensor's bare bytes.
struct RawDump {
  Bytes bytes;
  std::string refusal;  // Of the readers.

  /// Flat, in the dtype of `expected` or widened from it. Refuses any other size.
  Array as(const Tensor& expected) const;
};
using RawDumps = std::map<std::string, RawDump>;

class TensorForms {
 public:
  explicit TensorForms(Flags& flags) : flags_(flags) {}

  /// Brings the tensors into lastbit's form, and adds the raw outputs.
  void apply(Case& contents, const RawDumps& outputs) const;
  /// An output as the author has it.
  Array restore(const Case& contents, const std::string& output) const;
  bool has_dtype() const { return dtype_.has_value(); }

 private:
  /// A tensor's order of axes; "" for the last two swapped.
  using Orders = std::map<std::string, std::string>;

  Orders orders(const Operation& operation, bool of_outputs) const;

  static constexpr const char* kGroup = "Loose tensors";
  Flags& flags_;
  const Texts& transposed_ = flags_.texts(
      {"--transpose", "NAMES", "Tensors whose last two axes are stored swapped", kGroup});
  const Texts& layouts_ = flags_.texts(
      {"--layout", "NAME=ORDER", "A tensor's axes as stored: y=0213 for [B, H, T, D]", kGroup});
  const Text& dtype_ = flags_.text(
      {"--dtype", "NAME", "The kernel's dtype, if its tensors were saved as float32", kGroup});
};

/// Refuses a case that its operation would, and names the flags that may settle it.
void require_valid(const Case& contents);
/// Prints a note if the float32 activations look widened.
void note_widening(const Case& contents);

}  // namespace lastbit::cases::cli
