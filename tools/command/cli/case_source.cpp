#include "cli/case_source.hpp"

#include <algorithm>
#include <array>

#include "cases/paths.hpp"
#include "cases/spelling.hpp"
#include "cases/text.hpp"
#include "cases/widened.hpp"
#include "cli/folders.hpp"

namespace lastbit::cases::cli {
namespace {

bool is_there(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(system_path(path), ignored);
}

std::string stem(const std::string& path) {
  const std::string name = file_name(path);
  return name.substr(0, name.rfind('.'));
}

/// Bare names are inputs if the operation reads one of that name, else outputs.
void add_by_name(Case& into, const std::string& name, const Array& array) {
  const Operation& operation = *into.operation;
  const bool has_input_prefix = name.starts_with(kInputPrefix);
  const bool has_output_prefix = name.starts_with(kOutputPrefix);
  const std::string bare =
      has_input_prefix || has_output_prefix ? name.substr(name.find('.') + 1) : name;
  const bool is_read = input_field(operation, input_name(operation, bare)) != nullptr;
  const bool is_written = output_field(operation, output_name(operation, bare)) != nullptr;
  if (has_output_prefix || (!has_input_prefix && !is_read && is_written)) {
    add_tensor(into.outputs, kOutputPrefix, require_output(operation, bare), array);
  } else {
    add_tensor(into.inputs, kInputPrefix, require_input(operation, bare), array);
  }
}

/// The values of --in or --out: NAME=FILE[:KEY], or FILE for all its tensors of that side.
class Side {
 public:
  Side(const Operation& operation, std::string_view prefix, const Texts& values,
       const ReadOptions& options)
      : operation_(operation), prefix_(prefix), options_(options) {
    for (const std::string& value : values) {
      const size_t equals = value.find('=');
      if (equals == std::string::npos || is_there(value)) {
        read_all(value);
      } else {
        read_one(value.substr(0, equals), value.substr(equals + 1));
      }
    }
  }

  Arrays tensors;
  RawDumps dumps;

 private:
  bool is_input() const { return prefix_ == kInputPrefix; }
  std::string bare(const std::string& key) const {
    return key.substr(key.starts_with(prefix_) ? prefix_.size() : 0);
  }
  std::string known(const std::string& key) const {
    return (is_input() ? require_input : require_output)(operation_, bare(key));
  }

  void read_all(const std::string& path) {
    const auto other = is_input() ? kOutputPrefix : kInputPrefix;
    for (const auto& [key, array] : named_tensors(path, read_tensor_file(path, options_))) {
      if (!key.starts_with(other)) add_tensor(tensors, prefix_, known(key), array);
    }
  }

  void read_one(const std::string& given, const std::string& selection) {
    const std::string name = known(given);
    if (dumps.contains(name)) fail(prefix_, name, " is given twice");
    ReadOptions by_name = options_;
    by_name.wanted = {concat(prefix_, name), name, given};
    TensorFile file;
    try {
      file = read_selection(selection, by_name);
    } catch (const Error& error) {
      if (!may_be_raw(selection) || tensors.contains(name)) throw;
      dumps[name] = {Bytes::map_file(selection), error.what()};
      return;
    }
    add_tensor(tensors, prefix_, name, within(selection, [&] { return pick(file, name); }));
  }

  /// A damaged file of a known format must not pass for one.
  static bool may_be_raw(const std::string& path) {
    const auto is_named = [&](const char* suffix) { return has_suffix(path, suffix); };
    return is_there(path) && std::filesystem::is_regular_file(system_path(path)) &&
           std::ranges::none_of(std::array{".npy", ".npz", ".safetensors", ".pt", ".pth"},
                                is_named);
  }

  /// The file's only tensor, or the only one whose name means `name`.
  Array pick(const TensorFile& file, const std::string& name) const {
    Texts keys = keys_of(file.tensors);
    for (const auto& entry : file.unusable) keys.push_back(entry.first);
    const size_t count = keys.size();
    std::erase_if(keys, [&](const std::string& key) {
      return count > 1 && (is_input() ? input_name : output_name)(operation_, bare(key)) != name;
    });
    if (keys.size() == 1) return file.get(keys[0]);
    fail("expected one tensor, or one named ", quote(name), ", got ", count,
         " others; choose with FILE:KEY");
  }

