// All that `lastbit check` does with a file: its metadata, the options' JSON, names, shapes and
// dtypes as authors have them, the operation's validation, the kernel, the search for a cause and
// the report.

#include <cstdlib>

#include "cases/reshape.hpp"
#include "cases/widened.hpp"
#include "diagnosis/report.hpp"
#include "fuzz/support.hpp"

namespace lastbit::cases {
namespace {

TensorFile check_file(const Bytes& bytes, const ReadOptions& options) {
  TensorFile file = parse_tensor_file(bytes, options);
  Case contents = case_from_file(file);
  reshape_inputs(contents);
  reshape_outputs(contents);
  narrow_if_evident(contents);
  const Report report = check_case(contents, {.threads = 1},
                                   {.max_bytes = options.max_bytes, .search_seconds = 0.01});
  for (const char letter : to_text(report, true) + to_json(report)) {
    if (letter != '\n' && static_cast<unsigned char>(letter - ' ') > 0x7F - ' ') std::abort();
  }
  return file;
}

}  // namespace
}  // namespace lastbit::cases

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return lastbit::fuzz::exercise(lastbit::cases::check_file, data, size);
}
