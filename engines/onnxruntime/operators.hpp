#pragma once

// The operators that lastbit serves, as both ways into the engine see them: provider.cpp and
// custom_operators.cpp.

#include <span>
#include <string_view>

#include "node.hpp"

#ifdef _WIN32
#define LASTBIT_ENTRY extern "C" __declspec(dllexport)
#else
#define LASTBIT_ENTRY extern "C" __attribute__((visibility("default")))
#endif

namespace lastbit::onnxruntime {

/// An integer attribute of which lastbit, like the engine's CPU kernel, computes only the default.
struct FixedAttribute {
  const char* name;
  int64_t value;
};

/// In each the state is the fourth input and the second output, and the third output is optional.
struct Operator {
  const char* name;
  size_t inputs;
  size_t required_inputs;
  /// Whether the state's type is free of the other tensors'.
  bool has_state_type;
  std::span<const std::string_view> served_attributes;
  std::span<const FixedAttribute> fixed_attributes;
  Kernel (*make)(const Attributes& attributes);
};

template <class Kind>
Kernel make_kernel(const Attributes& attributes) {
  return Kind(attributes);
}

inline constexpr size_t kOutputs = 3;
extern const Operator kLinearAttention;
extern const Operator kCausalConv;
inline constexpr const Operator* kOperators[] = {&kLinearAttention, &kCausalConv};

struct Domain {
  const char* name;
  /// The versions whose definitions of the operators the kernels follow.
  int first_opset;
  int last_opset;
};
inline constexpr Domain kMicrosoftDomain = {"com.microsoft", 1, 1};
inline constexpr Domain kStandardDomain = {"", 27, 29};

/// Runs `body`, and turns what it throws into the engine's kind of error.
template <class Body>
OrtStatus* guarded(const OrtApi& api, const char* name, const Body& body) {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    const bool is_input = dynamic_cast<const std::invalid_argument*>(&error) != nullptr;
    return api.CreateStatus(is_input ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                            (std::string("lastbit: ") + name + ": " + error.what()).c_str());
  }
}

/// Runs `body` with the engine's functions of version 1.`minor`, or refuses an older engine.
template <class Body>
OrtStatus* with_api(const OrtApiBase& base, uint32_t minor, const Body& body) {
  const OrtApi* api = base.GetApi(minor);
  return guarded(api != nullptr ? *api : *base.GetApi(1), "registration", [&] {
    if (api == nullptr) {
      refuse("ONNX Runtime", "1." + std::to_string(minor) + " or later", base.GetVersionString());
    }
    body(*api);
  });
}

/// A node that lastbit has taken.
class Node {
 public:
  Node(const OrtApi& api, const Operator& op, const OrtKernelInfo* info) : api_(api), op_(op) {
    const Attributes attributes(api, info);
    for (const auto& [name, value] : op.fixed_attributes) attributes.require_default(name, value);
    kernel_ = op.make(attributes);
    const auto* logger = ask<const OrtLogger*>(api, api.KernelInfo_GetLogger, info);
    inform(api, logger, std::string("runs a ") + op.name);
  }

  OrtStatus* compute(OrtKernelContext* engine) {
    return guarded(api_, op_.name, [&] {
      Run run(api_, engine, threads_);
      kernel_(run);
    });
  }

 private:
  const OrtApi& api_;
  const Operator& op_;
  Kernel kernel_;
  /// The most of the session's threads that were seen at work together; 0 before the first run.
  std::atomic<int> threads_ = 0;
};

}  // namespace lastbit::onnxruntime
