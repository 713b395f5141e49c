#pragma once

// The flags that say how an author's tensors differ from lastbit's: the order of axes, and float32
// in place of 16 bits.

#include <map>
#include <string>
#include <vector>

#include "cases/reshape.hpp"
#include "cli/flags.hpp"

namespace lastbit::cli {

/// A file in no known format, which may be a tensor's bare bytes.
struct RawDump {
  cases::Bytes bytes;
  std::string refusal;  // Of the readers.

  /// Flat, in the dtype of `expected` or widened from it. Refuses any other size.
  cases::Array as(const Tensor& expected) const;
};
using RawDumps = std::map<std::string, RawDump>;

class TensorForms {
 public:
  explicit TensorForms(std::vector<Flag>& flags);

  /// Brings the tensors into lastbit's form, and adds the raw outputs.
  void apply(cases::Case& contents, const RawDumps& outputs) const;
  /// An output as the author has it.
  cases::Array restore(const cases::Case& contents, const std::string& output) const;
  bool has_dtype() const { return dtype_.has_value(); }

 private:
  /// A tensor's order of axes; "" for the last two swapped.
  using Orders = std::map<std::string, std::string>;

  Orders orders(const Operation& operation, bool of_outputs) const;

  Texts transposed_;
  Texts layouts_;
  Text dtype_;
};

/// Refuses a case that its operation would, and names the flags that may settle it.
void require_valid(const cases::Case& contents);
/// Prints a note if the float32 activations look widened.
void note_widening(const cases::Case& contents);

}  // namespace lastbit::cli
