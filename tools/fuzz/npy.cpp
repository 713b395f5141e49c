#include "cases/formats.hpp"
#include "fuzz/support.hpp"

namespace lastbit::cases {
namespace {

/// A string is read as an archive's metadata is, whose checksum would keep the fuzzer out.
TensorFile parse_array(const Bytes& bytes, const ReadOptions& options) {
  const bool is_string = bytes.view.find("<U") != std::string_view::npos;
  TensorFile file;
  parse_npy({bytes, bytes.size(), [&] { return bytes; }}, options,
            std::string(is_string ? kMetadataName : "x"), file);
  return file;
}

}  // namespace
}  // namespace lastbit::cases

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return lastbit::fuzz::exercise(lastbit::cases::parse_array, data, size);
}
