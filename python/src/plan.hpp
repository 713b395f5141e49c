#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "arrays.hpp"
#include "lastbit/catalog.hpp"

namespace lastbit::python {

/// A tensor argument of a plan.
struct Slot {
  const TensorField* field = nullptr;
  /// The axes as the caller and as the library order them, a letter each; empty if they agree.
  /// An axis that only one side has is of length 1.
  std::string theirs, ours;
  /// An input: a new output has its last two axes swapped in memory if that one has.
  const TensorField* like = nullptr;
  /// For each axis of one side, the other side's, or -1.
  int8_t ours_from[kMaxRank] = {}, theirs_from[kMaxRank] = {};
  Allocation numpy_allocation{}, torch_allocation{};
};

/// An option of a plan, with the last name it parsed, since callers repeat themselves.
struct Option {
  const OptionField* field = nullptr;
  nb::object last_name;
  uint8_t last_choice = 0;
};

/// One way to call an operation: which of its arguments come, in which order and with which axes.
/// Names are looked up once, when it is made.
class Plan {
 public:
  /// Inputs are (name, their axes, our axes); outputs also have the name of `Slot::like`, or "".
  Plan(const char* operation, const nb::tuple& inputs, const nb::tuple& outputs,
       const nb::tuple& options);

  /// An input or an option may be None. An output is an array to write, True or None for a new
  /// one, or False. Returns the outputs; or, unless `direct`, None if the call has to go through
  /// Python first: for a gradient, a trace, or indices that are no array of the call's kind.
  nb::object run(const nb::tuple& inputs, const nb::tuple& outputs, const nb::tuple& options,
                 bool direct);
  /// Raises what `run` would, and writes nothing. False if a tensor has no memory to look at.
  bool validate(const nb::tuple& inputs, const nb::tuple& outputs, const nb::tuple& options);

 private:
  class Invocation;

  void check_counts(const nb::tuple& inputs, const nb::tuple& outputs,
                    const nb::tuple& options) const;

  const Operation* operation_;
  std::vector<Slot> inputs_, outputs_;
  std::vector<Option> options_;
  std::vector<const TensorField*> left_out_;  // The outputs that the plan lacks.
};

}  // namespace lastbit::python
