#pragma once

#include <onnxruntime_c_api.h>

namespace lastbit::onnxruntime {

struct Domains {
  bool microsoft;
  bool standard;
};

/// Those that the options' entry `lastbit.domain` names. Without it, both, and the options are
/// changed so that a model of either kind still loads.
Domains choose_domains(const OrtApi& api, OrtSessionOptions* options);

}  // namespace lastbit::onnxruntime
