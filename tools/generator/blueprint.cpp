#include "generator/blueprint.hpp"

#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

constexpr Storage kMain = Storage::main;
constexpr Storage kParameter = Storage::parameter;
constexpr Storage kFloat = Storage::f32;

constexpr InputPlan kElementwise[] = {
    {"x", "R,D", Fill::gate},
    {"divisor", "R,D", Fill::factor, kMain, "divisor"},
};
constexpr InputPlan kSwiglu[] = {
    {"x", "R,2*D", Fill::gate_and_value, kMain, "!gate"},
    {"gate", "R,D", Fill::gate, kMain, "gate"},
    {"value", "R,D", Fill::factor, kMain, "gate"},
};
constexpr InputPlan kResidual[] = {
    {"branch", "R,D", Fill::data},
    {"scale", "D", Fill::factor, kParameter},
    {"residual", "R,D", Fill::data},
};
constexpr InputPlan kCastRope[] = {
    {"x", "B,T,H,D", Fill::data},
    {"cos", "Bc,T,1,C", Fill::cosine, kParameter, "C"},
    {"sin", "Bc,T,1,C", Fill::sine, kParameter, "C"},
};
constexpr InputPlan kRmsRope[] = {
    {"q", "B,T,H,D", Fill::data},
    {"k", "B,T,Hk,D", Fill::data, kMain, "Hk"},
    {"cos", "Bc,T,1,C", Fill::cosine, kParameter, "C"},
    {"sin", "Bc,T,1,C", Fill::sine, kParameter, "C"},
};
constexpr InputPlan kSiluPadFrames[] = {{"x", "B*F,C,1,H,W", Fill::gate}};
constexpr InputPlan kGdnGating[] = {
    {"a", "R,H", Fill::gate},
    {"b", "R,H", Fill::logit},
    {"A_log", "H", Fill::offset, kParameter},
    {"dt_bias", "H", Fill::offset, kParameter},
};
/// The forward pass takes the first five.
constexpr InputPlan kConvBackward[] = {
    {"x", "B,T,D", Fill::data},
    {"weight", "W,D", Fill::factor, kParameter},
    {"bias", "D", Fill::offset, kParameter, "bias"},
    {"residual", "B,T,D", Fill::data, kMain, "residual"},
    {"initial_state", "sequences,D,S", Fill::data, kMain, "initial_state"},
    {"dy", "B,T,D", Fill::data},
    {"d_final_state", "sequences,D,S", Fill::data, kMain, "d_final_state"},
};
constexpr InputPlan kConvStates[] = {kConvBackward[0], kConvBackward[4]};
constexpr InputPlan kConvUpdate[] = {
    kConvBackward[0],
    kConvBackward[1],
    kConvBackward[2],
    kConvBackward[3],
    {"state", "slots,D,S", Fill::data},
};
constexpr InputPlan kMamba3[] = {
    {"Q", "B,L,Hq,N", Fill::data},
    {"K", "B,L,Hq,N", Fill::key},
    {"V", "B,L,H,P", Fill::data},
    {"ADT", "B,H,L", Fill::log_decay, kFloat},
    {"DT", "B,H,L", Fill::fraction, kFloat},
    {"Trap", "B,H,L", Fill::logit},
    {"Q_bias", "H,N", Fill::offset, kParameter},
    {"K_bias", "H,N", Fill::offset, kParameter},
    {"Angles", "B,L,H,A", Fill::data, kFloat},
    {"D", "H", Fill::offset, kParameter, "D"},
    {"Z", "B,L,H,P", Fill::gate, kMain, "Z"},
    {"angle_state", "sequences,H,A", Fill::fraction, kFloat, "state"},
    {"ssm_state", "sequences,H,P,N", Fill::data, kFloat, "state"},
    {"k_state", "sequences,H,N", Fill::key, kMain, "state"},
    {"v_state", "sequences,H,P", Fill::data, kMain, "state"},
    {"gamma_state", "sequences,H", Fill::fraction, kFloat, "stream_state"},
};
constexpr InputPlan kGatedDeltaRule[] = {
    {"q", "B,T,H,K", Fill::data},
    {"k", "B,T,H,K", Fill::key},
    {"v", "B,T,HV,V", Fill::data},
    {"g", "B,T,HV", Fill::log_decay, kFloat},
    {"beta", "B,T,HV", Fill::fraction},
    {"initial_state", "slots,HV,K,V", Fill::data, kFloat, "initial_state"},
};

constexpr const char* kConvSizes = "B=2,T=37,D=48,W=4,S=W";
constexpr Blueprint kBlueprints[] = {
    {"elementwise", "R=8,D=200", "", "function=silu_fast", kElementwise},
    {"swiglu", "R=8,D=200", "gate", "", kSwiglu},
    {"residual", "R=8,D=200", "", "", kResidual},
    {"cast_rope", "B=2,T=5,H=3,D=64,C=D,Bc=1", "", "", kCastRope},
    {"rms_rope", "B=2,T=5,H=3,D=64,C=D,Hk=H,Bc=1", "", "eps=1e-6", kRmsRope},
    {"silu_pad_frames", "B=2,F=2,C=3,H=7,W=18", "", "padding=1,front=2", kSiluPadFrames},
    {"gdn_gating", "R=33,H=32", "", "", kGdnGating},
    {"causal_conv1d", kConvSizes, "bias,residual,initial_state,cu_seqlens,seq_idx", "",
     std::span(kConvBackward).first(5)},
    {"causal_conv1d_states", "B=2,T=37,D=48,S=4", "initial_state,cu_seqlens", "", kConvStates},
    {"causal_conv1d_update", "B=4,T=1,D=200,W=4,S=W", "bias,residual,state_indices,cache_seqlens",
     "", kConvUpdate},
    {"causal_conv1d_backward", kConvSizes,
     "bias,residual,initial_state,d_final_state,cu_seqlens,seq_idx", "", kConvBackward},
    {"mamba3_siso", "B=2,L=19,H=2,P=16,N=32,Hq=H,A=N/4", "D,Z,state,stream_state,cu_seqlens", "",
     kMamba3},
    {"gated_delta_rule", "B=2,T=19,H=2,K=32,V=K,HV=H", "initial_state,cu_seqlens,state_indices", "",
     kGatedDeltaRule},
};

}  // namespace

const Blueprint& blueprint_of(const Operation& operation) {
  for (const Blueprint& blueprint : kBlueprints) {
    if (std::string_view(blueprint.operation) == operation.name) return blueprint;
  }
  fail(operation.name, " has no blueprint in the generator");
}

}  // namespace lastbit::cases
