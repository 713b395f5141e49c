#pragma once

// The format lastbit-case-1: one call of an operation, with its inputs and outputs.

#include <optional>
#include <string>
#include <string_view>

#include "cases/tensor_file.hpp"
#include "lastbit/catalog.hpp"

namespace lastbit::cases {

inline constexpr std::string_view kCaseFormat = "lastbit-case-1";
inline constexpr std::string_view kInputPrefix = "in.";
inline constexpr std::string_view kOutputPrefix = "out.";

struct Case {
  const Operation* operation = nullptr;
  std::string params = "{}";  // The options, as a JSON object.
  Arrays inputs{};            // Without their prefixes.
  Arrays outputs{};
  std::string origin{};
  Texts inexact{};
  std::optional<double> tolerance{};
  /// The 16-bit dtype to which the outputs' kernel rounds on its way.
  std::optional<DType> intermediates{};

  /// With `intermediates` and no list, all are.
  bool is_inexact(const std::string& output) const {
    return inexact.empty() ? intermediates.has_value() : contains(inexact, output);
  }
  /// An option as a command line has it; empty if it is at its default.
  std::string option(const std::string& name) const;
  /// Sets an option from its text on a command line. Refuses one that the operation lacks.
  /// Without a text it gets its default.
  void set_option(const std::string& name, const std::optional<std::string>& text);
};

/// A call with the case's options and inputs, and no outputs yet.
Call bind_inputs(const Case& contents);

/// The error lists the operations.
const Operation& operation_named(std::string_view name);
/// Null if the operation reads no tensor of that name.
const TensorField* input_field(const Operation& operation, std::string_view name);
/// The field that a case's output comes from. That is the output of that name or, for the name of
/// an input, the output that can overwrite it. Null if there is none.
const TensorField* output_field(const Operation& operation, std::string_view name);
/// Each returns lastbit's spelling of a name. It refuses an unknown one, and lists the known ones.
std::string require_input(const Operation& operation, std::string_view name);
std::string require_output(const Operation& operation, std::string_view name);
/// Refuses a name that is taken; `prefix` is for the message.
void add_tensor(Arrays& arrays, std::string_view prefix, const std::string& name,
                const Array& array);
double parse_tolerance(std::string_view text);
DType parse_intermediates(std::string_view text);

/// Whether its metadata says so.
bool is_case(const TensorFile& file);
Case case_from_file(const TensorFile& file);
TensorFile case_to_file(const Case& contents);

/// Reads safetensors or .npz. The tensors are read-only.
Case read_case(const std::string& path, const ReadOptions& options = {});
/// Writes .npz or a C header (.h) if the path ends so, else safetensors; whole or not at all.
void write_case(const std::string& path, const Case& contents);
/// C99 constants that need only <stdint.h>: an array of bit patterns for each tensor, and a
/// `struct lb_case` that lists them. Names begin with the file's stem.
void write_c_header(const std::string& path, const Case& contents);
/// What to tell a user whose path does not name the format that `write_case` gives it.
std::optional<std::string> format_warning(const std::string& path);

}  // namespace lastbit::cases
