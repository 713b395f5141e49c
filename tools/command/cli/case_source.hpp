#pragma once

// Makes cases of what the command line names: case files, loose tensors and options.

#include <string>
#include <vector>

#include "cases/case.hpp"
#include "cli/flags.hpp"
#include "cli/tensor_forms.hpp"

namespace lastbit::cli {

/// A file's tensors, with that of a .npy file named after the file.
cases::Arrays named_tensors(const std::string& path, const cases::TensorFile& file);
/// "FILE" or "FILE:KEY", read. With a key only that tensor is kept, under the empty name.
cases::TensorFile read_selection(const std::string& selection, const cases::ReadOptions& options);

class CaseSource {
 public:
  explicit CaseSource(std::vector<Flag>& flags);

  /// With --op all paths make one case; otherwise each is a case file.
  bool is_loose() const { return op_.has_value(); }
  bool has_tensor_flags() const { return !inputs_.empty() || !outputs_.empty(); }
  /// The files that a report names for the case.
  std::string describe(const Texts& paths) const;
  cases::ReadOptions read_options() const { return read_flags_.options(); }
  const TensorForms& forms() const { return forms_; }
  cases::Case load(const Texts& paths) const;
  /// As `load`, and tensors that were plainly widened to float32 are narrowed, with a note.
  cases::Case load_to_check(const Texts& paths) const;

 private:
  cases::Case load_loose(const Texts& paths, const cases::ReadOptions& options) const;
  cases::Case load_paths(const Texts& paths, const cases::ReadOptions& options) const;
  cases::Case with_flags(cases::Case contents, const cases::ReadOptions& options) const;

  Text op_;
  Texts inputs_;
  Texts outputs_;
  OptionFlags option_flags_;
  ReadFlags read_flags_;
  TensorForms forms_;
};

}  // namespace lastbit::cli
