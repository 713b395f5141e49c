// The library as custom operators, which take the place of the engine's under the same domain and
// name. Unlike provider.cpp this works in older engines and opsets that the engine lacks, but it
// replaces the operators' definitions and cannot leave a node to the engine.

#include <climits>

#include "operators.hpp"

namespace lastbit::onnxruntime {
namespace {

/// The first with a parallel-for and with errors from kernels.
constexpr uint32_t kApiVersion = 17;
constexpr size_t kStateInput = 3;
constexpr size_t kStateOutput = 1;

constexpr const char* kDomainKey = "lastbit.domain";
constexpr const char* kDisabledKey = "optimization.disable_specified_optimizers";

// Once a library has registered com.microsoft, the engine gives a model that does not import that
// domain its version 1000, in which it finds none of its own operators. These fusions of float
// operators would put some into such a model, which would then fail to load.
constexpr const char* kFusionsIntoMicrosoft =
    "AttentionFusion;BiasGeluFusion;BiasSkipLayerNormFusion;BiasSoftmaxFusion;ConvActivationFusion;"
    "ConvAddActivationFusion;EmbedLayerNormFusion;FastGeluFusion;GeluFusionL2;GemmActivationFusion;"
    "MatMulActivationFusion;MatMulScaleFusion;MatmulTransposeFusion;QuickGeluFusion;"
    "SkipLayerNormFusion";

std::optional<std::string> entry(const OrtApi& api, const OrtSessionOptions* options,
                                 const char* key) {
  if (ask<int>(api, api.HasSessionConfigEntry, options, key) == 0) return std::nullopt;
  auto size = ask<size_t>(api, api.GetSessionConfigEntry, options, key, nullptr);
  std::string value(size, '\0');
  check(api, api.GetSessionConfigEntry(options, key, value.data(), &size));
  value.pop_back();
  return value;
}

/// An operator in one domain, for one choice of types.
class Registration : public OrtCustomOp {
 public:
  Registration(const Operator& op, const Domain& domain, ONNXTensorElementDataType type,
               ONNXTensorElementDataType state_type)
      : OrtCustomOp{}, operator_(op), domain_(domain), type_(type), state_type_(state_type) {
    using Op = const OrtCustomOp*;
    version = kApiVersion;
    GetName = [](Op op) { return of(op).operator_.name; };
    GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
    GetStartVersion = [](Op op) { return of(op).domain_.first_opset; };
    GetEndVersion = [](Op) { return INT_MAX; };
    GetInputTypeCount = [](Op op) { return of(op).operator_.inputs; };
    GetOutputTypeCount = [](Op) { return kOutputs; };
    GetInputType = [](Op op, size_t index) { return of(op).type(index == kStateInput); };
    GetOutputType = [](Op op, size_t index) { return of(op).type(index >= kStateOutput); };
    GetInputCharacteristic = [](Op op, size_t index) {
      return index < of(op).operator_.required_inputs ? INPUT_OUTPUT_REQUIRED
                                                      : INPUT_OUTPUT_OPTIONAL;
    };
    GetOutputCharacteristic = [](Op, size_t index) {
      return index <= kStateOutput ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };
    GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
    CreateKernelV2 = create;
    KernelComputeV2 = [](void* node, OrtKernelContext* engine) {
      return static_cast<Node*>(node)->compute(engine);
    };
    KernelDestroy = [](void* node) { delete static_cast<Node*>(node); };
  }

 private:
  static const Registration& of(const OrtCustomOp* op) {
    return *static_cast<const Registration*>(op);
  }

  static OrtStatus* create(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info,
                           void** node) {
    const Operator& chosen = of(op).operator_;
    return guarded(*api, chosen.name, [&] { *node = new Node(*api, chosen, info); });
  }

  ONNXTensorElementDataType type(bool of_state) const { return of_state ? state_type_ : type_; }

  const Operator& operator_;
  const Domain& domain_;
  ONNXTensorElementDataType type_;
  ONNXTensorElementDataType state_type_;
};

/// Sessions refer to it for as long as they live, so it is never freed.
OrtCustomOpDomain* make_domain(const OrtApi& api, const Domain& domain) {
  auto* const made = ask<OrtCustomOpDomain*>(api, api.CreateCustomOpDomain, domain.name);
  const auto add = [&](const Operator& op, auto type, auto state_type) {
    check(api, api.CustomOpDomain_Add(made, new Registration(op, domain, type, state_type)));
  };
  for (const Operator* op : kOperators) {
    for (const ElementType& type : kElementTypes) {
      // This comes first, since a node without a past state gets the first that fits its inputs.
      add(*op, type.onnx, type.onnx);
      for (const ElementType& state : kElementTypes) {
        if (op->has_state_type && state.onnx != type.onnx) add(*op, type.onnx, state.onnx);
      }
    }
  }
  return made;
}

void add_operators(const OrtApi& api, OrtSessionOptions* options) {
  static OrtCustomOpDomain* const kMicrosoft = make_domain(api, kMicrosoftDomain);
  static OrtCustomOpDomain* const kStandard = make_domain(api, kStandardDomain);
  const std::optional<std::string> named = entry(api, options, kDomainKey);
  if (!named) {
    const std::optional<std::string> disabled = entry(api, options, kDisabledKey);
    const std::string all = (disabled ? *disabled + ";" : "") + kFusionsIntoMicrosoft;
    check(api, api.AddSessionConfigEntry(options, kDisabledKey, all.c_str()));
  } else if (named != "com.microsoft" && named != "ai.onnx") {
    refuse(kDomainKey, "com.microsoft or ai.onnx", *named);
  }
  if (named != "ai.onnx") check(api, api.AddCustomOpDomain(options, kMicrosoft));
  if (named != "com.microsoft") check(api, api.AddCustomOpDomain(options, kStandard));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the engine looks for this name.
LASTBIT_ENTRY OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  return with_api(*base, kApiVersion, [&](const OrtApi& api) { add_operators(api, options); });
}

}  // namespace lastbit::onnxruntime
