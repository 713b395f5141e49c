#include "arrays.hpp"

#include <dlpack/dlpack.h>

#include <cstdint>
#include <optional>

#include "tuples.hpp"

namespace lastbit::python {

namespace {

/// What NumPy's __array_struct__ points to. The buffer protocol and DLPack both refuse bfloat16.
struct ArrayInterface {
  int two, rank;
  char kind;
  int item_size, flags;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;
  void* data;
};

nb::object own(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// nanobind's own call costs more, and a call from Python makes several.
template <class... Handles>
nb::object call(nb::handle function, const Handles&... handles) {
  PyObject* arguments[] = {handles.ptr()..., nullptr};
  return own(PyObject_Vectorcall(function.ptr(), arguments, sizeof...(handles), nullptr));
}

/// Enters a built-in function without arguments directly, which saves a third of its cost.
nb::object query(nb::handle function) {
  PyObject* builtin = function.ptr();
  if (!PyCFunction_CheckExact(builtin) || PyCFunction_GetFlags(builtin) != METH_NOARGS) {
    return call(function);
  }
  return own(PyCFunction_GetFunction(builtin)(PyCFunction_GetSelf(builtin), nullptr));
}

/// Calls `allocator` with the arguments of the last allocation, or with new ones from `make`.
template <class Make>
nb::object allocate_like(nb::handle allocator, const Tensor& model, Allocation& last,
                         const Make& make) {
  bool same = model.rank == last.model.rank && model.dtype == last.model.dtype;
  for (int axis = 0; same && axis < model.rank; ++axis) {
    same = model.shape[axis] == last.model.shape[axis] &&
           model.strides[axis] == last.model.strides[axis];
  }
  const nb::object arguments = same ? last.arguments : make();
  if (!same) last = {model, arguments};
  return own(PyObject_Call(allocator.ptr(), arguments.ptr(), nullptr));
}

nb::object attribute(nb::handle object, nb::handle name) {
  return own(PyObject_GetAttr(object.ptr(), name.ptr()));
}

nb::object interned(const char* text) { return own(PyUnicode_InternFromString(text)); }

bool is_instance(nb::handle object, nb::handle type) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

nb::object tuple_of(const int64_t* values, int count, int64_t factor = 1) {
  nb::object tuple = own(PyTuple_New(count));
  for (int i = 0; i < count; ++i) {
    set_item(tuple, static_cast<size_t>(i), own(PyLong_FromLongLong(values[i] * factor)));
  }
  return tuple;
}

nb::object lookup(nb::handle table, DType dtype) {
  return own(PyObject_GetItem(table.ptr(), nb::int_(static_cast<int>(dtype)).ptr()));
}

void check_rank(size_t rank, const Label& label) {
  if (rank <= kMaxRank) return;
  label.refuse(PyExc_ValueError, "a rank of at most " + std::to_string(kMaxRank),
               std::to_string(rank));
}

std::optional<DType> dtype_of(const DLDataType& type) {
  for (const DType dtype : kAllDTypes) {
    if (type.code == info_of(dtype).dlpack && type.bits == 8 * info_of(dtype).bytes) return dtype;
  }
  return std::nullopt;
}

}  // namespace

NumPy::NumPy(nb::handle module)
    : array_type_(module.attr("ndarray")),
      dtype_codes_(module.attr("dtype_codes")),
      dtypes_(module.attr("dtypes")),
      dtype_name_(interned("dtype")),
      struct_name_(interned("__array_struct__")) {}

// The instances outlive the interpreter, so they are never destroyed. An import may release the
// GIL, so they are not made under the lock of a static's initialiser either.
const NumPy& NumPy::get() {
  static const NumPy* instance = nullptr;
  if (instance == nullptr) instance = new NumPy(nb::module_::import_("lastbit._numpy"));
  return *instance;
}

bool NumPy::owns(nb::handle object) const { return is_instance(object, array_type_); }

Placement NumPy::view(nb::handle array, const Label& label, Tensor& view) const {
  constexpr int kWritable = 0x400;
  const nb::object dtype = attribute(array, dtype_name_);
  const nb::object code = own(PyObject_GetItem(dtype_codes_.ptr(), dtype.ptr()));
  if (code.is_none()) {
    const bool native = dtype.attr("isnative").is(Py_True);
    label.refuse(PyExc_TypeError, label.dtype_names() + (native ? "" : " in native byte order"),
                 nb::str(dtype).c_str());
  }
  const nb::object capsule = attribute(array, struct_name_);
  const auto* given = static_cast<ArrayInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (given == nullptr) throw nb::python_error();
  check_rank(static_cast<size_t>(given->rank), label);
  view.data = given->data;
  view.dtype = static_cast<DType>(PyLong_AsLong(code.ptr()));
  view.device = Device::cpu;
  view.rank = given->rank;
  for (int axis = 0; axis < given->rank; ++axis) {
    const auto stride = static_cast<int64_t>(given->strides[axis]);
    if (given->shape[axis] > 1 && stride % given->item_size != 0) {
      label.refuse(PyExc_ValueError, "strides that are whole elements",
                   "one of " + std::to_string(stride) + " bytes");
    }
    view.shape[axis] = given->shape[axis];
    view.strides[axis] = stride / given->item_size;
  }
  return {.writable = (given->flags & kWritable) != 0};
}

nb::object NumPy::allocate(const Tensor& model, Allocation& last) const {
  return allocate_like(array_type_, model, last, [&]() -> nb::object {
    const nb::object shape = tuple_of(model.shape, model.rank);
    const nb::object dtype = lookup(dtypes_, model.dtype);
    if (model.is_contiguous()) return nb::make_tuple(shape, dtype);
    return nb::make_tuple(shape, dtype, nb::none(), 0,
                          tuple_of(model.strides, model.rank, size_of(model.dtype)));
  });
}

Torch::Torch(nb::handle module)
    : tensor_type_(module.attr("Tensor")),
      parameter_type_(module.attr("Parameter")),
      describe_(module.attr("describe")),
      dtypes_(module.attr("dtypes")),
      empty_cpu_(module.attr("empty_cpu")),
      empty_cuda_(module.attr("empty_cuda")),
      dispatch_modes_(module.attr("dispatch_modes")),
      is_tracing_(module.attr("is_tracing")),
      forward_ad_(module.attr("forward_ad").attr("__dict__")),
      is_grad_enabled_(module.attr("is_grad_enabled")),
      threads_(module.attr("threads")),
      bump_versions_(module.attr("bump_versions")),
      enter_device_(module.attr("enter_device")),
      restore_device_(module.attr("restore_device")),
      current_stream_(module.attr("current_stream")),
      level_name_(interned("_current_level")),
      requires_grad_(tensor_type_.attr("requires_grad")),
      lazy_flags_(module.attr("lazy_flags")),
      storage_offset_(tensor_type_.attr("storage_offset")),
      get_requires_grad_(reinterpret_cast<descrgetfunc>(
          PyType_GetSlot(Py_TYPE(requires_grad_.ptr()), Py_tp_descr_get))),
      pool_(module.attr("openmp")) {
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = module.attr("exchange_api");
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return;
  const auto* api =
      static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (api->header.version.major == DLPACK_MAJOR_VERSION &&
      api->dltensor_from_py_object_no_sync != nullptr) {
    exchange_ = api;
  }
}

const Torch* Torch::get() {
  static const Torch* instance = nullptr;
  if (instance != nullptr) return instance;
  static PyObject* const name = interned("torch").release().ptr();
  const PyObject* module = PyDict_GetItem(PyImport_GetModuleDict(), name);
  if (module == nullptr || module == Py_None) return nullptr;
  instance = new Torch(nb::module_::import_("lastbit._torch.hooks"));
  return instance;
}

bool Torch::owns(nb::handle object) const { return is_instance(object, tensor_type_); }

bool Torch::is_plain(nb::handle tensor) const {
  return tensor.type().is(tensor_type_) || tensor.type().is(parameter_type_);
}

bool Torch::is_intercepted() const {
  PyObject* level = PyDict_GetItem(forward_ad_.ptr(), level_name_.ptr());
  return PyLong_AsLong(query(dispatch_modes_).ptr()) != 0 || query(is_tracing_).is(Py_True) ||
         level == nullptr || PyLong_AsLong(level) >= 0;
}

bool Torch::is_grad_enabled() const { return query(is_grad_enabled_).is(Py_True); }

bool Torch::requires_grad(nb::handle tensor) const {
  return own(get_requires_grad_(requires_grad_.ptr(), tensor.ptr(), tensor_type_.ptr()))
      .is(Py_True);
}

int Torch::threads() const { return nb::cast<int>(query(threads_)); }

bool Torch::exchanged_view(nb::handle tensor, Tensor& view, Placement& placement) const {
  DLTensor given;  // NOLINT(*-member-init): the call fills it.
  if (exchange_->dltensor_from_py_object_no_sync(tensor.ptr(), &given) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::optional<DType> dtype = dtype_of(given.dtype);
  const bool cuda = given.device.device_type == kDLCUDA;
  if (!dtype || given.ndim > kMaxRank || (!cuda && given.device.device_type != kDLCPU))
    return false;
  view.data = static_cast<char*>(given.data) + given.byte_offset;
  view.dtype = *dtype;
  view.device = cuda ? Device::cuda : Device::cpu;
  view.rank = given.ndim;
  placement.cuda_index = cuda ? given.device.device_id : -1;
  for (int axis = 0; axis < given.ndim; ++axis) {
    view.shape[axis] = given.shape[axis];
    view.strides[axis] = given.strides[axis];
  }
  // A tensor without memory, such as autograd's zeros, has its offset for an address.
  constexpr uint64_t kLargestOffset = uint64_t{1} << 40;
  const auto address = static_cast<uint64_t>(reinterpret_cast<uintptr_t>(view.data));
  if (address < kLargestOffset && view.size() > 0 &&
      address == nb::cast<uint64_t>(call(storage_offset_, tensor)) * (given.dtype.bits / 8)) {
    return false;
  }
  // An empty tensor has no sign to lose, and the query would raise for autograd's zeros.
  return view.size() == 0 || PyObject_Not(call(lazy_flags_, tensor).ptr()) == 1;
}

bool Torch::view(nb::handle tensor, const Label& label, Tensor& view, Placement& placement) const {
  if (exchange_ != nullptr && exchanged_view(tensor, view, placement)) return true;
  // The slower way serves older versions of PyTorch, and says what is wrong with a tensor.
  const nb::object described =
      describe_(tensor, label.operation, label.argument, label.dtype_names().c_str());
  if (described.is_none()) return false;
  const nb::object shape = described[3];
  const nb::object strides = described[4];
  const size_t rank = nb::len(shape);
  check_rank(rank, label);
  placement.cuda_index = nb::cast<int>(described[2]);
  view = {PyLong_AsVoidPtr(described[0].ptr()), static_cast<DType>(nb::cast<int>(described[1])),
          placement.cuda_index < 0 ? Device::cpu : Device::cuda, static_cast<int>(rank)};
  for (size_t axis = 0; axis < rank; ++axis) {
    view.shape[axis] = nb::cast<int64_t>(shape[axis]);
    view.strides[axis] = nb::cast<int64_t>(strides[axis]);
  }
  return true;
}

nb::object Torch::allocate(const Tensor& model, Allocation& last) const {
  return allocate_like(
      model.device == Device::cuda ? empty_cuda_ : empty_cpu_, model, last, [&]() -> nb::object {
        return nb::make_tuple(tuple_of(model.shape, model.rank),
                              tuple_of(model.strides, model.rank), lookup(dtypes_, model.dtype));
      });
}

void* Torch::data_of_new(nb::handle tensor) const {
  if (exchange_ == nullptr) return data_of(tensor);
  DLTensor given;  // NOLINT(*-member-init): the call fills it.
  if (exchange_->dltensor_from_py_object_no_sync(tensor.ptr(), &given) != 0)
    throw nb::python_error();
  return static_cast<char*>(given.data) + given.byte_offset;
}

void Torch::bump_versions(std::span<PyObject* const> tensors) const {
  const nb::object all = own(PyTuple_New(static_cast<Py_ssize_t>(tensors.size())));
  for (size_t i = 0; i < tensors.size(); ++i) set_item(all, i, nb::borrow(tensors[i]));
  call(bump_versions_, all);
}

nb::object Torch::enter_device(int index) const { return call(enter_device_, nb::int_(index)); }

void Torch::restore_device(nb::handle previous) const noexcept {
  PyObject* result = PyObject_CallFunctionObjArgs(restore_device_.ptr(), previous.ptr(), nullptr);
  if (result == nullptr) PyErr_WriteUnraisable(restore_device_.ptr());
  Py_XDECREF(result);
}

void* Torch::current_stream(int index) const {
  return PyLong_AsVoidPtr(call(current_stream_, nb::int_(index)).ptr());
}

Placement view_of(nb::handle array, const Label& label, Tensor& view) {
  const Torch* torch = Torch::get();
  if (torch != nullptr && torch->owns(array)) {
    Placement placement;
    if (torch->view(array, label, view, placement)) return placement;
    label.refuse(PyExc_TypeError, "a tensor with its values in memory", "one without");
  }
  if (!NumPy::get().owns(array)) {
    label.refuse(PyExc_TypeError, "a torch.Tensor or a numpy.ndarray", type_of(array));
  }
  return NumPy::get().view(array, label, view);
}

void* data_of(nb::handle array) {
  Tensor view;
  view_of(array, {"lastbit", "a new array"}, view);
  return view.data;
}

}  // namespace lastbit::python
