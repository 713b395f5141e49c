#pragma once

// What a file may ask for. Anything beyond is refused before memory is taken for it.

#include <cstddef>
#include <cstdint>

namespace lastbit::cases {

inline constexpr size_t kMaxJsonBytes = size_t{16} << 20;
inline constexpr size_t kMaxJsonDepth = 8;
inline constexpr size_t kMaxJsonValues = size_t{1} << 18;
inline constexpr size_t kMaxNpyHeaderBytes = 65535;
inline constexpr size_t kMaxZipEntries = 4096;
inline constexpr size_t kMaxZipDirectoryBytes = size_t{16} << 20;
/// Of a tensor, with empty axes counted as 1.
inline constexpr int64_t kMaxElements = int64_t{1} << 40;
/// For inflated zip entries, and for outputs beyond the size of the case that asks for them.
inline constexpr int64_t kDefaultMaxBytes = int64_t{4} << 30;

}  // namespace lastbit::cases
