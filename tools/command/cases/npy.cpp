#include <algorithm>
#include <set>
#include <vector>

#include "cases/formats.hpp"
#include "cases/json.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

struct Header {
  std::string descr;
  bool fortran_order = false;
  std::vector<int64_t> shape;
  size_t data_offset = 0;

  Dims dims() const { return {shape.data(), static_cast<int>(shape.size())}; }
};

/// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    Header header;
    std::set<std::string> seen;
    expect("{");
    while (!accept("}")) {
      const std::string key = string();
      if (!seen.insert(key).second) fail("the key ", quote(key), " appears twice");
      expect(":");
      value(key, header);
      if (!accept(",") && !rest_.starts_with("}")) refuse("',' or '}'");
    }
    if (seen.size() != 3) fail("expected the keys descr, fortran_order and shape");
    skip_spaces();
    if (!rest_.empty()) refuse("the end");
    return header;
  }

 private:
  void value(const std::string& key, Header& header) {
    if (key == "descr") {
      if (accept("[")) fail("expected an array of numbers, got a structured dtype");
      header.descr = string();
    } else if (key == "fortran_order") {
      header.fortran_order = accept("True");
      if (!header.fortran_order) expect("False");
    } else if (key == "shape") {
      expect("(");
      while (!accept(")")) {
        header.shape.push_back(length());
        if (!accept(",") && !rest_.starts_with(")")) refuse("',' or ')'");
      }
    } else {
      fail("expected the keys descr, fortran_order and shape, got ", quote(key));
    }
  }
  int64_t length() {
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("-0123456789"));
    rest_.remove_prefix(digits.size());
    accept("L");  // Python 2's long integers.
    return parse_integer("shape", digits);
  }
  std::string string() {
    const char mark = accept("\"") ? '"' : '\'';
    if (mark == '\'') expect("'");
    const size_t end = rest_.find(mark);
    if (end == std::string_view::npos) refuse("a closing quote");
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }
  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) refuse(quote(token));
  }
  [[noreturn]] void refuse(std::string_view expected) const {
    fail("expected ", expected, ", got ", quote(rest_));
  }

  std::string_view rest_;
};

Header read_header(const Bytes& bytes) {
  constexpr size_t kLengthAt = kNpyMagic.size() + 2;
  if (!bytes.view.starts_with(kNpyMagic)) fail("expected a .npy array, got ", quote(bytes.view));
  if (bytes.size() < kLengthAt + 4) fail("truncated: a .npy file of ", bytes.size(), " bytes");
  const auto major = bytes.load<uint8_t>(kNpyMagic.size());
  if (major < 1 || major > 3) fail("expected .npy version 1, 2 or 3, got ", major);
  const size_t start = kLengthAt + (major == 1 ? 2 : 4);
  const size_t size =
      major == 1 ? bytes.load<uint16_t>(kLengthAt) : bytes.load<uint32_t>(kLengthAt);
  if (size > kMaxNpyHeaderBytes) {
    fail("a header of ", size, " bytes is past the limit of ", kMaxNpyHeaderBytes);
  }
  if (size > bytes.size() - start) {
    fail("truncated: a header of ", size, " bytes in a file of ", bytes.size());
  }
  Header header =
      within("header", [&] { return HeaderParser(bytes.view.substr(start, size)).parse(); });
  header.data_offset = start + size;
  return header;
}

std::string_view without_byte_order(std::string_view descr) {
  return descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
}

/// `type` is a `descr` without its byte order.
std::optional<Encoding> dtype_spelled(std::string_view type) {
  if (type == "f1") return Encoding{DType::e5m2};  // As NumPy writes it for ml_dtypes.
  for (const DType dtype : kAllDTypes) {
    if (type == without_byte_order(info_of(dtype).npy) || type == info_of(dtype).python)
      return Encoding{dtype};
  }
  return std::nullopt;
}

Array decode(const Header& header, DType dtype, const Bytes& data) {
  const Dims shape = header.dims();
  Array array = Array::over(data, dtype, shape);
  const bool swapped = header.descr.starts_with('>');
  if (header.fortran_order && shape.rank > 1) {
    Tensor view = array.view;
    int64_t stride = 1;
    for (int axis = 0; axis < shape.rank; ++axis) {
      view.strides[axis] = stride;
      stride *= shape.values[axis];
    }
    array = Array::gather(view);
    data.release_pages();
  } else if (swapped) {
    array = array.copy();
  }
  for (int64_t i = 0; swapped && i < array.size(); ++i) {
    char* const element = array.bytes.writable() + i * size_of(dtype);
    std::reverse(element, element + size_of(dtype));
  }
  return array;
}

/// NumPy keeps a string as UTF-32.
std::string ascii_text(const Header& header, const NpySource& source) {
  if (!header.descr.starts_with("<U") || !header.shape.empty() || source.size / 4 > kMaxJsonBytes) {
    fail("expected one JSON string of at most ", kMaxJsonBytes, " characters");
  }
  const Bytes data = source.whole().part(header.data_offset);
  std::string text;
  for (size_t at = 0; at + 4 <= data.size(); at += 4) {
    const auto letter = data.load<uint32_t>(at);
    if (letter > 0x7F) fail("expected JSON in ASCII, as json.dumps writes it");
    text += static_cast<char>(letter);
  }
  return text;
}

std::string format_header(std::string_view descr, const Dims& shape) {
  std::string lengths;
  for (int axis = 0; axis < shape.rank; ++axis) lengths += concat(shape.values[axis], ",");
  std::string text =
      concat("{'descr': '", descr, "', 'fortran_order': False, 'shape': (", lengths, "), }");
  constexpr size_t kPrefix = kNpyMagic.size() + 4;
  text.resize((kPrefix + text.size() + 64) / 64 * 64 - kPrefix, ' ');
  text.back() = '\n';
  const char fields[] = {1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)};
  return concat(kNpyMagic, std::string_view(fields, sizeof fields), text);
}

}  // namespace

void parse_npy(const NpySource& source, const ReadOptions& options, const std::string& name,
               TensorFile& into) {
  const Header header = read_header(source.start);
  const std::string_view type = without_byte_order(header.descr);
  std::string cause;
  std::optional<Encoding> dtype = dtype_spelled(type);
  if (!dtype) dtype = substitute_dtype(type, options, cause);
  if (type.starts_with('O')) {
    into.unusable[name] =
        "pickled objects can run code and are never read. Convert a dict of arrays with: "
        "numpy.savez('FILE.npz', **numpy.load('FILE.npy', allow_pickle=True).item())";
  } else if (name == kMetadataName) {
    into.metadata = metadata_from_json(parse_json(ascii_text(header, source)));
  } else if (dtype) {
    require_size(source.size - header.data_offset, dtype->dtype, header.dims());
    into.tensors[name] = decode(header, dtype->dtype, source.whole().part(header.data_offset));
    into.tensors[name].foreign = dtype->foreign;
  } else {
    into.unusable[name] = cause;
  }
}

std::string npy_header(const Array& array) {
  return format_header(info_of(array.dtype()).npy, array.view.dims());
}

std::string npy_metadata(const std::map<std::string, std::string>& metadata) {
  const std::string text = one_line(metadata);
  std::string file = format_header(concat("<U", text.size()), {});
  for (const char letter : text) file.append({letter, 0, 0, 0});
  return file;
}

}  // namespace lastbit::cases
