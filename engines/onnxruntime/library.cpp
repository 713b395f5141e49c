// The library's entry. An operator that is registered under an engine's own domain and name takes
// the place of the engine's.

#include <climits>

#include "domains.hpp"
#include "node.hpp"

namespace lastbit::onnxruntime {
namespace {

/// The first with a parallel-for and with errors from kernels.
constexpr uint32_t kApiVersion = 17;

struct Operator {
  const char* name;
  size_t inputs;
  size_t required_inputs;
  /// Whether the state may be float32 beside 16-bit tensors.
  bool has_wide_state;
  std::unique_ptr<Kernel> (*make)(const Attributes& attributes);
};

// In both the state is the fourth input and the second output.
constexpr Operator kOperators[] = {
    {"LinearAttention", 6, 3, true, make_linear_attention},
    {"CausalConvWithState", 4, 2, false, make_causal_conv},
};
constexpr size_t kStateInput = 3;
constexpr size_t kStateOutput = 1;

struct Domain {
  const char* name;
  int first_opset;
};
constexpr Domain kMicrosoftDomain = {"com.microsoft", 1};
constexpr Domain kStandardDomain = {"", 27};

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

struct Node {
  const OrtApi& api;
  const char* name;
  std::unique_ptr<Kernel> kernel;
};

/// Tells whoever reads the engine's log at its INFO level which nodes lastbit took.
void announce(const OrtApi& api, const OrtKernelInfo* info, const char* name) {
  const OrtLogger* logger = nullptr;
  OrtStatus* status = api.KernelInfo_GetLogger(info, &logger);
  if (status == nullptr) {
    const std::string message = std::string("lastbit ") + version() + " runs a " + name;
    status = api.Logger_LogMessage(logger, ORT_LOGGING_LEVEL_INFO, message.c_str(),
                                   ORT_TSTR("lastbit"), 0, "");
  }
  if (status != nullptr) api.ReleaseStatus(status);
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
    GetOutputTypeCount = [](Op) { return size_t{2}; };
    GetInputType = [](Op op, size_t index) { return of(op).type(index == kStateInput); };
    GetOutputType = [](Op op, size_t index) { return of(op).type(index == kStateOutput); };
    GetInputCharacteristic = [](Op op, size_t index) {
      return index < of(op).operator_.required_inputs ? INPUT_OUTPUT_REQUIRED
                                                      : INPUT_OUTPUT_OPTIONAL;
    };
    GetOutputCharacteristic = [](Op, size_t) { return INPUT_OUTPUT_REQUIRED; };
    GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
    CreateKernelV2 = create;
    KernelComputeV2 = compute;
    KernelDestroy = [](void* node) { delete static_cast<Node*>(node); };
  }

 private:
  static const Registration& of(const OrtCustomOp* op) {
    return *static_cast<const Registration*>(op);
  }

  static OrtStatus* create(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info,
                           void** node) {
    const Operator& chosen = of(op).operator_;
    return guarded(*api, chosen.name, [&] {
      *node = new Node{*api, chosen.name, chosen.make({*api, info})};
      announce(*api, info, chosen.name);
    });
  }

  static OrtStatus* compute(void* state, OrtKernelContext* engine) {
    const auto& node = *static_cast<const Node*>(state);
    return guarded(node.api, node.name, [&] {
      Run run(node.api, engine);
      node.kernel->compute(run);
    });
  }

  ONNXTensorElementDataType type(bool of_state) const { return of_state ? state_type_ : type_; }

  const Operator& operator_;
  const Domain& domain_;
  ONNXTensorElementDataType type_;
  ONNXTensorElementDataType state_type_;
};

/// Sessions refer to it for as long as they live, so it is never freed.
OrtCustomOpDomain* make_domain(const OrtApi& api, const Domain& domain) {
  constexpr auto kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  OrtCustomOpDomain* made = nullptr;
  check(api, api.CreateCustomOpDomain(domain.name, &made));
  const auto add = [&](const Operator& op, auto type, auto state_type) {
    check(api, api.CustomOpDomain_Add(made, new Registration(op, domain, type, state_type)));
  };
  for (const Operator& op : kOperators) {
    add(op, kFloat, kFloat);
    for (const auto type :
         {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16}) {
      add(op, type, type);
      if (op.has_wide_state) add(op, type, kFloat);
    }
  }
  return made;
}

void add_operators(const OrtApi& api, OrtSessionOptions* options) {
  static OrtCustomOpDomain* const kMicrosoft = make_domain(api, kMicrosoftDomain);
  static OrtCustomOpDomain* const kStandard = make_domain(api, kStandardDomain);
  const Domains chosen = choose_domains(api, options);
  if (chosen.microsoft) check(api, api.AddCustomOpDomain(options, kMicrosoft));
  if (chosen.standard) check(api, api.AddCustomOpDomain(options, kStandard));
}

}  // namespace
}  // namespace lastbit::onnxruntime

#ifdef _WIN32
#define LASTBIT_ENTRY __declspec(dllexport)
#else
#define LASTBIT_ENTRY __attribute__((visibility("default")))
#endif

// NOLINTNEXTLINE(readability-identifier-naming): the engine looks for this name.
extern "C" LASTBIT_ENTRY OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                      const OrtApiBase* base) {
  using namespace lastbit::onnxruntime;
  const OrtApi* api = base->GetApi(kApiVersion);
  if (api == nullptr) {
    return guarded(*base->GetApi(1), "ONNX Runtime",
                   [&] { refuse("version", "1.17 or later", base->GetVersionString()); });
  }
  return guarded(*api, "registration", [&] { add_operators(*api, options); });
}
