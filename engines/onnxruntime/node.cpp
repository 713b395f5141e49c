#include "node.hpp"

#include <algorithm>
#include <chrono>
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

void inform(const OrtApi& api, const OrtLogger* logger, const std::string& message) {
  const std::string line = std::string("lastbit ") + version() + " " + message;
  check(api, api.Logger_LogMessage(logger, ORT_LOGGING_LEVEL_INFO, line.c_str(),
                                   ORT_TSTR("lastbit"), 0, ""));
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

int64_t Attributes::count(const char* name, std::optional<int64_t> fallback) const {
  const std::optional<int64_t> given = integer(name);
  const int64_t value = given.value_or(fallback.value_or(0));
  if (value < 1) refuse(name, "at least 1", given ? std::to_string(value) : "none");
  return value;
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
  const auto info = owned(ask<OrtTensorTypeAndShapeInfo*>(api_, api_.GetTensorTypeAndShape, value),
                          api_.ReleaseTensorTypeAndShapeInfo);
  const auto rank = ask<size_t>(api_, api_.GetDimensionsCount, info.get());
  if (rank > kMaxRank) {
    refuse("an input", "a rank of at most " + std::to_string(kMaxRank), std::to_string(rank));
  }
  Dims shape;
  shape.rank = static_cast<int>(rank);
  check(api_, api_.GetDimensions(info.get(), shape.values, rank));
  const auto type = ask<ONNXTensorElementDataType>(api_, api_.GetTensorElementType, info.get());
  const ElementType* const known = std::ranges::find(kElementTypes, type, &ElementType::onnx);
  if (known == std::end(kElementTypes)) {
    refuse("a tensor", "a float type", "ONNX's type " + std::to_string(type));
  }
  void* const data = ask<void*>(api_, api_.GetTensorMutableData, const_cast<OrtValue*>(value));
  return Tensor::contiguous(data, known->dtype, shape);
}

Tensor Run::input(size_t index) const {
  if (index >= ask<size_t>(api_, api_.KernelContext_GetInputCount, engine_)) return {};
  return view(ask<const OrtValue*>(api_, api_.KernelContext_GetInput, engine_, index));
}

Tensor Run::output(size_t index, const Dims& shape) const {
  if (index >= ask<size_t>(api_, api_.KernelContext_GetOutputCount, engine_)) return {};
  return view(ask<OrtValue*>(api_, api_.KernelContext_GetOutput, engine_, index, shape.values,
                             static_cast<size_t>(shape.rank)));
}

namespace {
int processors() {
  static const int kCount = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return kCount;
}
}  // namespace

Context Run::context() {
  if (threads_ == 0) count_threads();
  // Spare tasks let a thread show itself that was busy or slow to wake when they were counted.
  const int tasks = std::min(2 * threads_, processors());
  return {.threads = tasks, .parallel_for = parallel_for, .pool = this};
}

// The engine does not say how many threads a session has, and a call that is cut for all of a large
// host's processors is slow on a few. So each thread is held in a task for a moment, and counted.
void Run::count_threads() {
  auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
  const auto wait = [](void* until, int) {
    std::this_thread::sleep_until(*static_cast<decltype(end)*>(until));
  };
  parallel_for(this, processors(), wait, &end);
  const auto* logger = ask<const OrtLogger*>(api_, api_.KernelContext_GetLogger, engine_);
  inform(api_, logger, "counts the session's threads: " + std::to_string(threads_));
}

void Run::parallel_for(void* run, int tasks, void (*task)(void*, int), void* state) {
  const auto& self = *static_cast<const Run*>(run);
  std::atomic<int> working = 0;
  auto body = [&](size_t index) {
    const int together = ++working;
    int most = self.threads_;
    while (most < together && !self.threads_.compare_exchange_weak(most, together)) {
    }
    task(state, static_cast<int>(index));
    --working;
  };
  OrtStatus* const status = self.api_.KernelContext_ParallelFor(
      self.engine_, [](void* each, size_t index) { (*static_cast<decltype(body)*>(each))(index); },
      static_cast<size_t>(tasks), 0, &body);
  if (status == nullptr) return;
  // It fails only before it has run any, and no exception may pass through the kernels.
  self.api_.ReleaseStatus(status);
  for (int index = 0; index < tasks; ++index) body(static_cast<size_t>(index));
}

}  // namespace lastbit::onnxruntime
