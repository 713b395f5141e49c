#pragma once

// Operations by name, for programs that learn at run time what to call: command lines, bindings,
// test sweeps. A program that uses the catalog links every operation.

#include <cstddef>
#include <span>
#include <string_view>

#include "lastbit/operations.hpp"

namespace lastbit {

enum class Role : uint8_t {
  input,
  index,  // An input of offsets, slots or other indices.
  output,
  inout,
};
enum class Presence : uint8_t { required, optional };

struct TensorField {
  const char* name;  // As in case files. An input and an output may share one.
  uint16_t offset;   // Of the Tensor in the operation's arguments.
  Role role;
  Presence presence = Presence::required;
  const char* in_place_of[2] = {};  // The inputs whose very view this output may be.
  DTypeSet dtypes = kUsualFloats;   // Any other is refused. One may be tied to another tensor's.

  constexpr bool is_read() const { return role != Role::output; }
  constexpr bool is_written() const { return role == Role::output || role == Role::inout; }
};

struct OptionField {
  const char* name;
  uint16_t offset;
  OptionType type;
  Presence presence = Presence::optional;  // Whether a case file must give it.
};

/// The names that an option of an enumerated type takes; empty for the other types.
LASTBIT_API std::span<const char* const> choices(OptionType type);

struct Signature {
  const char* name;
  std::span<const TensorField> tensors;
  std::span<const OptionField> options;
};

struct Operation : Signature {
  void (*construct)(void* args);
  Status (*describe_outputs)(void* args);
  Status (*scratch_size)(const void* args, const Context& context, size_t& bytes);
  Status (*run)(const void* args, const Context& context);
  Status (*validate)(const void* args);
};

LASTBIT_API std::span<const Operation* const> operations();
/// Null if there is none of that name.
LASTBIT_API const Operation* find_operation(std::string_view name);

/// An operation with its arguments, which start absent or at their defaults. Copyable.
class LASTBIT_API Call {
 public:
  static constexpr size_t kMaxArgsBytes = kLargestArgsBytes;

  explicit Call(const Operation& operation) : operation_(&operation) { operation.construct(args_); }

  const Operation& operation() const { return *operation_; }

  Tensor& tensor(const TensorField& field) { return at<Tensor>(field.offset); }
  const Tensor& tensor(const TensorField& field) const { return at<Tensor>(field.offset); }
  /// Null if the operation has none of that name. A tensor changed in place is both.
  Tensor* input(std::string_view name);
  Tensor* output(std::string_view name);

  /// Each refuses an unknown option and a value of the wrong kind. A number is taken for an
  /// integer or a boolean only if it is one.
  Status set_choice(std::string_view option, std::string_view value);
  Status set_number(std::string_view option, double value);

  /// The member at a field's offset, or with offset 0 all the arguments, in its real type.
  template <class T>
  T& at(size_t offset = 0) {
    return *reinterpret_cast<T*>(args_ + offset);
  }
  template <class T>
  const T& at(size_t offset = 0) const {
    return *reinterpret_cast<const T*>(args_ + offset);
  }

  Status describe_outputs() { return operation_->describe_outputs(args_); }
  Status scratch_size(const Context& context, size_t& bytes) const {
    return operation_->scratch_size(args_, context, bytes);
  }
  Status run(const Context& context = {}) const { return operation_->run(args_, context); }
  /// Refuses the arguments that `run` would, and writes nothing.
  Status validate() const { return operation_->validate(args_); }

 private:
  const Operation* operation_;
  alignas(Tensor) std::byte args_[kMaxArgsBytes];
};

}  // namespace lastbit
