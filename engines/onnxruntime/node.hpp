#pragma once

// A graph's node as the operators see it: its attributes, and the tensors of one run.

#include <onnxruntime_c_api.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "lastbit/context.hpp"
#include "lastbit/status.hpp"
#include "lastbit/tensor.hpp"

namespace lastbit::onnxruntime {

struct ElementType {
  ONNXTensorElementDataType onnx;
  DType dtype;
};
/// The types that kernels are registered for.
inline constexpr ElementType kElementTypes[] = {
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, DType::f32},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, DType::f16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, DType::bf16},
};

/// An object of the engine's, with the function that releases it.
template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;
template <class Object>
Owned<Object> owned(Object* object, void (*release)(Object*)) {
  return {object, release};
}

/// Throws std::invalid_argument, which reaches the user as the engine's error.
[[noreturn]] void refuse(const std::string& argument, const std::string& expected,
                         const std::string& got);
void require(const Status& status);
/// Throws the engine's own error, if there is one.
void check(const OrtApi& api, OrtStatus* status);
/// What one of the engine's functions writes to its last argument.
template <class Result, class Function, class... Arguments>
Result ask(const OrtApi& api, Function function, Arguments... arguments) {
  Result result{};
  check(api, function(arguments..., &result));
  return result;
}
/// Writes "lastbit VERSION " and `message` to the engine's log, at its INFO level.
void inform(const OrtApi& api, const OrtLogger* logger, const std::string& message);
/// "[2, 3]".
std::string spelled(const Dims& shape);
/// An absent tensor passes.
void require_shape(const char* name, const Tensor& tensor, const Dims& shape);
void require_rank(const char* name, const Tensor& tensor, int rank, const char* axes);
/// A dense tensor's memory under another shape. An absent one stays so.
Tensor reshaped(const Tensor& tensor, const Dims& shape);
/// Gives a dense `state` the values of `past`, which may be the same memory, or zeros without one.
void start_from(const Tensor& past, const Tensor& state);

class Attributes {
 public:
  Attributes(const OrtApi& api, const OrtKernelInfo* info) : api_(api), info_(info) {}

  std::optional<int64_t> integer(const char* name) const;
  /// An integer of at least 1, which is required unless it has a `fallback`.
  int64_t count(const char* name, std::optional<int64_t> fallback = std::nullopt) const;
  std::optional<float> real(const char* name) const;
  std::optional<std::string> text(const char* name) const;
  /// Refuses any other value of an attribute whose meaning lastbit does not compute.
  void require_default(const char* name, int64_t value) const;

 private:
  bool found(OrtStatus* status) const;
  /// The engine checks no attribute of a custom operator, and one of the wrong type looks absent.
  void refuse_other_type(const char* name, const char* expected) const;

  const OrtApi& api_;
  const OrtKernelInfo* info_;
};

class Run {
 public:
  Run(const OrtApi& api, OrtKernelContext* engine, std::atomic<int>& threads)
      : api_(api), engine_(engine), threads_(threads) {}

  /// Each is absent if the node leaves it out.
  Tensor input(size_t index) const;
  Tensor output(size_t index, const Dims& shape) const;
  /// Runs a call on the engine's threads.
  Context context();

 private:
  static void parallel_for(void* run, int tasks, void (*task)(void*, int), void* state);
  void count_threads();
  Tensor view(const OrtValue* value) const;

  const OrtApi& api_;
  OrtKernelContext* engine_;
  std::atomic<int>& threads_;
};

/// One node's computation. Several runs may use it at once.
using Kernel = std::function<void(Run& run)>;

}  // namespace lastbit::onnxruntime
