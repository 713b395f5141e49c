#include <algorithm>
#include <locale>

#include "cases/case.hpp"
#include "cases/json.hpp"
#include "cases/paths.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

constexpr std::string_view kTypes = R"(struct lb_case_tensor {
  const char* name;
  int dtype;
  int rank;
  int64_t shape[6];
  uint64_t bytes;
  const void* data; /* Dense and row-major. */
};
struct lb_case_option {
  const char* name;
  const char* choice; /* The name of an enumerated value, or null for a number. */
  double number;
};
struct lb_case {
  const char* name;
  const char* op;
  int option_count, input_count, output_count;
  const struct lb_case_option* options;
  const struct lb_case_tensor* inputs;
  const struct lb_case_tensor* outputs;
};
#endif
)";

std::string enumerator_of(const DTypeInfo& dtype) { return concat("LB_CASE_", dtype.safetensors); }

std::string identifier_from(const std::string& path) {
  std::string name = file_name(path);
  name.resize(name.size() - std::string_view(".h").size());
  std::ranges::replace_if(
      name, [](char c) { return !std::isalnum(c, std::locale::classic()); }, '_');
  return name.empty() || name[0] <= '9' || name[0] == '_' ? "lb_" + name : name;
}

void write_array(OutputFile& file, const std::string& name, const Array& array) {
  const auto width = static_cast<int>(size_of(array.dtype()));
  const int per_line = 88 / (2 * width + 4);
  // C has no empty arrays.
  std::string text =
      concat("static const uint", 8 * width, "_t ", name, "[", std::max<int64_t>(array.size(), 1),
             "] = {", array.size() == 0 ? "0" : "");
  for (int64_t i = 0; i < array.size(); ++i) {
    text += concat(i % per_line == 0 ? "\n  0x" : " 0x", hex(array.bits(i), 2 * width), ",");
    if (text.size() >= kStreamingChunkBytes) {
      file.write(text);
      text.clear();
    }
  }
  file.write(text + "\n};\n");
}

/// Writes a table unless it is empty, and returns what points to it.
std::string write_table(OutputFile& file, const char* type, const std::string& name,
                        const std::string& rows) {
  if (rows.empty()) return "0";
  file.write(concat("static const struct ", type, " ", name, "[] = {\n", rows, "};\n"));
  return name;
}

std::string write_tensors(OutputFile& file, const std::string& prefix, const Arrays& arrays) {
  std::string rows;
  for (const auto& [name, array] : arrays) {
    const std::string variable = concat(prefix, "_", name);
    write_array(file, variable, array);
    const std::string shape = concat(array.view.rank == 0 ? Dims{0} : array.view.dims());
    rows += concat("  {\"", name, "\", ", enumerator_of(info_of(array.dtype())), ", ",
                   array.view.rank, ", {", shape.substr(1, shape.size() - 2), "}, ",
                   array.bytes.size(), ", ", variable, "},\n");
  }
  return write_table(file, "lb_case_tensor", prefix + "puts", rows);
}

/// Only the catalog's own names are written, never a file's text.
std::string option_rows(const Case& contents, int& count) {
  const Call call = bind_inputs(contents);
  Json params = parse_json(contents.params);
  std::string rows;
  for (const OptionField& field : contents.operation->options) {
    if (params[field.name].is_null()) continue;
    ++count;
    if (const auto known = choices(field.type); !known.empty()) {
      const auto index = call.at<uint8_t>(field.offset);
      rows += concat("  {\"", field.name, "\", \"", known[index], "\", ", index, "},\n");
    } else {
      rows +=
          concat("  {\"", field.name, "\", 0, ", one_line(number_of(params[field.name])), "},\n");
    }
  }
  return rows;
}

}  // namespace

void write_c_header(const std::string& path, const Case& contents) {
  int option_count = 0;
  const std::string rows = option_rows(contents, option_count);
  for (const auto& output : contents.outputs) require_output(*contents.operation, output.first);
  const std::string name = identifier_from(path);
  OutputFile file(path);
  file.write(
      concat("/* A case of ", contents.operation->name,
             ", written by lastbit. Values are bit patterns. */\n#ifndef LB_CASE_H_", name,
             "\n#define LB_CASE_H_", name,
             "\n\n#include <stdint.h>\n\n#ifndef LB_CASE_TYPES\n#define LB_CASE_TYPES\nenum { ",
             join(texts_of(kDTypeInfos, enumerator_of)), " };\n", kTypes, "\n"));
  const std::string options = write_table(file, "lb_case_option", name + "_options", rows);
  const std::string inputs = write_tensors(file, name + "_in", contents.inputs);
  const std::string outputs = write_tensors(file, name + "_out", contents.outputs);
  file.write(concat("static const struct lb_case ", name, "_case = {\n  \"", name, "\", \"",
                    contents.operation->name, "\", ", option_count, ", ", contents.inputs.size(),
                    ", ", contents.outputs.size(), ",\n  ", options, ", ", inputs, ", ", outputs,
                    "};\n\n#endif\n"));
  file.commit();
}

}  // namespace lastbit::cases
