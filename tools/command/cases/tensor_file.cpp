#include "cases/tensor_file.hpp"

#include <algorithm>

#include "cases/formats.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

/// The low bytes of a safetensors header's length can look like a pickle's first two.
bool is_pickle(std::string_view start) {
  return start.size() >= 8 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 &&
         start.substr(3, 5) != std::string_view("\0\0\0\0\0", 5);
}

/// Names the files that are often given in place of tensors. None can be safetensors, whose first
/// eight bytes are a small number.
void refuse_other_kinds(std::string_view file) {
  const std::string_view start = file.substr(0, 256);
  if (start.size() < 9 || start.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) return;
  if (start.starts_with(kLfsMagic)) fail("a Git LFS pointer; get the file with 'git lfs pull'");
  const std::pair<std::string_view, const char*> kinds[] = {
      {"\x1F\x8B\x08", "a gzip archive; unpack it first"},
      {"\x28\xB5\x2F\xFD", "a Zstandard archive; unpack it first"},
      {"\xFD"
       "7zXZ",
       "an xz archive; unpack it first"},
      {"BZh", "a bzip2 archive; unpack it first"},
      {"\x89HDF", "an HDF5 file"},
      {"GGUF", "a GGUF file"}};
  constexpr const char* kExpected = "expected safetensors, .npy or .npz, got ";
  for (const auto& [magic, kind] : kinds) {
    if (start.starts_with(magic)) fail(kExpected, kind);
  }
  const auto is_control = [](unsigned char byte) {
    return byte < '\t' || (byte > '\r' && byte < ' ') || byte > 0xF4;
  };
  const size_t first = start.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos || std::ranges::any_of(start, is_control)) return;
  const char* kind = start.find(',') < start.find('\n') ? "CSV text" : "text";
  if (start[first] == '{' || start[first] == '[') kind = "JSON text";
  if (start[first] == '<') kind = "HTML or XML text";
  fail(kExpected, kind, ": ", quote(start.substr(0, start.find('\n'))));
}

}  // namespace

std::optional<Encoding> substitute_dtype(std::string_view spelling, const ReadOptions& options,
                                         std::string& cause) {
  const Foreign* const type = foreign_spelled(spelling);
  if (type != nullptr && size_of(type->carrier) == 2) {
    if (options.int16_as) return Encoding{*options.int16_as};
    cause = concat(type->python,
                   " is ambiguous: say whose bits it holds with --int16-as bf16 or --int16-as f16");
  } else {
    cause = type == kForeign
                ? "float64 needs a cast to the dtype that the kernel takes, such as "
                  "array.astype(numpy.float32)"
                : concat("expected ", python_names(), ", got the dtype ", quote(spelling));
  }
  if (type == nullptr || !options.takes_foreign) return std::nullopt;
  return Encoding{type->carrier, type};
}

std::optional<std::string> sole_entry(const Texts& names, const ReadOptions& options) {
  const auto found = std::ranges::find_first_of(options.wanted, names);
  return found == options.wanted.end() ? std::nullopt : std::optional(*found);
}

void refuse_pytorch_file() {
  fail("a pickle or a PyTorch .pt file, which can run code and is never read. Convert it with: ",
       "t = torch.load('FILE.pt', 'cpu'); safetensors.torch.save_file({k: v.contiguous() for k, v ",
       "in (t if isinstance(t, dict) else {'x': t}).items()}, 'FILE.safetensors')");
}

const Array& TensorFile::get(const std::string& name) const {
  if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
  if (const auto found = unusable.find(name); found != unusable.end()) {
    fail(name.empty() ? "" : concat("tensor ", quote(name), ": "), found->second);
  }
  fail("there is no tensor ", quote(name));
}

const Arrays& TensorFile::all() const {
  for (const auto& entry : unusable) get(entry.first);
  return tensors;
}

TensorFile parse_tensor_file(const Bytes& bytes, const ReadOptions& options) {
  if (bytes.view.starts_with(kNpyMagic)) {
    TensorFile file;
    parse_npy({bytes, bytes.size(), [&] { return bytes; }}, options, "", file);
    return file;
  }
  if (bytes.view.starts_with(kZipMagic) || bytes.view.starts_with("PK\x05\x06")) {
    return parse_npz(bytes, options);
  }
  if (is_pickle(bytes.view)) refuse_pytorch_file();
  refuse_other_kinds(bytes.view);
  return parse_safetensors(bytes, options);
}

TensorFile read_tensor_file(const std::string& path, const ReadOptions& options) {
  return within(path, [&] { return parse_tensor_file(Bytes::map_file(path), options); });
}

void write_tensor_file(const std::string& path, const TensorFile& contents) {
  OutputFile file(path);
  if (has_suffix(path, ".npz")) {
    write_npz(file, contents);
  } else if (has_suffix(path, ".npy")) {
    if (contents.tensors.size() != 1) {
      fail(path, ": a .npy file holds one tensor, got ", contents.tensors.size(), "; use .npz");
    }
    const Array& array = contents.tensors.begin()->second;
    file.write(npy_header(array));
    file.write(array.bytes.view);
  } else {
    write_safetensors(file, contents);
  }
  file.commit();
}

}  // namespace lastbit::cases
