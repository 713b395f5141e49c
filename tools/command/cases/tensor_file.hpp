#pragma once

// Files of named tensors: safetensors, .npy and .npz. Every refusal is a cases::Error.

#include <map>
#include <optional>
#include <string>

#include "cases/array.hpp"
#include "cases/limits.hpp"
#include "cases/output_file.hpp"

namespace lastbit::cases {

struct ReadOptions {
  /// The float dtype whose bits a uint16 or int16 tensor holds. Without it they are refused.
  std::optional<DType> int16_as{};
  int64_t max_bytes = kDefaultMaxBytes;
  /// What zip entries have been inflated to. Copies share it, so that several files keep one limit.
  std::shared_ptr<int64_t> inflated = std::make_shared<int64_t>(0);
  /// The first of these names that a file has is read alone: its other entries may be anything.
  Texts wanted{};
  /// Whether the types that no operation takes are read too.
  bool takes_foreign = false;
};

struct TensorFile {
  Arrays tensors;  // The one tensor of a .npy file has the empty name.
  std::map<std::string, std::string> metadata;
  /// The cause for each tensor of a dtype that cannot be used. It matters only if that is needed.
  std::map<std::string, std::string> unusable;

  const Array& get(const std::string& name) const;
  /// Every tensor, provided that none is unusable.
  const Arrays& all() const;
};

/// The format is told from the contents. The file is mapped, not read.
TensorFile read_tensor_file(const std::string& path, const ReadOptions& options = {});
TensorFile parse_tensor_file(const Bytes& bytes, const ReadOptions& options = {});
/// As .npz or .npy if the path ends so, else as safetensors. The file appears whole or not at all.
void write_tensor_file(const std::string& path, const TensorFile& contents);

}  // namespace lastbit::cases
