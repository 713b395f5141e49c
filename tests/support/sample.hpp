#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lastbit/catalog.hpp"
#include "support/layout.hpp"

namespace lastbit::test {

/// `call_of(args)` makes a Call of any operation's arguments.
#define LASTBIT_DECLARE_CALL_OF(name, Args) Call call_of(const Args& args);
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_CALL_OF)
#undef LASTBIT_DECLARE_CALL_OF

/// The operation's name, its tensors' layouts and its options.
std::string to_string(const Call& call);

/// A copy of a call that owns its memory. Tensors with null data are allocated blank. Tensors that
/// are one view remain one view; those that interleave or nest move together and keep their
/// strides.
class Sample {
 public:
  explicit Sample(const Call& original);
  /// With `in_place`, outputs take the place of inputs where the catalog allows it.
  Sample(const Call& original, Layout layout, Random& random, bool in_place = false);

  Call call;

  const Tensor& output(const char* name);
  /// Remembers all the memory, including the canaries between and around the elements.
  void remember();
  /// Empty if nothing but the outputs' elements has changed since; otherwise it says where.
  std::string stray_writes() const;

 private:
  struct Block {
    std::shared_ptr<GuardedMemory> memory;
    const char* name;
    std::vector<std::byte> remembered;
  };

  void move_all(Layout layout, Random& random);
  void move_together(const std::vector<const TensorField*>& group, Layout layout, Random& random);
  void share_outputs(Random& random);
  static std::string difference(const Block& block, const std::vector<std::byte>& expected);

  std::vector<Block> blocks_;
};

}  // namespace lastbit::test
