// Stands in for npz.cpp in a build without miniz.

#include "cases/formats.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

[[noreturn]] void refuse() {
  fail("this build has no zip library (miniz), so it cannot read or write .npz; ",
       "use safetensors or .npy files, or unzip the archive into a folder");
}

}  // namespace

bool supports_npz() { return false; }

TensorFile parse_npz(const Bytes& bytes, const ReadOptions& /*options*/) {
  if (bytes.view.substr(0, 512).find("/data.pkl") != std::string_view::npos) refuse_pytorch_file();
  refuse();
}

void write_npz(OutputFile& /*file*/, const TensorFile& /*contents*/) { refuse(); }

}  // namespace lastbit::cases
