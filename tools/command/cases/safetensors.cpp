#include <algorithm>
#include <vector>

#include "cases/formats.hpp"
#include "cases/json.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);

/// Also takes the names that other writers use, such as "torch.bfloat16".
std::optional<Encoding> dtype_spelled(const std::string& spelling) {
  for (const DType dtype : kAllDTypes) {
    if (spelling == info_of(dtype).safetensors) return Encoding{dtype};
  }
  DType dtype{};
  return spelling.size() < 20 && parse("dtype", spelling, dtype).ok()
             ? std::optional(Encoding{dtype})
             : std::nullopt;
}

struct Entry {
  std::string name;
  std::string dtype;
  Dims shape;
  int64_t begin = 0;
  int64_t end = 0;
};

const Json& member(const Json& object, const char* key, Kind kind) {
  if (!object.contains(key)) fail(key, " is missing");
  return expect(object[key], kind, key);
}

std::vector<int64_t> integers(const Json& object, const char* key) {
  const Json& list = member(object, key, Kind::array);
  for (const Json& item : list) {
    if (!item.is_number_integer() || item < 0) {
      fail(key, ": expected integers from 0 to 2^63 - 1, got ", quote(one_line(item)));
    }
  }
  return list;
}

Entry parse_entry(const std::string& name, const Json& object, int64_t data_bytes) {
  expect(object, Kind::object, "its description");
  const std::vector<int64_t> shape = integers(object, "shape");
  const std::vector<int64_t> offsets = integers(object, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail("data_offsets: expected [begin, end], got ", quote(one_line(object["data_offsets"])));
  }
  if (offsets[1] > data_bytes) {
    fail("truncated: data_offsets end at byte ", offsets[1], " of ", data_bytes);
  }
  return {name, member(object, "dtype", Kind::string),
          Dims(shape.data(), static_cast<int>(shape.size())), offsets[0], offsets[1]};
}

void check_layout(std::vector<Entry>& entries, int64_t data_bytes) {
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.begin < b.begin; });
  const Entry* previous = nullptr;
  int64_t end = 0;
  for (const Entry& entry : entries) {
    end = std::max(end, entry.end);
    if (entry.begin == entry.end) continue;
    if (previous != nullptr && entry.begin < previous->end) {
      fail("the data_offsets of ", quote(previous->name), " and ", quote(entry.name), " overlap");
    }
    previous = &entry;
  }
  if (end < data_bytes)
    fail("damaged: ", counted(data_bytes - end, "byte"), " after the last tensor");
}

size_t header_size(const Bytes& bytes) {
  if (bytes.size() < kLengthBytes) {
    fail("empty or truncated: ", bytes.size(), " bytes are too few for a tensor file");
  }
  const auto size = bytes.load<uint64_t>(0);
  if (size > kMaxJsonBytes) {
    fail("not a .npy or .npz file, and as safetensors its header of ", size,
         " bytes is past the limit of ", kMaxJsonBytes);
  }
  if (size > bytes.size() - kLengthBytes) {
    fail("truncated: a header of ", size, " bytes in a file of ", bytes.size());
  }
  return static_cast<size_t>(size);
}

}  // namespace

TensorFile parse_safetensors(const Bytes& bytes, const ReadOptions& options) {
  const size_t size = header_size(bytes);
  const Json header =
      within("header", [&] { return parse_json(bytes.view.substr(kLengthBytes, size)); });
  expect(header, Kind::object, "header");
  const Bytes data = bytes.part(kLengthBytes + size);
  const auto data_bytes = static_cast<int64_t>(data.size());

  TensorFile file;
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadataName) {
      file.metadata = metadata_from_json(item.value());
    } else {
      entries.push_back(within("tensor " + quote(item.key()),
                               [&] { return parse_entry(item.key(), item.value(), data_bytes); }));
    }
  }
  check_layout(entries, data_bytes);
  const std::optional<std::string> sole = sole_entry(texts_of(entries, &Entry::name), options);
  for (const Entry& entry : entries) {
    if (sole && entry.name != *sole) continue;
    std::string cause;
    std::optional<Encoding> dtype = dtype_spelled(entry.dtype);
    if (!dtype) dtype = substitute_dtype(entry.dtype, options, cause);
    if (dtype) {
      const Bytes part =
          data.part(static_cast<size_t>(entry.begin), static_cast<size_t>(entry.end - entry.begin));
      file.tensors[entry.name] = within("tensor " + quote(entry.name), [&] {
        return Array::over(part, dtype->dtype, entry.shape);
      });
      file.tensors[entry.name].foreign = dtype->foreign;
    } else {
      file.unusable[entry.name] = cause;
    }
  }
  return file;
}

void write_safetensors(OutputFile& file, const TensorFile& contents) {
  Json header(Kind::object);
  if (!contents.metadata.empty()) header[kMetadataName] = contents.metadata;
  std::vector<const Array*> order;
  int64_t end = 0;
  // The widest dtypes go first, which aligns every tensor without leaving holes.
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, array] : contents.tensors) {
      if (size_of(array.dtype()) != width) continue;
      const int64_t begin = end;
      end += array.size() * width;
      header[name] = {{"dtype", info_of(array.dtype()).safetensors},
                      {"shape", json_of(array.view.dims())},
                      {"data_offsets", {begin, end}}};
      order.push_back(&array);
    }
  }
  std::string text = one_line(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t size = text.size();
  file.write({reinterpret_cast<const char*>(&size), sizeof size});
  file.write(text);
  for (const Array* array : order) {
    file.write(array->bytes.view);
    array->bytes.release_pages();
  }
}

}  // namespace lastbit::cases
