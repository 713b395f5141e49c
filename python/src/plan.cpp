#include "plan.hpp"

#include <algorithm>
#include <string_view>

#include "options.hpp"
#include "settings.hpp"

namespace lastbit::python {
namespace {

constexpr size_t kMaxSlots = 32;

const TensorField& field_named(const Operation& operation, nb::handle name, bool output) {
  const std::string_view wanted = nb::cast<const char*>(name);
  for (const TensorField& field : operation.tensors) {
    if (wanted == field.name && (field.role == Role::output) == output) return field;
  }
  raise(PyExc_ValueError, std::string(operation.name) + " has no tensor " + std::string(wanted));
}

Slot make_slot(const Operation& operation, nb::handle spec, bool output) {
  Slot slot{&field_named(operation, spec[0], output), nb::cast<const char*>(spec[1]),
            nb::cast<const char*>(spec[2])};
  if (output && *nb::cast<const char*>(spec[3]) != 0)
    slot.like = &field_named(operation, spec[3], false);
  return slot;
}

Tensor with_axes(const Tensor& tensor, const std::string& from, const std::string& to) {
  Tensor result = tensor;
  result.rank = static_cast<int>(to.size());
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const auto source =
        static_cast<size_t>(std::find(from.begin(), from.end(), to[axis]) - from.begin());
    result.shape[axis] = source < from.size() ? tensor.shape[source] : 1;
    result.strides[axis] = source < from.size() ? tensor.strides[source] : 1;
  }
  return result;
}

std::string spelled(const std::string& axes) {
  std::string text;
  for (const char axis : axes) text += (text.empty() ? "" : ", ") + std::string(1, axis);
  return "[" + text + "]";
}

/// Gives a contiguous `output` the memory order of `model`. lastbit._torch.shapes has the same
/// rule.
void follow_order(Tensor& output, const Tensor& model) {
  const int last = output.rank - 1;
  if (last < 1 || model.rank != output.rank) return;
  if (model.strides[last - 1] != 1 || model.strides[last] == 1) return;
  output.strides[last] = output.shape[last - 1];
  output.strides[last - 1] = 1;
}

bool is_array(nb::handle output) { return !output.is_none() && !PyBool_Check(output.ptr()); }

nb::handle item(const nb::tuple& tuple, size_t index) {
  return PyTuple_GET_ITEM(tuple.ptr(), static_cast<Py_ssize_t>(index));
}

}  // namespace

