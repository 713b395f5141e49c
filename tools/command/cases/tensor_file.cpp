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

}  // namespace

std::optional<DType> substitute_dtype(std::string_view spelling, const ReadOptions& options,
                                      std::string& cause) {
  const auto is = [&](const char* in_safetensors, const char* in_npy) {
    return spelling == in_safetensors || spelling.ends_with(in_npy);
  };
  if (is("I16", "i2") || is("U16", "u2")) {
    cause = concat(is("U16", "u2") ? "uint16" : "int16",
                   " is ambiguous: say whose bits it holds with --int16-as bf16 or --int16-as f16");
    return options.int16_as;
  }
  cause = is("F64", "f8")
              ? "float64 needs a cast to the dtype that the kernel takes, such as "
                "array.astype(numpy.float32)"
              : concat("expected ", python_names(), ", got the dtype ", quote(spelling));
  return std::nullopt;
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
  if (bytes.view.starts_with("PK\x03\x04") || bytes.view.starts_with("PK\x05\x06")) {
    return parse_npz(bytes, options);
  }
  if (is_pickle(bytes.view)) refuse_pytorch_file();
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
