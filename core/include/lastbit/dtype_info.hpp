#pragma once

// The types in which dtypes.hpp, the generated table of dtypes, is written.

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace lastbit {

enum class DType : uint8_t;

/// A dtype's size, its layout, and its names in other systems.
struct DTypeInfo {
  int bytes;
  int exponent_bits;  // Both are 0 for an integer.
  int fraction_bits;
  int dlpack;               // Its DLDataTypeCode.
  const char* python;       // Its name in NumPy or ml_dtypes, and in PyTorch.
  const char* synonyms[2];  // Further names that `parse` takes; the unused ones are null.
  const char* safetensors;
  const char* npy;  // The `descr` of a little-endian .npy file.

  /// That of the smallest normal number.
  constexpr int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
};

/// Some dtypes, such as those that an argument accepts. A loop visits them in DType's order.
class DTypeSet {
 public:
  static constexpr int kCapacity = 32;

  constexpr DTypeSet() = default;
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= uint32_t{1} << static_cast<int>(dtype);
  }

  constexpr bool operator==(const DTypeSet&) const = default;
  /// False for a value that is no enumerator.
  constexpr bool has(DType dtype) const {
    return static_cast<int>(dtype) < kCapacity && (bits_ >> static_cast<int>(dtype) & 1) != 0;
  }
  constexpr int size() const { return std::popcount(bits_); }
  /// `wanted` if it is a member, and otherwise the first member.
  constexpr DType preferring(DType wanted) const { return has(wanted) ? wanted : **this; }
  /// What goes before a member in a list such as "f32, f16 or bf16".
  constexpr const char* separator(DType member) const {
    if (member == **this) return "";
    return bits_ >> static_cast<int>(member) == 1 ? " or " : ", ";
  }

  // A set is its own iterator: it stands for its first member, and advances by dropping that.
  constexpr DTypeSet begin() const { return *this; }
  static constexpr DTypeSet end() { return {}; }
  constexpr DType operator*() const { return static_cast<DType>(std::countr_zero(bits_)); }
  constexpr void operator++() { bits_ &= bits_ - 1; }

 private:
  uint32_t bits_ = 0;
};

}  // namespace lastbit
