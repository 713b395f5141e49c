#pragma once

#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "lastbit/catalog.hpp"
#include "layout.hpp"
#include "memory.hpp"
#include "values.hpp"

namespace lastbit::bench {

inline void require(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

/// An axis whose equal parts can be computed apart from each other.
struct Cut {
  char axis;
  int64_t parts;
};

/// A call with its tensors. Each tensor names its axes with one letter each, such as "BTD", so
/// that generic code can cut a small problem out of a large one.
class Problem {
 public:
  Problem(const Operation& operation, DType dtype, Arena& arena, int64_t seed = 0);

  /// The dtype of the activations.
  DType dtype() const { return dtype_; }
  Call& call() { return call_; }
  const Call& call() const { return call_; }

  /// A filled, contiguous tensor that is not yet an argument.
  Tensor random(const Dims& shape, const Values& values, DType dtype);
  Tensor random(const Dims& shape, const Values& values = normal()) {
    return random(shape, values, dtype_);
  }
  void input(std::string_view name, std::string_view axes, const Tensor& view);
  /// Allocates an output, once inputs and options are set.
  void output(std::string_view name, std::string_view axes, const Layout& layout = {});
  /// Makes an input the output `successor` too.
  void replace(std::string_view input, std::string_view successor, std::string_view axes) {
    bind(call_.output(successor), successor, axes, *call_.input(input));
  }
  /// Keeps a contiguous tensor's contents for `restore`, lest repeated calls make them drift.
  void save(const Tensor& dense);
  void restore() const;

  /// The bytes that the operation must read and write.
  int64_t bytes_moved() const;
  /// The call on one part of each cut's axis; a `position` of 0 is the first, and 1 the last.
  Call part(const std::vector<Cut>& cuts, double position) const;

  /// Without cuts the reference checks the whole call.
  std::vector<Cut> verified_cuts;

 private:
  void bind(Tensor* argument, std::string_view name, std::string_view axes, const Tensor& view);

  Call call_;
  DType dtype_;
  Arena* arena_;
  int64_t seed_;
  std::vector<std::string_view> axes_;                   // For each of the operation's tensors.
  std::vector<std::pair<Tensor, Tensor>> saved_states_;  // The state, and its first contents.
};

}  // namespace lastbit::bench
