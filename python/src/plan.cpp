#include "plan.hpp"

#include <algorithm>
#include <string_view>

#include "aligned_copies.hpp"
#include "cases/text.hpp"
#include "gil.hpp"
#include "options.hpp"
#include "settings.hpp"
#include "tuples.hpp"

namespace lastbit::python {
namespace {

/// A call on fewer elements is over in microseconds, so it keeps the GIL and wants no threads.
constexpr uint64_t kSmallCall = 16384;

const TensorField& field_named(const Operation& operation, nb::handle name, bool output) {
  const std::string_view wanted = nb::cast<const char*>(name);
  for (const TensorField& field : operation.tensors) {
    if (wanted == field.name && (field.role == Role::output) == output) return field;
  }
  raise(PyExc_ValueError, std::string(operation.name) + " has no tensor " + std::string(wanted));
}

void find_axes(const std::string& wanted, const std::string& among, int8_t* positions) {
  for (const char axis : wanted) *positions++ = static_cast<int8_t>(among.find(axis));
}

Slot make_slot(const Operation& operation, nb::handle spec, bool output) {
  Slot slot{&field_named(operation, spec[0], output), nb::cast<const char*>(spec[1]),
            nb::cast<const char*>(spec[2])};
  if (output && *nb::cast<const char*>(spec[3]) != 0)
    slot.like = &field_named(operation, spec[3], false);
  if (std::max(slot.theirs.size(), slot.ours.size()) > kMaxRank)
    raise(PyExc_ValueError, "too many axes");
  find_axes(slot.ours, slot.theirs, slot.ours_from);
  find_axes(slot.theirs, slot.ours, slot.theirs_from);
  return slot;
}

void rearrange(const Tensor& from, const int8_t* sources, size_t rank, Tensor& to) {
  to.data = from.data;
  to.dtype = from.dtype;
  to.device = from.device;
  to.rank = static_cast<int>(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    to.shape[axis] = sources[axis] < 0 ? 1 : from.shape[sources[axis]];
    to.strides[axis] = sources[axis] < 0 ? 1 : from.strides[sources[axis]];
  }
}

std::string spelled(const std::string& axes) {
  std::string text;
  for (const char axis : axes) text += (text.empty() ? "" : ", ") + std::string(1, axis);
  return "[" + text + "]";
}

/// Gives a contiguous `output` the memory order of `model`. lastbit._torch.operators has the same
/// rule.
void follow_order(Tensor& output, const Tensor& model) {
  const int last = output.rank - 1;
  if (last < 1 || model.rank != output.rank) return;
  if (model.strides[last - 1] != 1 || model.strides[last] == 1) return;
  output.strides[last] = output.shape[last - 1];
  output.strides[last - 1] = 1;
}

bool is_array(nb::handle output) { return !output.is_none() && !PyBool_Check(output.ptr()); }

bool is_new(nb::handle output) { return output.is_none() || output.is(Py_True); }

}  // namespace

/// The steps of one call.
class Plan::Invocation {
 public:
  enum class Purpose : uint8_t {
    eager,     // Runs, unless PyTorch's dispatcher has to see the call.
    direct,    // Runs inside an operator, below the dispatcher.
    validate,  // Only refuses.
  };

  Invocation(Plan& plan, Purpose purpose)
      : plan_(plan), call_(*plan.operation_), purpose_(purpose) {}
  Invocation(const Invocation&) = delete;
  Invocation& operator=(const Invocation&) = delete;
  ~Invocation() {
    if (previous_device_.is_valid()) torch_->restore_device(previous_device_);
  }

  void set_options(const nb::tuple& values) {
    for (size_t i = 0; i < plan_.options_.size(); ++i) {
      Option& option = plan_.options_[i];
      const nb::handle value = item(values, i);
      if (value.is(option.last_name)) {
        call_.at<uint8_t>(option.field->offset) = option.last_choice;
      } else if (!value.is_none()) {
        set_option(call_, *option.field, value);
        if (!PyUnicode_CheckExact(value.ptr())) continue;
        option.last_choice = call_.at<uint8_t>(option.field->offset);
        option.last_name = nb::borrow(value);
      }
    }
  }