  const Operation& operation_;
  std::string_view prefix_;
  ReadOptions options_;
};

}  // namespace

Arrays named_tensors(const std::string& path, const TensorFile& file) {
  Arrays tensors = within(path, [&] { return file.all(); });
  if (auto unnamed = tensors.extract("")) tensors[stem(path)] = unnamed.mapped();
  return tensors;
}

TensorFile read_selection(const std::string& selection, const ReadOptions& options) {
  // Both a path and a key may hold colons: the path is the longest one that exists.
  size_t colon = selection.rfind(':');
  if (colon == std::string::npos || is_there(selection))
    return read_tensor_file(selection, options);
  for (size_t at = colon; at != std::string::npos && at > 0; at = selection.rfind(':', at - 1)) {
    if (!is_there(selection.substr(0, at))) continue;
    colon = at;
    break;
  }
  const std::string path = selection.substr(0, colon);
  ReadOptions by_key = options;
  by_key.wanted = {selection.substr(colon + 1)};
  const TensorFile file = read_tensor_file(path, by_key);
  TensorFile chosen;
  chosen.tensors[""] = within(path, [&] { return file.get(by_key.wanted[0]); });
  return chosen;
}

std::string CaseSource::describe(const Texts& paths) const {
  Texts parts = paths.empty() ? inputs_ : paths;
  parts.insert(parts.end(), outputs_.begin(), outputs_.end());
  return join(parts, " ");
}

Case CaseSource::load_loose(const Texts& paths, const ReadOptions& options) const {
  Case contents{&operation_named(op_.value_or(""))};
  for (const std::string& path : paths) {
    for (const std::string& name : find_files(path, /*with_npy=*/true)) {
      const TensorFile file = read_tensor_file(name, options);
      const Arrays tensors = named_tensors(name, file);
      within(name, [&] {
        if (is_case(file)) {
          const Case stored = case_from_file(file);
          if (stored.operation != contents.operation) {
            fail("expected a case of ", contents.operation->name, ", got ", stored.operation->name);
          }
          contents.params = stored.params;
          contents.inexact = stored.inexact;
          contents.tolerance = stored.tolerance;
          contents.intermediates = stored.intermediates;
        }
        for (const auto& [key, array] : tensors) add_by_name(contents, key, array);
      });
    }
  }
  return contents;
}

Case CaseSource::load_paths(const Texts& paths, const ReadOptions& options) const {
  if (!is_loose() && paths.size() != 1) {
    fail("expected one case file, or --op with loose tensors, got ", paths.size(), " paths");
  }
  return is_loose() ? load_loose(paths, options) : read_case(paths[0], options);
}

Case CaseSource::with_flags(Case contents, const ReadOptions& options) const {
  const Side inputs(*contents.operation, kInputPrefix, inputs_, options);
  for (const auto& [name, array] : inputs.tensors) contents.inputs[name] = array;
  for (const auto& [name, dump] : inputs.dumps) {
    if (!contents.inputs.contains(name)) {
      fail(dump.refusal, "; a raw dump can only replace an input of a case, which gives its shape");
    }
    const Tensor replaced = contents.inputs[name].view;
    const Array flat = dump.as(replaced);
    const Array typed = narrowed(flat, replaced.dtype).value_or(flat);
    contents.inputs[name] = Array::over(typed.bytes, typed.dtype(), replaced.dims());
  }
  const Side outputs(*contents.operation, kOutputPrefix, outputs_, options);
  if (!outputs_.empty()) {
    contents.outputs = outputs.tensors;
    contents.origin.clear();
  }
  for (const auto& [name, text] : option_flags_.given()) contents.set_option(name, text);
  forms_.apply(contents, outputs.dumps);
  return contents;
}

Case CaseSource::load(const Texts& paths) const {
  const ReadOptions options = read_options();
  return with_flags(load_paths(paths, options), options);
}

Case CaseSource::load_to_check(const Texts& paths) const {
  const ReadOptions options = read_options();
  const Case stored = load_paths(paths, options);
  Case contents = with_flags(stored, options);
  if (forms_.has_dtype() || (!is_loose() && !has_tensor_flags())) return contents;
  Case narrow = contents;
  const Texts names = narrow_if_evident(narrow);
  // Where a case file has a float32 output, 16-bit values are the kernel's fault.
  const auto is_fixed = [&](const std::string& name) {
    return !is_loose() && stored.outputs.contains(name) &&
           stored.outputs.at(name).dtype() == DType::f32;
  };
  if (names.empty() || std::ranges::any_of(names, is_fixed)) return contents;
  const Array& first =
      (narrow.outputs.contains(names.back()) ? narrow.outputs : narrow.inputs).at(names.back());
  print_error(concat("note: read as ", first.dtype(), ", which holds all their float32 values: ",
                     join(names), "; --dtype f32 prevents that"));
  return narrow;
}

}  // namespace lastbit::cases::cli
