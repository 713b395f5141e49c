#pragma once

#include "lastbit/cast_rope.hpp"
#include "lastbit/causal_conv1d.hpp"
#include "lastbit/elementwise.hpp"
#include "lastbit/gated_delta_rule.hpp"
#include "lastbit/gdn_gating.hpp"
#include "lastbit/mamba3_siso.hpp"
#include "lastbit/residual.hpp"
#include "lastbit/rms_rope.hpp"
#include "lastbit/silu_pad_frames.hpp"
#include "lastbit/swiglu.hpp"

/// The one list of operations: it declares every backend's kernels and fills the catalog.
#define LASTBIT_FOR_EACH_OPERATION(X)                 \
  X(elementwise, ElementwiseArgs)                     \
  X(swiglu, SwigluArgs)                               \
  X(residual, ResidualArgs)                           \
  X(cast_rope, CastRopeArgs)                          \
  X(rms_rope, RmsRopeArgs)                            \
  X(silu_pad_frames, SiluPadFramesArgs)               \
  X(gdn_gating, GdnGatingArgs)                        \
  X(causal_conv1d, CausalConv1dArgs)                  \
  X(causal_conv1d_states, CausalConv1dStatesArgs)     \
  X(causal_conv1d_update, CausalConv1dUpdateArgs)     \
  X(causal_conv1d_backward, CausalConv1dBackwardArgs) \
  X(mamba3_siso, Mamba3SisoArgs)                      \
  X(gated_delta_rule, GatedDeltaRuleArgs)