  /// Returns whether the call can go on without PyTorch's dispatcher.
  bool set_tensors(const nb::tuple& inputs, const nb::tuple& outputs) {
    for (size_t i = 0; i < plan_.inputs_.size(); ++i) {
      if (!item(inputs, i).is_none()) bind(plan_.inputs_[i], item(inputs, i));
    }
    for (size_t i = 0; i < plan_.outputs_.size(); ++i) {
      if (is_array(item(outputs, i))) bind(plan_.outputs_[i], item(outputs, i));
    }
    if (needs_dispatcher_ || (on_torch_ && purpose_ == Purpose::eager && torch_->is_intercepted()))
      return false;
    if (cuda_index_ >= 0) previous_device_ = torch_->enter_device(cuda_index_);
    return true;
  }

  nb::object make_outputs(const nb::tuple& outputs) {
    nb::object results = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(plan_.outputs_.size())));
    if (!results.is_valid()) throw nb::python_error();
    bool any_new = false;
    for (size_t i = 0; i < plan_.outputs_.size(); ++i)
      any_new = any_new || is_new(item(outputs, i));
    if (any_new) describe(outputs);
    for (size_t i = 0; i < plan_.outputs_.size(); ++i) {
      const nb::handle given = item(outputs, i);
      nb::object result = given.is(Py_False) ? nb::none() : nb::borrow(given);
      if (is_new(given)) result = allocate(plan_.outputs_[i]);
      set_item(results, i, std::move(result));
    }
    return results;
  }

  void validate() const { explain(call_.validate()); }

  void run() {
    const bool small = elements_ < kSmallCall;
    Context context = current_context(small);
    nb::object scratch;
    nb::object flag;
    if (cuda_index_ >= 0) {
      context.stream = torch_->current_stream(cuda_index_);
      explain(call_.scratch_size(context, context.scratch_bytes));
      if (context.scratch_bytes > 0) context.scratch = device_words(context.scratch_bytes, scratch);
      if (settings().check_device_indices && has_indices_) {
        context.device_error = device_words(sizeof(int32_t), flag);
        flag.attr("zero_")();
      }
    }
    explain([&] {
      if (small && cuda_index_ < 0 && context.backend != Backend::cuda) return run_kernel(context);
      const Unlocked unlocked;
      return run_kernel(context);
    }());
    if (written_count_ > 0) torch_->bump_versions({written_, written_count_});
    if (flag.is_valid() && nb::cast<int>(flag.attr("item")()) != 0) {
      Label{plan_.operation_->name, "offsets or slots"}.refuse(
          PyExc_ValueError,
          "offsets that rise to the length, distinct slots, and all indices in range",
          "others on the device");
    }
  }

 private:
  Status run_kernel(const Context& context) {
    if (!misaligned_) return call_.run(context);
    const AlignedCopies copies(call_);
    const Status status = call_.run(context);
    if (status.ok()) copies.write_back();
    return status;
  }

  Label label(const Slot& slot) const {
    return {plan_.operation_->name, slot.field->name, slot.field->dtypes};
  }

  void bind(const Slot& slot, nb::handle array) {
    const bool is_plain = torch_ != nullptr && torch_->is_plain(array);
    const bool is_torch = is_plain || (torch_ != nullptr && torch_->owns(array));
    if (!is_torch && slot.field->role == Role::index && (on_torch_ || !NumPy::get().owns(array))) {
      needs_dispatcher_ = true;  // Python makes an array of it, or refuses it.
      return;
    }
    if (first_ == nullptr) {
      first_ = slot.field->name;
      on_torch_ = is_torch;
      records_grad_ = is_torch && purpose_ == Purpose::eager && torch_->is_grad_enabled();
    } else if (is_torch != on_torch_) {
      const std::string kind = on_torch_ ? "a torch.Tensor like " : "a numpy.ndarray like ";
      label(slot).refuse(PyExc_TypeError, kind + first_, type_of(array));
    }
    Tensor& view = slot.theirs.empty() ? call_.tensor(*slot.field) : theirs_;
    Placement placement;
    if (!is_torch || purpose_ == Purpose::direct) {
      placement = view_of(array, label(slot), view);
    } else if (!is_plain || !torch_->view(array, label(slot), view, placement)) {
      needs_dispatcher_ = true;
      return;
    } else if (records_grad_ && torch_->requires_grad(array)) {
      needs_dispatcher_ = true;
    }
    note(slot, array, placement);
    count(view);
    misaligned_ = misaligned_ || is_misaligned(view);
    if (slot.theirs.empty()) return;
    if (static_cast<size_t>(view.rank) != slot.theirs.size()) {
      label(slot).refuse(PyExc_ValueError, "shape " + spelled(slot.theirs),
                         cases::concat(view.dims()));
    }
    rearrange(view, slot.ours_from, slot.ours.size(), call_.tensor(*slot.field));
  }

  void note(const Slot& slot, nb::handle array, const Placement& placement) {
    if (slot.field->is_written()) {
      if (!placement.writable) {
        label(slot).refuse(PyExc_ValueError, "a writable array", "a read-only one");
      }
      if (on_torch_) written_[written_count_++] = array.ptr();
    }
    if (placement.cuda_index < 0) return;
    if (cuda_index_ >= 0 && placement.cuda_index != cuda_index_) {
      label(slot).refuse(PyExc_ValueError, "device cuda:" + std::to_string(cuda_index_),
                         "cuda:" + std::to_string(placement.cuda_index));
    }
    cuda_index_ = placement.cuda_index;
    has_indices_ = has_indices_ || slot.field->role == Role::index;
  }

  void count(const Tensor& view) {
    uint64_t size = 1;
    for (int axis = 0; axis < view.rank; ++axis) size *= static_cast<uint64_t>(view.shape[axis]);
    elements_ += std::min(size, kSmallCall);
  }

  /// Describes the new outputs, and leaves the others as the caller gave them.
  void describe(const nb::tuple& outputs) {
    union Saved {  // Not initialised, since most calls give no output.
      Saved() {}
      Tensor view;
    } saved[kMaxTensors];
    for (size_t i = 0; i < plan_.outputs_.size(); ++i) {
      if (is_array(item(outputs, i))) saved[i].view = call_.tensor(*plan_.outputs_[i].field);
    }
    explain(call_.describe_outputs());
    for (size_t i = 0; i < plan_.outputs_.size(); ++i) {
      Tensor& output = call_.tensor(*plan_.outputs_[i].field);
      if (!is_new(item(outputs, i)) || output.present()) continue;
      output.rank = 0;  // Some outputs are described only once they are asked for.
      explain(call_.describe_outputs());
    }
    for (size_t i = 0; i < plan_.outputs_.size(); ++i) {
      Tensor& output = call_.tensor(*plan_.outputs_[i].field);
      if (is_array(item(outputs, i))) output = saved[i].view;
      if (item(outputs, i).is(Py_False)) output.rank = Tensor::kAbsent;
    }
    for (const TensorField* field : plan_.left_out_) call_.tensor(*field).rank = Tensor::kAbsent;
  }

  nb::object allocate(Slot& slot) {
    Tensor& output = call_.tensor(*slot.field);
    if (!output.present()) return nb::none();
    if (slot.like != nullptr) follow_order(output, call_.tensor(*slot.like));
    if (!slot.theirs.empty()) rearrange(output, slot.theirs_from, slot.theirs.size(), theirs_);
    const Tensor& model = slot.theirs.empty() ? output : theirs_;
    nb::object array = on_torch_ ? torch_->allocate(model, slot.torch_allocation)
                                 : NumPy::get().allocate(model, slot.numpy_allocation);
    output.data = on_torch_ ? torch_->data_of_new(array) : data_of(array);
    count(output);
    return array;
  }

  /// Memory from PyTorch's allocator, which keeps it until the stream has used it.
  int32_t* device_words(size_t bytes, nb::object& owner) const {
    const auto words = static_cast<int64_t>((bytes + sizeof(int32_t) - 1) / sizeof(int32_t));
    Allocation unused;
    owner =
        torch_->allocate(Tensor::contiguous(nullptr, DType::i32, {words}, Device::cuda), unused);
    return static_cast<int32_t*>(data_of(owner));
  }

  void explain(const Status& status) const {
    if (!status.ok()) refuse(status);
  }

  /// Raises the library's error, with what a Python caller needs to read it.
  [[noreturn]] void refuse(const Status& status) const {
    std::string message = status.message();
    if (status.code() == Code::unavailable && cuda_index_ >= 0) {
      message += " (to build the CUDA kernels, reinstall lastbit with LASTBIT_CUDA=ON)";
    }
    for (const Slot& slot : plan_.inputs_) {
      const std::string name = slot.field->name;
      if (slot.theirs.empty() ||
          message.find(": " + name + ": expected shape") == std::string::npos) {
        continue;
      }
      message += " (" + name + " is given as " + spelled(slot.theirs) + " and shown as " +
                 spelled(slot.ours) + ")";
    }
    raise(exception_for(status.code()), message);
  }

  Plan& plan_;
  Call call_;
  Purpose purpose_;
  const Torch* torch_ = Torch::get();
  const char* first_ = nullptr;  // The tensor that decides between NumPy and PyTorch.
  bool on_torch_ = false;
  bool records_grad_ = false;
  bool needs_dispatcher_ = false;
  bool has_indices_ = false;
  bool misaligned_ = false;
  int cuda_index_ = -1;
  nb::object previous_device_;
  Tensor theirs_;  // The tensor in hand, with the caller's axes.
  uint64_t elements_ = 0;
  PyObject* written_[kMaxTensors];
  size_t written_count_ = 0;
};

