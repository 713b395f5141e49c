#include "cli/case_source.hpp"

#include <unistd.h>

#include <set>

#include "cases/text.hpp"

namespace lastbit::cli {
namespace {

using cases::Array;
using cases::Arrays;
using cases::Case;
using cases::fail;
using cases::quote;
using cases::TensorFile;

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string stem(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return name.substr(0, name.rfind('.'));
}

void add(Arrays& arrays, std::string_view prefix, const std::string& name, const Array& array) {
  if (!arrays.emplace(name, array).second) fail(prefix, name, " is given twice");
}

/// Bare names are inputs if the operation reads one of that name, else outputs.
void add_by_name(Case& into, const std::string& name, const Array& array) {
  const Operation& operation = *into.operation;
  const bool has_input_prefix = name.starts_with(cases::kInputPrefix);
  const bool has_output_prefix = name.starts_with(cases::kOutputPrefix);
  const std::string bare =
      has_input_prefix || has_output_prefix ? name.substr(name.find('.') + 1) : name;
  if (has_output_prefix || (!has_input_prefix && cases::input_field(operation, bare) == nullptr &&
                            cases::output_field(operation, bare) != nullptr)) {
    cases::require_output(operation, bare);
    add(into.outputs, cases::kOutputPrefix, bare, array);
  } else {
    cases::require_input(operation, bare);
    add(into.inputs, cases::kInputPrefix, bare, array);
  }
}

/// The tensor that NAME=FILE means: the only one that reading by that name has left.
Array pick(const TensorFile& file, const std::string& name) {
  std::set<std::string> keys;
  for (const auto& entry : file.tensors) keys.insert(entry.first);
  for (const auto& entry : file.unusable) keys.insert(entry.first);
  if (keys.size() == 1) return file.get(*keys.begin());
  fail("expected one tensor, or one named ", quote(name), ", got ", keys.size(),
       " others; choose with FILE:KEY");
}

/// Reads the values of --in or --out: NAME=FILE[:KEY], or FILE for all its tensors of that side.
Arrays read_side(const Texts& values, std::string_view prefix, const cases::ReadOptions& options) {
  const auto other = prefix == cases::kInputPrefix ? cases::kOutputPrefix : cases::kInputPrefix;
  Arrays arrays;
  for (const std::string& value : values) {
    const size_t equals = value.find('=');
    if (equals == std::string::npos || exists(value)) {
      for (const auto& [name, array] : named_tensors(value, read_tensor_file(value, options))) {
        if (name.starts_with(other)) continue;
        add(arrays, prefix, name.substr(name.starts_with(prefix) ? prefix.size() : 0), array);
      }
    } else {
      const std::string name = value.substr(0, equals);
      const std::string selection = value.substr(equals + 1);
      cases::ReadOptions by_name = options;
      by_name.wanted = {cases::concat(prefix, name), name};
      const TensorFile file = read_selection(selection, by_name);
      add(arrays, prefix, name, cases::within(selection, [&] { return pick(file, name); }));
    }
  }
  return arrays;
}

void transpose(Case& contents, const std::string& name) {
  if (!contents.inputs.contains(name) && !contents.outputs.contains(name)) {
    fail("--transpose: there is no tensor ", quote(name));
  }
  for (Arrays* arrays : {&contents.inputs, &contents.outputs}) {
    if (!arrays->contains(name)) continue;
    Array& array = arrays->at(name);
    if (array.view.rank < 2) {
      fail("--transpose: ", name, ": expected two axes or more, got ", array.view.dims());
    }
    array = Array::gather(array.view.transpose(-1, -2));
  }
}

}  // namespace

Arrays named_tensors(const std::string& path, const TensorFile& file) {
  Arrays tensors = cases::within(path, [&] { return file.all(); });
  if (auto unnamed = tensors.extract("")) tensors[stem(path)] = unnamed.mapped();
  return tensors;
}

TensorFile read_selection(const std::string& selection, const cases::ReadOptions& options) {
  // Both a path and a key may hold colons: the path is the longest one that exists.
  size_t colon = selection.rfind(':');
  if (colon == std::string::npos || exists(selection)) return read_tensor_file(selection, options);
  for (size_t at = colon; at != std::string::npos && at > 0; at = selection.rfind(':', at - 1)) {
    if (!exists(selection.substr(0, at))) continue;
    colon = at;
    break;
  }
  const std::string path = selection.substr(0, colon);
  cases::ReadOptions by_key = options;
  by_key.wanted = {selection.substr(colon + 1)};
  const TensorFile file = read_tensor_file(path, by_key);
  TensorFile chosen;
  chosen.tensors[""] = cases::within(path, [&] { return file.get(by_key.wanted[0]); });
  return chosen;
}

CaseSource::CaseSource(std::vector<Flag>& flags) : option_flags_(flags), read_flags_(flags) {
  const char* const group = "Loose tensors";
  flags.push_back(
      {"--op", "NAME", "The operation; all paths then make one case", &op_, false, group});
  flags.push_back(
      {"--in", "[NAME=]FILE[:KEY]", "An input, or a file of inputs", &inputs_, false, group});
  flags.push_back({"--out", "[NAME=]FILE[:KEY]",
                   "An output, or a file of them, in place of the case's", &outputs_, false,
                   group});
  flags.push_back({"--transpose", "NAMES", "Tensors whose last two axes are stored swapped",
                   &transposed_, false, group});
}

std::string CaseSource::describe(const Texts& paths) const {
  Texts parts = paths.empty() ? inputs_ : paths;
  parts.insert(parts.end(), outputs_.begin(), outputs_.end());
  return cases::join(parts, " ");
}

Case CaseSource::load_loose(const Texts& paths) const {
  Case contents{&cases::operation_named(op_.value_or(""))};
  for (const std::string& path : paths) {
    for (const std::string& name : cases::find_files(path, {".safetensors", ".npz", ".npy"})) {
      const TensorFile file = read_tensor_file(name, read_options());
      const Arrays tensors = named_tensors(name, file);
      cases::within(name, [&] {
        if (is_case(file)) {
          const Case stored = case_from_file(file);
          if (stored.operation != contents.operation) {
            fail("expected a case of ", contents.operation->name, ", got ", stored.operation->name);
          }
          contents.params = stored.params;
          contents.inexact = stored.inexact;
          contents.tolerance = stored.tolerance;
        }
        for (const auto& [key, array] : tensors) add_by_name(contents, key, array);
      });
    }
  }
  return contents;
}

Case CaseSource::load(const Texts& paths) const {
  if (!is_loose() && paths.size() != 1) {
    fail("expected one case file, or --op with loose tensors, got ", paths.size(), " paths");
  }
  Case contents = is_loose() ? load_loose(paths) : read_case(paths[0], read_options());
  for (const auto& [name, array] : read_side(inputs_, cases::kInputPrefix, read_options())) {
    cases::require_input(*contents.operation, name);
    contents.inputs[name] = array;
  }
  if (!outputs_.empty()) {
    contents.outputs = read_side(outputs_, cases::kOutputPrefix, read_options());
    for (const auto& output : contents.outputs) {
      cases::require_output(*contents.operation, output.first);
    }
    contents.origin.clear();
  }
  for (const std::string& name : listed(transposed_)) transpose(contents, name);
  for (const auto& [name, text] : option_flags_.given()) contents.set_option(name, text);
  return contents;
}

}  // namespace lastbit::cli
