#pragma once

// NumPy arrays and PyTorch tensors as views, without the headers or the binaries of either. What
// is needed of them comes from the modules lastbit._numpy and lastbit._torch.hooks.

#include <span>

#include "errors.hpp"
#include "lastbit/tensor.hpp"
#include "torch_threads.hpp"

struct DLPackExchangeAPI;

namespace lastbit::python {

/// What a Tensor does not say of its memory.
struct Placement {
  int cuda_index = -1;
  bool writable = true;
};

/// The arguments that allocated an array. Callers repeat themselves, so they are kept for the next.
struct Allocation {
  Tensor model;
  nb::object arguments;
};

class NumPy {
 public:
  static const NumPy& get();

  bool owns(nb::handle object) const;
  Placement view(nb::handle array, const Label& label, Tensor& view) const;
  /// A new array with the dtype, shape and strides of a dense `model`.
  nb::object allocate(const Tensor& model, Allocation& last) const;

 private:
  explicit NumPy(nb::handle module);

  nb::object array_type_, dtype_codes_, dtypes_, dtype_name_, struct_name_;
};

class Torch {
 public:
  /// Null until the program has imported PyTorch.
  static const Torch* get();

  bool owns(nb::handle object) const;
  /// False for a subclass, whose operations may be overridden or have no memory behind them.
  bool is_plain(nb::handle tensor) const;
  /// Whether something records or transforms PyTorch's operations, other than reverse autograd.
  bool is_intercepted() const;
  bool is_grad_enabled() const;
  bool requires_grad(nb::handle tensor) const;
  int threads() const;
  const TorchThreads& pool() const { return pool_; }

  /// False for a tensor whose values are not simply in its memory: meta, wrapped or negated.
  bool view(nb::handle tensor, const Label& label, Tensor& view, Placement& placement) const;
  /// A new tensor with the dtype, shape and strides of `model`, on the CPU or the current GPU.
  nb::object allocate(const Tensor& model, Allocation& last) const;
  /// `data_of` a tensor from `allocate`, which needs none of `view`'s checks.
  void* data_of_new(nb::handle tensor) const;
  void bump_versions(std::span<PyObject* const> tensors) const;

  /// Makes a GPU current, and returns the index to give to `restore_device`.
  nb::object enter_device(int index) const;
  void restore_device(nb::handle previous) const noexcept;
  void* current_stream(int index) const;

 private:
  explicit Torch(nb::handle module);
  bool exchanged_view(nb::handle tensor, Tensor& view, Placement& placement) const;

  const DLPackExchangeAPI* exchange_ = nullptr;  // Lends a view without a call into Python.
  nb::object tensor_type_, parameter_type_, describe_, dtypes_, empty_cpu_, empty_cuda_;
  nb::object dispatch_modes_, is_tracing_, forward_ad_, is_grad_enabled_, threads_, bump_versions_;
  nb::object enter_device_, restore_device_, current_stream_;
  nb::object level_name_, requires_grad_, lazy_flags_, storage_offset_;
  descrgetfunc get_requires_grad_;
  TorchThreads pool_;
};

/// Fills `view` from either kind of array, or raises.
Placement view_of(nb::handle array, const Label& label, Tensor& view);
/// The address of a new array's first element.
void* data_of(nb::handle array);

}  // namespace lastbit::python
