#pragma once

// Each operation's formulas once more, in Arithmetic. A model yields one output value by value and
// stores none, so a search can leave it at the first that is wrong.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cases/case.hpp"
#include "diagnosis/arithmetic.hpp"
#include "generated/declarations.hpp"

namespace lastbit::cases {

/// One output, not empty, of a case that the operation has accepted.
struct Subject {
  Subject(const Case& source, const std::string& name);

  /// Null if it is absent.
  const Array* find(const std::string& input) const;
  const Array& input(const std::string& name) const { return contents.inputs.at(name); }

  const Case& contents;
  const Array& actual;
  std::string_view output;  // The operation's name for it, also if it overwrites an input.
  Call call;
};

/// The flavour that the subject's call has.
template <class Args>
Math math_of(const Subject& subject) {
  return detail::math_of(subject.call.at<Args>());
}

/// Takes a row-major position and its value before the store.
using Emit = std::function<void(int64_t position, double value)>;

/// The output, cut into units that can be computed alone.
struct Model {
  DType dtype;  // Of the main input.
  Math math;
  int64_t units;
  std::function<int64_t(int64_t position)> unit_of;
  std::function<void(Arithmetic& arithmetic, int64_t unit, const Emit& emit)> run;
  /// The axis of tokens, if fast kernels take those in chunks and hide the later ones by zeros.
  std::optional<int> chunked_axis{};
  /// A share of each value that is well within its limit, whatever its terms. Values that are so
  /// near lastbit's need not be computed.
  double harmless_share = 0;
};

/// Runs every `stride`th unit after `done`, around the end. A large case's pages are released on
/// the way.
void run_other_units(const Subject& subject, const Model& model, Arithmetic& arithmetic,
                     int64_t done, int64_t stride, const Emit& emit);

using Formula = std::function<double(Arithmetic& arithmetic, int64_t position)>;
/// A model in which each value is a unit.
Model pointwise(const Subject& subject, DType dtype, Math math, Formula formula);

/// The same for a product: each value is a sum of so many `terms`.
Model pointwise_sums(const Subject& subject, DType dtype, int64_t terms, Formula formula);
/// A product's bias, which a kernel may carry through the whole sum.
double carried_bias(Arithmetic& arithmetic, const Array& bias, int64_t position, int64_t terms);

/// What a saturating store to `dtype` rounds. Only 8-bit floats have one.
double saturated(DType dtype, double value);

/// The sequences of a [B, T, ...] tensor and their slots in a state.
class Packing {
 public:
  struct Sequence {
    int64_t index;
    int64_t row;
    int64_t begin;
    int64_t end;
    int64_t slot;  // Negative for padding.
    bool is_fresh;
    int64_t accepted;  // 0 without speculation.
  };

  Packing(const Subject& subject, const Array& tokens);

  /// Whether each token has a slot.
  bool has_drafts() const { return slots_ != nullptr && slots_->view.rank == 2; }
  int64_t slot_of(int64_t index, int64_t token) const;

  int64_t count() const { return offsets_ != nullptr ? offsets_->size() - 1 : rows_; }
  Sequence at(int64_t index) const;
  Sequence around(int64_t row, int64_t token) const;
  /// The index of the sequence that uses a slot; negative if none does.
  int64_t user_of(int64_t slot) const;

 private:
  const Array* offsets_;
  const Array* slots_;
  const Array* flags_;
  const Array* accepted_;
  int64_t pad_slot_ = -1;
  int64_t rows_;
  int64_t tokens_;
  std::map<int64_t, int64_t> users_;
};

/// The subject must outlive its model.
Model model_of(const Subject& subject);

#define LASTBIT_DECLARE_MODEL(name, Args) Model name##_model(const Subject& subject);
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_MODEL)
#undef LASTBIT_DECLARE_MODEL

}  // namespace lastbit::cases
