#pragma once

#include <cstddef>
#include <cstdint>

#include "cases/tensor_file.hpp"

namespace lastbit::fuzz {

using Parser = cases::TensorFile (*)(const cases::Bytes&, const cases::ReadOptions&);

/// The limit that stands in for --max-bytes, far below libFuzzer's own.
inline constexpr int64_t kMaxBytes = int64_t{1} << 18;

/// The parser must refuse the bytes with a printable cases::Error, or return tensors whose every
/// byte can be read. Anything else aborts.
int exercise(Parser parser, const uint8_t* data, size_t size);

}  // namespace lastbit::fuzz
