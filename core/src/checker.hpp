#pragma once

#include <cstdint>
#include <optional>

#include "lastbit/catalog.hpp"
#include "ops/serving.hpp"
#include "overlap.hpp"

namespace lastbit::detail {

/// Validates one call. Each check returns whether it passed and otherwise leaves the reason in the
/// status, so that checks chain with &&. Tensors are passed as members of the call's arguments,
/// which is how their names are found. A check of an absent tensor passes.
class Checker {
 public:
  enum class Mode : uint8_t {
    run,       // Everything is checked.
    measure,   // Data is neither needed nor read.
    describe,  // As measure, but outputs are set rather than compared.
  };

  /// `extents` has room for each of the signature's tensors.
  Checker(const Signature& signature, const void* args, Mode mode, Status& status, Extent* extents)
      : signature_(signature),
        args_(static_cast<const std::byte*>(args)),
        mode_(mode),
        status_(status),
        extents_(extents) {}

  /// Before an operation's own checks: presence, dtypes, devices, pointers, sizes and enumerators.
  bool views_and_options();
  /// After them: nothing that is written shares memory, except with its in-place partner.
  bool no_overlaps();

  bool describing() const { return mode_ == Mode::describe; }
  Device device() const { return device_; }
  /// Whether any element is to be written.
  bool has_work() const { return has_work_; }

  /// `layout` is the expected shape in symbols, such as "[B, T, D]".
  bool rank(const Tensor& tensor, int rank, const char* layout);
  bool least_rank(const Tensor& tensor, int least, const char* layout) {
    return tensor.rank >= least || rank(tensor, least, layout);
  }
  bool shape(const Tensor& tensor, const Dims& dims, const char* layout = nullptr);
  bool same_dtype(const Tensor& tensor, const Tensor& model);
  /// The same shape and dtype.
  bool like(const Tensor& tensor, const Tensor& model);
  /// `tensor` may be given only with, or only without, `other`.
  bool needs(const Tensor& tensor, const Tensor& other);
  bool excludes(const Tensor& tensor, const Tensor& other);
  /// Compares an output, or describes it. If it is the view `in_place`, that dtype is right too.
  bool output(const Tensor& tensor, DType dtype, const Dims& dims,
              const Tensor* in_place = nullptr);
  /// Whether an optional output is left absent, because the call is described and does not `want`
  /// it.
  bool leaves_out(const Tensor& output, bool wanted) const;
  /// An output that `slots` index is the `pool` itself. If that `is_alone`, the caller may have
  /// left it out.
  bool in_place(const Tensor& output, const Tensor& pool, const Tensor& slots, bool is_alone);
  /// Exempts a pair from `no_overlaps`, provided that `written` does not meet `rest`, the part of
  /// `partner` that it does not replace.
  bool in_place_within(const Tensor& written, const Tensor& partner, const Tensor& rest);

  /// A real option.
  bool at_least_zero(const char* option, double value) {
    return value >= 0 ||
           fail(option, "a number of at least 0", value < 0 ? "a negative one" : "NaN");
  }
  /// `length`, which is `called` so in `argument`, divides the `whole` of the tensor `whole_name`.
  bool divides(const char* argument, const char* called, int64_t length, int64_t whole,
               const char* whole_name);

  /// `cu_seqlens` of a batch of one sequence of `tokens`; sets the number of sequences.
  bool sequences(const Tensor& cu_seqlens, int64_t batch, int64_t tokens, int64_t& count);
  /// These two take indices on one or two axes. Negative slots and `pad_slot` may repeat.
  bool distinct_below(const Tensor& indices, int64_t slots, int64_t pad_slot = -1);
  /// `least` is 0, or INT64_MIN where any negative value is padding.
  bool in_range(const Tensor& indices, int64_t most, int64_t least = 0);
  /// Slots, flags and accepted counts. `room` is the most tokens of a speculation; without it each
  /// token has a slot.
  bool serving(const Serving& serving, const Tensor& cu_seqlens, int64_t tokens, int64_t sequences,
               std::optional<int64_t> room);

  /// Each reports "operation: argument: expected <expected>[limit], got <got>" and returns false.
  bool fail(const char* argument, const char* expected, const char* got);
  bool fail(const char* argument, const char* expected, int64_t got);
  bool fail(const char* argument, const char* expected, int64_t limit, int64_t got);
  /// Starts the message "operation: argument: expected ", for the caller to finish.
  Status& expected(const char* argument, Code code = Code::invalid_argument);
  const char* name(const Tensor& tensor) const;

 private:
  const Tensor& tensor(const TensorField& field) const {
    return *reinterpret_cast<const Tensor*>(args_ + field.offset);
  }
  /// When describing, sets an output outright.
  void describe_as(const Tensor& tensor, const Tensor& view) const;
  bool reads_data() const { return mode_ == Mode::run && device_ == Device::cpu; }
  bool view(const TensorField& field, Extent& extent);
  bool bad_dtype(const char* argument, DTypeSet accepted, DType got);
  bool bad_sizes(const char* argument, const Tensor& tensor);
  bool apart(const TensorField& written, const TensorField& other);
  bool report(Overlap found, const char* argument, const char* other);

  const Signature& signature_;
  const std::byte* args_;
  Mode mode_;
  Status& status_;
  Extent* extents_;
  const char* first_name_ = nullptr;  // Of the tensor that sets the device.
  Device device_ = Device::cpu;
  bool has_work_ = false;
  const Tensor* exempt_[2] = {};
};

/// The shape of `model`, with other lengths on its last axes.
Dims with_last_axes(const Tensor& model, std::initializer_list<int64_t> lengths);

/// `choices(type).size()` for each OptionType, without linking the names.
extern const uint8_t kChoiceCounts[];

/// Writes "[2, 3]".
Status& operator<<(Status& status, const Dims& dims);

}  // namespace lastbit::detail
