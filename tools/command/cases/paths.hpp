#pragma once

// Paths are UTF-8 text in the tools, on Windows too.

#include <filesystem>
#include <string>

namespace lastbit::cases {

inline std::filesystem::path system_path(const std::string& text) {
  return std::u8string(text.begin(), text.end());
}

inline std::string path_text(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

/// What follows the last separator: empty for "folder/".
inline std::string file_name(const std::string& path) {
  return path_text(system_path(path).filename());
}

}  // namespace lastbit::cases