Plan::Plan(const char* operation, const nb::tuple& inputs, const nb::tuple& outputs,
           const nb::tuple& options)
    : operation_(&operation_named(operation)) {
  if (inputs.size() + outputs.size() > kMaxTensors) raise(PyExc_ValueError, "too many tensors");
  for (const nb::handle spec : inputs) inputs_.push_back(make_slot(*operation_, spec, false));
  for (const nb::handle spec : outputs) outputs_.push_back(make_slot(*operation_, spec, true));
  for (const TensorField& field : operation_->tensors) {
    const auto is_field = [&](const Slot& slot) { return slot.field == &field; };
    if (field.role == Role::output && std::none_of(outputs_.begin(), outputs_.end(), is_field)) {
      left_out_.push_back(&field);
    }
  }
  for (const nb::handle name : options) {
    options_.push_back({&option_named(*operation_, nb::cast<const char*>(name)), {}, 0});
  }
}

void Plan::check_counts(const nb::tuple& inputs, const nb::tuple& outputs,
                        const nb::tuple& options) const {
  if (inputs.size() != inputs_.size() || outputs.size() != outputs_.size() ||
      options.size() != options_.size()) {
    raise(PyExc_TypeError, std::string(operation_->name) + ": got the wrong number of arguments");
  }
}

nb::object Plan::run(const nb::tuple& inputs, const nb::tuple& outputs, const nb::tuple& options,
                     bool direct) {
  check_counts(inputs, outputs, options);
  Invocation invocation(*this, direct ? Invocation::Purpose::direct : Invocation::Purpose::eager);
  invocation.set_options(options);
  if (!invocation.set_tensors(inputs, outputs)) return nb::none();
  nb::object results = invocation.make_outputs(outputs);
  invocation.run();
  return results;
}

bool Plan::validate(const nb::tuple& inputs, const nb::tuple& outputs, const nb::tuple& options) {
  check_counts(inputs, outputs, options);
  Invocation invocation(*this, Invocation::Purpose::validate);
  invocation.set_options(options);
  if (!invocation.set_tensors(inputs, outputs)) return false;
  const nb::object results = invocation.make_outputs(outputs);
  invocation.validate();
  return true;
}

}  // namespace lastbit::python
