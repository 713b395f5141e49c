#include "domains.hpp"

#include "node.hpp"

namespace lastbit::onnxruntime {
namespace {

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
  int found = 0;
  check(api, api.HasSessionConfigEntry(options, key, &found));
  if (found == 0) return std::nullopt;
  size_t size = 0;
  check(api, api.GetSessionConfigEntry(options, key, nullptr, &size));
  std::string value(size, '\0');
  check(api, api.GetSessionConfigEntry(options, key, value.data(), &size));
  value.pop_back();
  return value;
}

}  // namespace

Domains choose_domains(const OrtApi& api, OrtSessionOptions* options) {
  if (const std::optional<std::string> named = entry(api, options, kDomainKey)) {
    const Domains chosen{.microsoft = *named == "com.microsoft", .standard = *named == "ai.onnx"};
    if (chosen.microsoft || chosen.standard) return chosen;
    refuse(kDomainKey, "com.microsoft or ai.onnx", *named);
  }
  const std::optional<std::string> disabled = entry(api, options, kDisabledKey);
  const std::string all = (disabled ? *disabled + ";" : "") + kFusionsIntoMicrosoft;
  check(api, api.AddSessionConfigEntry(options, kDisabledKey, all.c_str()));
  return {.microsoft = true, .standard = true};
}

}  // namespace lastbit::onnxruntime
