#pragma once

// ggml's tensors as lastbit's, and the refusal of what cannot be expressed so.
//
// ggml lists a tensor's four axes from the fastest, and lastbit from the slowest. So a view has the
// shape [ne[3], ne[2], ne[1], ne[0]].

#include <ggml.h>

#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>

#include "lastbit/status.hpp"
#include "lastbit/tensor.hpp"

namespace lastbit::ggml {

/// Says why lastbit does not compute a node. Whoever catches it adds the operation and the tensor.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void refuse(const std::string& reason);
/// `expected` completes "expected ...".
inline void require(bool holds, const char* expected) {
  if (!holds) refuse(std::string("expected ") + expected);
}
inline void require(const Status& status) {
  if (!status.ok()) refuse(status.message());
}

/// None for a quantised type, or another that lastbit lacks.
std::optional<DType> dtype_of(ggml_type type);

/// A view of rank 4. It refuses a type without a dtype. A null tensor gives an absent view.
Tensor view(const ggml_tensor* tensor);
/// The last `rank` axes of that view. It refuses a tensor whose other axes are longer than 1.
Tensor view(const ggml_tensor* tensor, int rank);
/// A tensor of any type as u8 [ne[3], ne[2], ne[1], bytes of a row]. It refuses gaps within a row.
Tensor bytes_of(const ggml_tensor* tensor);

/// The last `rank` axes of a view whose other axes have length 1. An absent view stays so.
Tensor trailing(const Tensor& tensor, int rank);
/// A dense view's memory under another shape. It refuses a view that is not dense.
Tensor reshaped(const Tensor& tensor, const Dims& shape);

/// The 32-bit parameter of a node at `index`, as an int32_t or a float.
template <class Value>
Value parameter(const ggml_tensor& node, int index) {
  static_assert(sizeof(Value) == sizeof(int32_t));
  Value value;
  std::memcpy(&value, &node.op_params[index], sizeof value);
  return value;
}

}  // namespace lastbit::ggml
