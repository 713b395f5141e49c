#pragma once

// What a file may ask for. Anything beyond is refused before memory is taken for it.

#include <cstddef>
#include <cstdint>

#include "cases/text.hpp"

namespace lastbit::cases {

inline constexpr size_t kMaxJsonBytes = size_t{16} << 20;
inline constexpr size_t kMaxJsonDepth = 8;
inline constexpr size_t kMaxJsonValues = size_t{1} << 18;
inline constexpr size_t kMaxNpyHeaderBytes = 65535;
inline constexpr size_t kMaxZipEntries = 4096;
inline constexpr size_t kMaxZipDirectoryBytes = size_t{16} << 20;
/// Of a tensor, with empty axes counted as 1.
inline constexpr int64_t kMaxElements = int64_t{1} << 40;
/// For a generated case, for the inflated zip entries of a case's files, and for outputs beyond the
/// size of the case that asks for them.
inline constexpr int64_t kDefaultMaxBytes = int64_t{4} << 30;

/// `need` is the start of the refusal.
void require_within(int64_t max_bytes, int64_t bytes, const auto&... need) {
  if (bytes > max_bytes)
    fail(need..., ", past the limit of ", max_bytes, "; raise it with --max-bytes");
}

}  // namespace lastbit::cases
