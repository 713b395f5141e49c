#pragma once

#include <string>

#include "cases/text.hpp"

namespace lastbit::cases::cli {

/// The path itself, or for a folder the tensor files in and below it, sorted. A file counts by its
/// ending or its contents, and a note names the others. A folder without any is an error.
Texts find_files(const std::string& path, bool with_npy = false);

}  // namespace lastbit::cases::cli