/// The steps of one call.
class Plan::Invocation {
 public:
  Invocation(Plan& plan, bool direct) : plan_(plan), call_(*plan.operation_), direct_(direct) {}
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
    if (needs_dispatcher_ || (on_torch_ && !direct_ && torch_->is_intercepted())) return false;
    if (cuda_index_ >= 0) previous_device_ = torch_->enter_device(cuda_index_);
    return true;
  }

  nb::object make_outputs(const nb::tuple& outputs) {
    nb::object results = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(plan_.outputs_.size())));
    if (!results.is_valid()) throw nb::python_error();
    std::optional<Call> described;
    for (size_t i = 0; i < plan_.outputs_.size(); ++i) {
      const nb::handle given = item(outputs, i);
      nb::object result = given.is(Py_False) ? nb::none() : nb::borrow(given);
      if (given.is_none() || given.is(Py_True)) {
        if (!described) explain(described.emplace(call_).describe_outputs());
        result = allocate(plan_.outputs_[i], *described);
      }
      PyTuple_SET_ITEM(results.ptr(), static_cast<Py_ssize_t>(i), result.release().ptr());
    }
    return results;
  }

  void run() {
    Context context = current_context();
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
      const nb::gil_scoped_release unlocked;
      return call_.run(context);
    }());
    for (size_t i = 0; i < written_count_; ++i) torch_->bump_version(written_[i]);
    if (flag.is_valid() && nb::cast<int>(flag.attr("item")()) != 0) {
      Label{plan_.operation_->name, "offsets or slots"}.refuse(
          PyExc_ValueError, "offsets that rise to the length, and distinct slots in range",
          "others on the device");
    }
  }

 private:
  Label label(const Slot& slot) const { return {plan_.operation_->name, slot.field->name}; }

  void bind(const Slot& slot, nb::handle array) {
    const bool is_torch = torch_ != nullptr && torch_->owns(array);
    if (first_ == nullptr) {
      first_ = slot.field->name;
      on_torch_ = is_torch;
      records_grad_ = is_torch && !direct_ && torch_->is_grad_enabled();
    } else if (is_torch != on_torch_) {
      const std::string kind = on_torch_ ? "a torch.Tensor like " : "a numpy.ndarray like ";
      label(slot).refuse(PyExc_TypeError, kind + first_, type_of(array));
    }
    if (!is_torch || direct_) {
      place(slot, array, view_of(array, label(slot)));
      return;
    }
    const std::optional<View> view =
        torch_->is_plain(array) ? torch_->view(array, label(slot)) : std::nullopt;
    if (view) place(slot, array, *view);
    if (!view || (records_grad_ && torch_->requires_grad(array))) needs_dispatcher_ = true;
  }

  void place(const Slot& slot, nb::handle array, const View& view) {
    if (slot.field->is_written()) {
      if (!view.writable)
        label(slot).refuse(PyExc_ValueError, "a writable array", "a read-only one");
      if (on_torch_) written_[written_count_++] = array.ptr();
    }
    if (view.cuda_index >= 0) {
      if (cuda_index_ >= 0 && view.cuda_index != cuda_index_) {
        label(slot).refuse(PyExc_ValueError, "device cuda:" + std::to_string(cuda_index_),
                           "cuda:" + std::to_string(view.cuda_index));
      }
      cuda_index_ = view.cuda_index;
      has_indices_ = has_indices_ || slot.field->role == Role::index;
    }
    if (!slot.theirs.empty() && static_cast<size_t>(view.tensor.rank) != slot.theirs.size()) {
      label(slot).refuse(PyExc_ValueError, "shape " + spelled(slot.theirs),
                         nb::str(nb::list(array.attr("shape"))).c_str());
    }
    call_.tensor(*slot.field) =
        slot.theirs.empty() ? view.tensor : with_axes(view.tensor, slot.theirs, slot.ours);
  }

  nb::object allocate(const Slot& slot, Call& described) {
    Tensor& output = described.tensor(*slot.field);
    if (!output.present()) {
      // Some outputs are described only once they are asked for.
      output.rank = 0;
      explain(described.describe_outputs());
      if (!output.present()) return nb::none();
    }
    Tensor& placed = call_.tensor(*slot.field) = output;
    if (slot.like != nullptr) follow_order(placed, call_.tensor(*slot.like));
    const Tensor model = slot.theirs.empty() ? placed : with_axes(placed, slot.ours, slot.theirs);
    nb::object array = on_torch_ ? torch_->allocate(model) : NumPy::get().allocate(model);
    placed.data = view_of(array, label(slot)).tensor.data;
    return array;
  }

  /// Memory from PyTorch's allocator, which keeps it until the stream has used it.
  int32_t* device_words(size_t bytes, nb::object& owner) const {
    const auto words = static_cast<int64_t>((bytes + sizeof(int32_t) - 1) / sizeof(int32_t));
    owner = torch_->allocate(Tensor::contiguous(nullptr, DType::i32, {words}, Device::cuda));
    return static_cast<int32_t*>(view_of(owner, {plan_.operation_->name, "scratch"}).tensor.data);
  }

  /// Raises the library's error, with what a Python caller needs to read it.
  void explain(const Status& status) const {
    if (status.ok()) return;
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
  bool direct_;
  const Torch* torch_ = Torch::get();
  const char* first_ = nullptr;  // The tensor that decides between NumPy and PyTorch.
  bool on_torch_ = false;
  bool records_grad_ = false;
  bool needs_dispatcher_ = false;
  bool has_indices_ = false;
  int cuda_index_ = -1;
  nb::object previous_device_;
  PyObject* written_[kMaxSlots] = {};
  size_t written_count_ = 0;
};

Plan::Plan(const char* operation, const nb::tuple& inputs, const nb::tuple& outputs,
           const nb::tuple& options)
    : operation_(&operation_named(operation)) {
  if (inputs.size() + outputs.size() > kMaxSlots) raise(PyExc_ValueError, "too many tensors");
  for (const nb::handle spec : inputs) inputs_.push_back(make_slot(*operation_, spec, false));
  for (const nb::handle spec : outputs) outputs_.push_back(make_slot(*operation_, spec, true));
  for (const nb::handle name : options) {
    options_.push_back({&option_named(*operation_, nb::cast<const char*>(name)), {}, 0});
  }
}

nb::object Plan::run(const nb::tuple& inputs, const nb::tuple& outputs, const nb::tuple& options,
                     bool direct) {
  if (inputs.size() != inputs_.size() || outputs.size() != outputs_.size() ||
      options.size() != options_.size()) {
    raise(PyExc_TypeError, std::string(operation_->name) + ": got the wrong number of arguments");
  }
  Invocation invocation(*this, direct);
  invocation.set_options(options);
  if (!invocation.set_tensors(inputs, outputs)) return nb::none();
  nb::object results = invocation.make_outputs(outputs);
  invocation.run();
  return results;
}

}  // namespace lastbit::python
