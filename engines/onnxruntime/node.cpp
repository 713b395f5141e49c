#include "node.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

namespace lastbit::onnxruntime {

void refuse(const std::string& argument, const std::string& expected, const std::string& got) {
  throw std::invalid_argument(argument + ": expected " + expected + ", got " + got);
}

void require(const Status& status) {
  if (!status.ok()) throw std::invalid_argument(status.message());
}

void check(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = api.GetErrorMessage(status);
  api.ReleaseStatus(status);
  throw std::runtime_error(message);
}

std::string spelled(const Dims& shape) {
  std::string text;
  for (int axis = 0; axis < shape.rank; ++axis) {
    text += (axis == 0 ? "" : ", ") + std::to_string(shape.values[axis]);
  }
  return "[" + text + "]";
}

void require_shape(const char* name, const Tensor& tensor, const Dims& shape) {
  if (!tensor.present() || (tensor.rank == shape.rank &&
                            std::equal(shape.values, shape.values + shape.rank, tensor.shape))) {
    return;
  }
  refuse(name, "shape " + spelled(shape), spelled(tensor.dims()));
}

void require_rank(const char* name, const Tensor& tensor, int rank, const char* axes) {
  if (tensor.rank == rank) return;
  refuse(name, std::string("shape ") + axes, tensor.present() ? spelled(tensor.dims()) : "none");
}

Tensor reshaped(const Tensor& tensor, const Dims& shape) {
  return tensor.present() ? Tensor::contiguous(tensor.data, tensor.dtype, shape) : tensor;
}

void start_from(const Tensor& past, const Tensor& state) {
  const auto bytes = static_cast<size_t>(state.size() * size_of(state.dtype));
  if (bytes == 0 || past.data == state.data) return;
  if (past.present()) {
    std::memcpy(state.data, past.data, bytes);
  } else {
    std::memset(state.data, 0, bytes);
  }
}

bool Attributes::found(OrtStatus* status) const {
  if (status != nullptr) api_.ReleaseStatus(status);
  return status == nullptr;
}

std::optional<int64_t> Attributes::integer(const char* name) const {
  int64_t value = 0;
  if (found(api_.KernelInfoGetAttribute_int64(info_, name, &value))) return value;
  refuse_other_type(name, "an integer");
  return std::nullopt;
}

std::optional<float> Attributes::real(const char* name) const {
  float value = 0;
  if (found(api_.KernelInfoGetAttribute_float(info_, name, &value))) return value;
  refuse_other_type(name, "a float");
  return std::nullopt;
}

std::optional<std::string> Attributes::text(const char* name) const {
  size_t size = 0;
  if (!found(api_.KernelInfoGetAttribute_string(info_, name, nullptr, &size))) {
    refuse_other_type(name, "a string");
    return std::nullopt;
  }
  std::string value(size, '\0');
  found(api_.KernelInfoGetAttribute_string(info_, name, value.data(), &size));
  value.pop_back();
  return value;
}

void Attributes::refuse_other_type(const char* name, const char* expected) const {
  int64_t integer = 0;
  float real = 0;
  size_t size = 0;
  if (found(api_.KernelInfoGetAttribute_int64(info_, name, &integer)) ||
      found(api_.KernelInfoGetAttribute_float(info_, name, &real)) ||
      found(api_.KernelInfoGetAttribute_string(info_, name, nullptr, &size)) ||
      found(api_.KernelInfoGetAttributeArray_int64(info_, name, nullptr, &size))) {
    refuse(name, expected, "an attribute of another type");
  }
}

void Attributes::require_default(const char* name, int64_t value) const {
  const int64_t given = integer(name).value_or(value);
  if (given == value) return;
  refuse(name, std::to_string(value) + ", since lastbit computes no other", std::to_string(given));
}

Tensor Run::view(const OrtValue* value) const {
  if (value == nullptr) return {};
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api_.GetTensorTypeAndShape(value, &info));
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, decltype(api_.ReleaseTensorTypeAndShapeInfo)>
      owner(info, api_.ReleaseTensorTypeAndShapeInfo);
  size_t rank = 0;
  check(api_.GetDimensionsCount(info, &rank));
  if (rank > kMaxRank) {
    refuse("an input", "a rank of at most " + std::to_string(kMaxRank), std::to_string(rank));
  }
  Dims shape;
  shape.rank = static_cast<int>(rank);
  check(api_.GetDimensions(info, shape.values, rank));
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  check(api_.GetTensorElementType(info, &type));
  // The engine chose the kernel by these types, so there is no fourth.
  DType dtype = DType::f32;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16) dtype = DType::f16;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16) dtype = DType::bf16;
  void* data = nullptr;
  check(api_.GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return Tensor::contiguous(data, dtype, shape);
}

Tensor Run::input(size_t index) const {
  size_t count = 0;
  check(api_.KernelContext_GetInputCount(engine_, &count));
  const OrtValue* value = nullptr;
  if (index < count) check(api_.KernelContext_GetInput(engine_, index, &value));
  return view(value);
}

Tensor Run::output(size_t index, const Dims& shape) const {
  OrtValue* value = nullptr;
  check(api_.KernelContext_GetOutput(engine_, index, shape.values, static_cast<size_t>(shape.rank),
                                     &value));
  return view(value);
}

Context Run::context() {
  // The engine does not say how many threads it has. It runs these tasks on those that there are.
  static const int kTasks = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return {.threads = kTasks, .parallel_for = parallel_for, .pool = this};
}

void Run::parallel_for(void* run, int tasks, void (*task)(void*, int), void* state) {
  const auto& self = *static_cast<const Run*>(run);
  auto body = [&](size_t index) { task(state, static_cast<int>(index)); };
  OrtStatus* const status = self.api_.KernelContext_ParallelFor(
      self.engine_, [](void* each, size_t index) { (*static_cast<decltype(body)*>(each))(index); },
      static_cast<size_t>(tasks), 0, &body);
  if (status == nullptr) return;
  // It fails only before it has run any, and no exception may pass through the kernels.
  self.api_.ReleaseStatus(status);
  for (int index = 0; index < tasks; ++index) task(state, index);
}

}  // namespace lastbit::onnxruntime
