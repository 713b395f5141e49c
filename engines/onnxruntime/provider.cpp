// The library as a plugin execution provider. The engine offers it each node of a checked model,
// and runs those that it does not take. The model's operator definitions stay the engine's own.

#include <algorithm>
#include <vector>

#include "operators.hpp"

namespace lastbit::onnxruntime {
namespace {

/// The first in which a provider can bring kernels.
constexpr uint32_t kApiVersion = 24;
constexpr const char* kName = "LastbitExecutionProvider";

/// Set when the library is registered, before the engine calls anything else here.
const OrtApi* engine = nullptr;

void check(OrtStatus* status) { onnxruntime::check(*engine, status); }

/// As `ask`, for a list whose length another function gives.
template <class Item, class Count, class Fill, class Owner>
std::vector<const Item*> ask_list(Count count, Fill fill, const Owner* owner) {
  std::vector<const Item*> items(ask<size_t>(*engine, count, owner));
  check(fill(owner, items.data(), items.size()));
  return items;
}

struct ProvidedNode : OrtKernelImpl {
  ProvidedNode(const Operator& op, const OrtKernelInfo* info)
      : OrtKernelImpl{}, node(*engine, op, info) {
    ort_version_supported = kApiVersion;
    Compute = [](OrtKernelImpl* self, OrtKernelContext* context) noexcept {
      return static_cast<ProvidedNode*>(self)->node.compute(context);
    };
    Release = [](OrtKernelImpl* self) noexcept { delete static_cast<ProvidedNode*>(self); };
  }

  static OrtStatus* create(void* state, const OrtKernelInfo* info, OrtKernelImpl** made) {
    const auto& op = *static_cast<const Operator*>(state);
    return guarded(*engine, op.name, [&] { *made = new ProvidedNode(op, info); });
  }

  Node node;
};

void add_kernel(OrtKernelRegistry* registry, const Operator& op, const Domain& domain) {
  const OrtEpApi& api = *engine->GetEpApi();
  std::vector<const OrtDataType*> types;
  for (const ElementType& type : kElementTypes) {
    types.push_back(ask<const OrtDataType*>(*engine, api.GetTensorDataType, type.onnx));
  }
  const auto builder = owned(ask<OrtKernelDefBuilder*>(*engine, api.CreateKernelDefBuilder),
                             api.ReleaseKernelDefBuilder);
  check(api.KernelDefBuilder_SetOperatorType(builder.get(), op.name));
  check(api.KernelDefBuilder_SetDomain(builder.get(), domain.name));
  check(api.KernelDefBuilder_SetSinceVersion(builder.get(), domain.first_opset, domain.last_opset));
  check(api.KernelDefBuilder_SetExecutionProvider(builder.get(), kName));
  check(api.KernelDefBuilder_AddTypeConstraint(builder.get(), "T", types.data(), types.size()));
  if (op.has_state_type) {
    check(api.KernelDefBuilder_AddTypeConstraint(builder.get(), "S", types.data(), types.size()));
  }
  const auto kernel = owned(ask<OrtKernelDef*>(*engine, api.KernelDefBuilder_Build, builder.get()),
                            api.ReleaseKernelDef);
  check(api.KernelRegistry_AddKernel(registry, kernel.get(), ProvidedNode::create,
                                     const_cast<Operator*>(&op)));
}

bool is_served(const Operator& op, const OrtOpAttr* attribute) {
  const std::string_view name = ask<const char*>(*engine, engine->OpAttr_GetName, attribute);
  if (std::ranges::count(op.served_attributes, name) > 0) return true;
  return std::ranges::any_of(op.fixed_attributes, [&](const FixedAttribute& fixed) {
    if (fixed.name != name) return false;
    int64_t value = 0;
    ask<size_t>(*engine, engine->ReadOpAttr, attribute, ORT_OP_ATTR_INT, &value, sizeof value);
    return value == fixed.value;
  });
}

/// The engine extends its own operators without a new version, so a node with anything unknown is
/// left to it.
bool is_served(const Operator& op, const OrtNode* node) {
  return std::string_view(op.name) ==
             ask<const char*>(*engine, engine->Node_GetOperatorType, node) &&
         ask<size_t>(*engine, engine->Node_GetNumInputs, node) <= op.inputs &&
         ask<size_t>(*engine, engine->Node_GetNumOutputs, node) <= kOutputs &&
         std::ranges::all_of(
             ask_list<OrtOpAttr>(engine->Node_GetNumAttributes, engine->Node_GetAttributes, node),
             [&](const OrtOpAttr* attribute) { return is_served(op, attribute); });
}

/// One session's provider.
class Provider : public OrtEp {
 public:
  Provider() : OrtEp{} {
    for (const Operator* op : kOperators) {
      add_kernel(registry_.get(), *op, kMicrosoftDomain);
      add_kernel(registry_.get(), *op, kStandardDomain);
    }
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEp*) noexcept { return kName; };
    GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept -> OrtStatus* {
      *registry = static_cast<Provider*>(self)->registry_.get();
      return nullptr;
    };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* taken) noexcept {
      return guarded(*engine, kName, [&] { static_cast<Provider*>(self)->choose(graph, taken); });
    };
  }

 private:
  void choose(const OrtGraph* graph, OrtEpGraphSupportInfo* taken) const {
    for (const OrtNode* node :
         ask_list<OrtNode>(engine->Graph_GetNumNodes, engine->Graph_GetNodes, graph)) {
      const auto serves = [&](const Operator* op) { return is_served(*op, node); };
      // The look-up compares the domain, the version and the types.
      if (std::ranges::any_of(kOperators, serves) &&
          ask<const OrtKernelDef*>(*engine, api_.EpGraphSupportInfo_LookUpKernel, taken, node) !=
              nullptr) {
        check(api_.EpGraphSupportInfo_AddSingleNode(taken, node));
      }
    }
  }

  const OrtEpApi& api_ = *engine->GetEpApi();
  Owned<OrtKernelRegistry> registry_ = owned(
      ask<OrtKernelRegistry*>(*engine, api_.CreateKernelRegistry), api_.ReleaseKernelRegistry);
};

OrtStatus* offer_processor(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware,
                           size_t count, OrtEpDevice** devices, size_t room,
                           size_t* offered) noexcept {
  *offered = 0;
  for (const OrtHardwareDevice* device : std::span(hardware, count)) {
    if (room == 0 || engine->HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
    *offered = 1;
    return engine->GetEpApi()->CreateEpDevice(factory, device, nullptr, nullptr, devices);
  }
  return nullptr;
}

struct Factory : OrtEpFactory {
  Factory() : OrtEpFactory{} {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEpFactory*) noexcept { return kName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "lastbit"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return version(); };
    GetSupportedDevices = offer_processor;
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
                  size_t, const OrtSessionOptions*, const OrtLogger*, OrtEp** made) noexcept {
      // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): `guarded` catches it.
      return guarded(*engine, kName, [&] { *made = new Provider; });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* made) noexcept { delete static_cast<Provider*>(made); };
    // The tensors lie in the engine's own memory, so there is nothing to copy or to wait for.
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept -> OrtStatus* {
      *made = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the engine looks for these names.
LASTBIT_ENTRY OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                           OrtEpFactory** factories, size_t room, size_t* count) {
  return with_api(*base, kApiVersion, [&](const OrtApi& api) {
    if (room == 0) refuse("factories", "room for one", "none");
    engine = &api;
    factories[0] = new Factory;
    *count = 1;
  });
}

LASTBIT_ENTRY OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace lastbit::onnxruntime
