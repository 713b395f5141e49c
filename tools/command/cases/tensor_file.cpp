#include "cases/tensor_file.hpp"

#include <algorithm>

#include "cases/formats.hpp"
#include "cases/json.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

/// The low bytes of a safetensors header's length can look like a pickle's first two.
bool is_pickle(std::string_view start) {
  return start.size() >= 8 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 &&
         start.substr(3, 5) != std::string_view("\0\0\0\0\0", 5);
}

}  // namespace

std::optional<DType> usable_dtype(StoredType type, std::string_view spelling,
                                  const ReadOptions& options, std::string& cause) {
  const auto is = [&](char kind, int64_t size) { return type.kind == kind && type.size == size; };
  if (is('f', 4)) return DType::f32;
  if (is('f', 2)) return DType::f16;
  if (is('V', 2)) return DType::bf16;
  if (is('i', 4)) return DType::i32;
  if (is('i', 8)) return DType::i64;
  if (is('i', 2) || is('u', 2)) {
    cause = concat(type.kind == 'u' ? "uint16" : "int16",
                   " is ambiguous: say whose bits it holds with --int16-as bf16 or --int16-as f16");
    return options.int16_as;
  }
  cause = is('f', 8) ? "float64 needs a cast to the dtype that the kernel takes, such as "
                       "array.astype(numpy.float32)"
                     : concat("expected float32, float16, bfloat16, int32 or int64, got the dtype ",
                              quote(spelling));
  return std::nullopt;
}

std::optional<std::string> sole_entry(const std::vector<std::string>& names,
                                      const ReadOptions& options) {
  const auto found = std::ranges::find_first_of(options.wanted, names);
  return found == options.wanted.end() ? std::nullopt : std::optional(*found);
}

void refuse_pytorch_file() {
  fail("a pickle or a PyTorch .pt file, which can run code and is never read. Convert it with: ",
       "t = torch.load('FILE.pt', 'cpu'); safetensors.torch.save_file({k: v.contiguous() for k, v ",
       "in (t if isinstance(t, dict) else {'x': t}).items()}, 'FILE.safetensors')");
}

std::map<std::string, std::string> metadata_from_json(const Json& object) {
  std::map<std::string, std::string> metadata;
  if (object.kind == Json::Kind::null) return metadata;
  object.expect(Json::Kind::object, kMetadataName);
  for (size_t i = 0; i < object.keys.size(); ++i) {
    const std::string& key = object.keys[i];
    metadata[key] = object.items[i].expect(Json::Kind::string, "metadata " + quote(key)).text;
  }
  return metadata;
}

Json metadata_to_json(const std::map<std::string, std::string>& metadata) {
  Json object(Json::Kind::object);
  for (const auto& [key, value] : metadata) object.set(key, value);
  return object;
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
