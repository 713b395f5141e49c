#include "fuzz/support.hpp"

#include <cstdlib>

#include "cases/text.hpp"

namespace lastbit::fuzz {

int exercise(Parser parser, const uint8_t* data, size_t size) {
  const cases::Bytes bytes{{reinterpret_cast<const char*>(data), size}};
  cases::ReadOptions options{.max_bytes = kMaxBytes};
  if (size % 4 != 0) options.int16_as = DType::bf16;
  try {
    const cases::TensorFile file = parser(bytes, options);
    for (const auto& entry : file.all()) {
      const cases::Array& array = entry.second;
      if (array.copy().bytes.view != array.bytes.view) std::abort();
    }
  } catch (const cases::Error& error) {
    if (cases::escaped(error.what()) != error.what()) std::abort();
  }
  return 0;
}

}  // namespace lastbit::fuzz
