#pragma once

// The readers and writers behind tensor_file.hpp.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cases/tensor_file.hpp"

namespace lastbit::cases {

inline constexpr std::string_view kMetadataName = "__metadata__";
inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kZipMagic = "PK\x03\x04";
inline constexpr std::string_view kLfsMagic = "version https://git-lfs";

/// What a type that is no dtype, as a file spells it, is read as; or nothing, and then the `cause`.
std::optional<Encoding> substitute_dtype(std::string_view spelling, const ReadOptions& options,
                                         std::string& cause);
[[noreturn]] void refuse_pytorch_file();
/// The entry among `names` that `options` asks for alone, if any.
std::optional<std::string> sole_entry(const Texts& names, const ReadOptions& options);

TensorFile parse_safetensors(const Bytes& bytes, const ReadOptions& options);
void write_safetensors(OutputFile& file, const TensorFile& contents);

/// Enough of a .npy file to hold any header within the limit.
inline constexpr size_t kMaxNpyStartBytes = kMaxNpyHeaderBytes + 12;

/// A .npy file that may be costly to get: `whole` is called only if its header is sound.
struct NpySource {
  Bytes start;
  size_t size;
  std::function<Bytes()> whole;
};

/// Adds the array to `into`; an array of the name kMetadataName becomes its metadata.
void parse_npy(const NpySource& source, const ReadOptions& options, const std::string& name,
               TensorFile& into);
/// What precedes the array's data in a .npy file.
std::string npy_header(const Array& array);
/// A whole .npy file that holds the metadata as one JSON string.
std::string npy_metadata(const std::map<std::string, std::string>& metadata);

/// Whether this build has the zip library, without which the two below refuse.
bool supports_npz();
TensorFile parse_npz(const Bytes& bytes, const ReadOptions& options);
void write_npz(OutputFile& file, const TensorFile& contents);

}  // namespace lastbit::cases
