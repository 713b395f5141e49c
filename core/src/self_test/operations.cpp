// Runs the trials. Their inputs are made with integer arithmetic, so no fault can change those.

#include <bit>
#include <cstddef>
#include <memory>
#include <new>

#include "backends.hpp"
#include "element.hpp"
#include "generated/trials.hpp"
#include "lastbit/catalog.hpp"
#include "lastbit/names.hpp"
#include "lastbit/self_test.hpp"
#include "ops/quantized_matmul/formats.hpp"
#include "self_test/mismatch.hpp"

namespace lastbit {
namespace detail {
namespace {

/// The front of the scratch space. The call is here too, being too large for a small stack.
struct Workspace {
  Call call;
  alignas(int64_t) std::byte tensors[8192];
};
static_assert(sizeof(Workspace) + 4096 <= kSelfTestScratchBytes);

/// One trial in one dtype. Each step returns whether it succeeded, or leaves the reason in
/// `status`.
class TrialRun {
 public:
  TrialRun(const Trial& trial, DType dtype, Workspace& workspace, Status& status)
      : trial_(trial), dtype_(dtype), workspace_(workspace), status_(status) {}

  bool run(const Context& context) {
    const Operation& operation = *find_operation(trial_.operation);
    std::span<const char* const> values;
    for (const OptionField& field : operation.options) {
      if (trial_.swept != nullptr && std::string_view(field.name) == trial_.swept) {
        values = choices(field.type);
      }
    }
    if (values.empty()) return run_once(operation, nullptr, context);
    for (const char* value : values) {
      // div_full needs another input, and so has a trial of its own.
      if (value != name_of(Function::div_full) && !run_once(operation, value, context))
        return false;
    }
    return true;
  }

  uint32_t digest() const { return digest_; }

 private:
  bool run_once(const Operation& operation, const char* swept_value, const Context& context) {
    Call& call = *new (&workspace_.call) Call(operation);
    used_ = 0;
    for (const TrialOption& option : trial_.options) {
      if (!set(option)) return false;
    }
    if (swept_value != nullptr && !set({trial_.swept, swept_value})) return false;
    for (const TrialInput& input : trial_.inputs) {
      if (!generate(input, call)) return false;
    }
    if (!passed(call.describe_outputs())) return false;
    for (const TensorField& field : operation.tensors) {
      if (field.role == Role::output && !allocate(call.tensor(field))) return false;
    }
    if (!passed(call.run(context))) return false;
    for (const TensorField& field : operation.tensors) {
      if (field.is_written()) absorb(call.tensor(field));
    }
    return true;
  }

  bool passed(const Status& status) {
    status_ = status;
    return status.ok();
  }

  // This and `generate` are kept apart so that their temporaries are not on the stack under a
  // kernel.
  [[gnu::noinline]] bool set(const TrialOption& option) {
    Call& call = workspace_.call;
    return passed(option.choice != nullptr ? call.set_choice(option.name, option.choice)
                                           : call.set_number(option.name, option.number));
  }

  [[gnu::noinline]] bool generate(const TrialInput& input, Call& call) {
    Dims dims;
    for (const uint16_t length : input.shape) {
      if (length != 0) dims.values[dims.rank++] = length;
    }
    for (const OptionField& option : call.operation().options) {
      if (!input.is_encoded || option.type != OptionType::weight_format) continue;
      const weights::Format format = weights::format_of(call.at<WeightFormat>(option.offset));
      dims.values[dims.rank - 1] =
          input.shape[dims.rank - 1] / format.terms * int64_t{format.bytes};
    }
    const TensorField* field = call.operation().tensors.data();
    Tensor& tensor = *call.input(input.name);
    while (&call.tensor(*field) != &tensor) ++field;
    tensor = Tensor::contiguous(nullptr, field->dtypes.preferring(dtype_), dims);
    if (!allocate(tensor)) return false;
    for (int64_t i = 0; i < tensor.size(); ++i) draw(input, tensor, i);
    return true;
  }

  void draw(const TrialInput& input, const Tensor& tensor, int64_t i) {
    if (is_float(tensor.dtype)) return store(tensor, i, from_bits(next_bits()));
    const uint32_t bits = next_random() >> 8;
    if (tensor.dtype == DType::i32) {
      raw_at<DType::i32>(tensor, i) = static_cast<int32_t>(bits % (input.most + 1U));
    } else if (tensor.dtype == DType::boolean) {
      raw_at<DType::boolean>(tensor, i) = bits % 4 != 0 ? 1 : 0;
    } else {
      // An odd byte may be the top of a float, such as a block's scale, and so keeps it moderate.
      raw_at<DType::u8>(tensor, i) = static_cast<uint8_t>(i % 2 == 0 ? bits : (bits & 0x87) | 0x38);
    }
  }

