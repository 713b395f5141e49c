// The checks of shapes and dtypes that operations combine, and the wording of errors.

#include "checker.hpp"

#include <algorithm>

#include "lastbit/names.hpp"

namespace lastbit::detail {

Status& operator<<(Status& status, const Dims& dims) {
  status << "[";
  for (int axis = 0; axis < dims.rank; ++axis)
    status << (axis > 0 ? ", " : "") << dims.values[axis];
  return status << "]";
}

Dims with_last_axes(const Tensor& model, std::initializer_list<int64_t> lengths) {
  // Each entry is written once: a copy that is then patched would stall its reader.
  Dims dims;
  dims.rank = model.rank;
  const int first = model.rank - static_cast<int>(lengths.size());
  for (int axis = 0; axis < std::min(model.rank, kMaxRank); ++axis) {
    dims.values[axis] = axis < first ? model.shape[axis] : lengths.begin()[axis - first];
  }
  return dims;
}

const char* Checker::name(const Tensor& tensor) const {
  for (const TensorField& field : signature_.tensors) {
    if (&this->tensor(field) == &tensor) return field.name;
  }
  return "a tensor";
}

Status& Checker::expected(const char* argument, Code code) {
  status_ = Status(code);
  return status_ << signature_.name << ": " << argument << ": expected ";
}

bool Checker::fail(const char* argument, const char* expected, const char* got) {
  this->expected(argument) << expected << ", got " << got;
  return false;
}

bool Checker::fail(const char* argument, const char* expected, int64_t got) {
  this->expected(argument) << expected << ", got " << got;
  return false;
}

bool Checker::fail(const char* argument, const char* expected, int64_t limit, int64_t got) {
  this->expected(argument) << expected << limit << ", got " << got;
  return false;
}

bool Checker::rank(const Tensor& tensor, int rank, const char* layout) {
  if (!tensor.present() || tensor.rank == rank) return true;
  expected(name(tensor)) << "shape " << layout << ", got " << tensor.dims();
  return false;
}

bool Checker::shape(const Tensor& tensor, const Dims& dims, const char* layout) {
  if (!tensor.present()) return true;
  bool same = tensor.rank == dims.rank;
  for (int axis = 0; same && axis < dims.rank; ++axis)
    same = tensor.shape[axis] == dims.values[axis];
  if (same) return true;
  expected(name(tensor)) << "shape ";
  if (layout != nullptr) status_ << layout << " = ";
  status_ << dims << ", got " << tensor.dims();
  return false;
}

bool Checker::same_dtype(const Tensor& tensor, const Tensor& model) {
  if (!tensor.present() || tensor.dtype == model.dtype) return true;
  expected(name(tensor), Code::invalid_dtype) << "dtype " << name_of(model.dtype) << " like "
                                              << name(model) << ", got " << name_of(tensor.dtype);
  return false;
}

bool Checker::like(const Tensor& tensor, const Tensor& model) {
  return !tensor.present() || (shape(tensor, model.dims()) && same_dtype(tensor, model));
}

bool Checker::needs(const Tensor& tensor, const Tensor& other) {
  if (!tensor.present() || other.present()) return true;
  expected(name(other)) << "a tensor, since " << name(tensor) << " is given, got none";
  return false;
}

bool Checker::excludes(const Tensor& tensor, const Tensor& other) {
  if (!tensor.present() || !other.present()) return true;
  expected(name(other)) << "none, since " << name(tensor) << " is given, got a tensor";
  return false;
}

bool Checker::in_place(const Tensor& output, const Tensor& pool, const Tensor& slots,
                       bool is_alone) {
  describe_as(output, pool);
  if (pool.present() ? same_view(output, pool) : !output.present()) return true;
  const char* const allowed = is_alone ? "none or " : "the input ";
  expected(name(output)) << allowed << name(pool) << " itself, since " << name(slots)
                         << " is given, got " << (output.present() ? "another view" : "none");
  return false;
}

bool Checker::divides(const char* argument, const char* called, int64_t length, int64_t whole,
                      const char* whole_name) {
  if (whole == 0 || (length > 0 && whole % length == 0)) return true;
  expected(argument) << called << " that divides the " << whole << " of " << whole_name << ", got "
                     << length;
  return false;
}

bool Checker::output(const Tensor& tensor, DType dtype, const Dims& dims, const Tensor* in_place) {
  if (describing()) {
    describe_as(tensor, Tensor::contiguous(nullptr, dtype, dims, device_));
    for (const TensorField& field : signature_.tensors) {
      Extent unused{};
      if (&this->tensor(field) == &tensor) return view(field, unused);
    }
  }
  if (!shape(tensor, dims)) return false;
  if (!tensor.present() || tensor.dtype == dtype) return true;
  if (in_place != nullptr && same_view(tensor, *in_place)) return true;
  return bad_dtype(name(tensor), {dtype}, tensor.dtype);
}

bool Checker::bad_dtype(const char* argument, DTypeSet accepted, DType got) {
  expected(argument, Code::invalid_dtype) << (accepted == DTypeSet{*accepted} ? "dtype " : "");
  for (const DType dtype : accepted) status_ << accepted.separator(dtype) << name_of(dtype);
  status_ << ", got " << name_of(got);
  return false;
}

bool Checker::leaves_out(const Tensor& output, bool wanted) const {
  if (!describing() || wanted) return false;
  describe_as(output, {});
  return true;
}

void Checker::describe_as(const Tensor& tensor, const Tensor& view) const {
  // describe_outputs takes its arguments by mutable reference.
  if (describing()) const_cast<Tensor&>(tensor) = view;
}

}  // namespace lastbit::detail
