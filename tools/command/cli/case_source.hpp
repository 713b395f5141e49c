#pragma once

// Makes cases of what the command line names: case files, loose tensors and options.

#include <string>

#include "cases/case.hpp"
#include "cli/flags.hpp"
#include "cli/tensor_forms.hpp"

namespace lastbit::cases::cli {

/// A file's tensors, with that of a .npy file named after the file.
Arrays named_tensors(const std::string& path, const TensorFile& file);
/// "FILE" or "FILE:KEY", read. With a key only that tensor is kept, under the empty name.
TensorFile read_selection(const std::string& selection, const ReadOptions& options);

class CaseSource {
 public:
  explicit CaseSource(Flags& flags) : flags_(flags) {}

  /// With --op all paths make one case; otherwise each is a case file.
  bool is_loose() const { return op_.has_value(); }
  bool has_tensor_flags() const { return !inputs_.empty() || !outputs_.empty(); }
  /// The files that a report names for the case.
  std::string describe(const Texts& paths) const;
  ReadOptions read_options() const { return read_flags_.options(); }
  const TensorForms& forms() const { return forms_; }
  Case load(const Texts& paths) const;
  /// As `load`, and tensors that were plainly widened to float32 are narrowed, with a note.
  Case load_to_check(const Texts& paths) const;

 private:
  Case load_loose(const Texts& paths, const ReadOptions& options) const;
  Case load_paths(const Texts& paths, const ReadOptions& options) const;
  Case with_flags(Case contents, const ReadOptions& options) const;

  static constexpr const char* kGroup = "Loose tensors";
  Flags& flags_;
  const Text& op_ =
      flags_.text({"--op", "NAME", "The operation; all paths then make one case", kGroup});
  const Texts& inputs_ =
      flags_.texts({"--in", "[NAME=]FILE[:KEY]", "An input, or a file of inputs", kGroup});
  const Texts& outputs_ =
      flags_.texts({"--out", "[NAME=]FILE[:KEY]",
                    "An output, or a file of them, in place of the case's", kGroup});
  OptionFlags option_flags_{flags_};
  ReadFlags read_flags_{flags_};
  TensorForms forms_{flags_};
};

}  // namespace lastbit::cases::cli