  bool allocate(Tensor& tensor) {
    tensor.data = workspace_.tensors + used_;
    used_ += static_cast<size_t>(round_up(tensor.size() * size_of(tensor.dtype), sizeof(float)));
    if (used_ <= sizeof workspace_.tensors) return true;
    status_ = Status(Code::out_of_memory);
    status_ << "self_test: " << trial_.operation << ": its tensors outgrow the workspace";
    return false;
  }

  uint32_t next_random() {
    random_ ^= random_ << 13;
    random_ ^= random_ >> 17;
    return random_ ^= random_ << 5;
  }

  /// Magnitudes from 1/8 to 2. Special ones are subnormal, zero, huge, infinite, NaN, or where an
  /// exponential overflows or turns subnormal.
  uint32_t next_bits() {
    constexpr uint8_t kSpecialExponents[] = {0, 0, 1, 110, 130, 133, 133, 145, 200, 254, 255};
    const uint32_t choice = next_random();
    uint32_t bits = next_random() & 0x807FFFFF;
    if (!trial_.special_values || choice % 4 != 0) return bits | ((124 + (choice >> 30)) << 23);
    bits &= (choice & 12) == 0 ? 0x80000000 : 0x807FFFFF;
    bits |= uint32_t{kSpecialExponents[(choice >> 8) % sizeof kSpecialExponents]} << 23;
    // Some processors quiet a signalling NaN that is merely moved.
    return (bits & 0x7FFFFFFF) > 0x7F800000 ? kNan32 : bits;
  }

  /// FNV-1a over whole elements, with a rotation so that sign bits reach the low bits.
  void absorb(const Tensor& tensor) {
    static_assert(is_every_dtype({DType::f32, DType::f16, DType::bf16, DType::i32, DType::i64,
                                  DType::u8, DType::boolean, DType::e4m3, DType::e5m2}));
    for (int64_t i = 0; i < tensor.size(); ++i) {
      uint32_t bits = raw_at<DType::u8>(tensor, i);
      if (size_of(tensor.dtype) == 2) bits = raw_at<DType::f16>(tensor, i);
      if (tensor.dtype == DType::f32) bits = to_bits(raw_at<DType::f32>(tensor, i));
      digest_ = std::rotl((digest_ ^ bits) * 0x01000193, 13);
    }
  }

  const Trial& trial_;
  DType dtype_;
  Workspace& workspace_;
  Status& status_;
  size_t used_ = 0;
  uint32_t random_ = 0x9E3779B9;
  uint32_t digest_ = 0x811C9DC5;
};

void run_trials(void* memory, const Context& context, Status& status) {
  for (const Trial& trial : kTrials) {
    const uint32_t* digest = trial.digests;
    for (const DType dtype : kUsualFloats) {
      TrialRun run(trial, dtype, *static_cast<Workspace*>(memory), status);
      if (!run.run(context)) return;
      const uint32_t expected = *digest++;
      if (run.digest() != expected) {
        status = mismatch(trial.operation, name_of(dtype), expected, run.digest());
        return;
      }
    }
  }
}

}  // namespace
}  // namespace detail

Status self_test(const Context& context) {
  using detail::Workspace;
  Status status = self_test_arithmetic();
  if (!status.ok()) return status;
  Context inner = context;
  if constexpr (detail::kWithHeap) {
    alignas(Workspace) std::byte memory[sizeof(Workspace)];
    inner.scratch = nullptr;
    detail::run_trials(memory, inner, status);
  } else {
    const size_t given = context.scratch == nullptr ? 0 : context.scratch_bytes;
    if (given < kSelfTestScratchBytes) {
      status = Status(Code::invalid_argument);
      status << "self_test: scratch: expected at least " << int64_t{kSelfTestScratchBytes}
             << " bytes, got " << static_cast<int64_t>(given);
      return status;
    }
    void* memory =
        std::align(alignof(Workspace), sizeof(Workspace), inner.scratch, inner.scratch_bytes);
    inner.scratch = static_cast<Workspace*>(memory) + 1;
    inner.scratch_bytes -= sizeof(Workspace);
    detail::run_trials(memory, inner, status);
  }
  return status;
}

}  // namespace lastbit
