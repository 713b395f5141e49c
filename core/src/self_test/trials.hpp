#pragma once

// The calls of the self-test and the digests of their outputs. Widths are odd and above 16, to
// reach both the whole vectors and the tail of every SIMD target.

#include <cstdint>

namespace lastbit::detail {

struct TrialInput {
  const char* name;
  uint8_t shape[5];  // Ends at the first zero.
};

struct TrialOption {
  const char* name;
  const char* choice;  // Null for a number.
  float number = 0;
};

struct Trial {
  const char* operation;
  TrialInput inputs[11];  // These lists end at the first null name.
  TrialOption options[4];
  const char* swept;    // An option that takes each of its values in turn, or null.
  bool special_values;  // Whether the inputs include subnormals, infinities and the like.
  uint32_t digests[3];  // In f32, f16 and bf16.
};

// clang-format off
inline constexpr Trial kTrials[] = {
    {"elementwise", {{"x", {197}}}, {}, "function", true,
     {0x73DFAAFD, 0xF26D8645, 0x97E11560}},
    {"elementwise", {{"x", {197}}, {"divisor", {197}}}, {{"function", "div_full"}}, nullptr, true,
     {0x8536D4DD, 0xB9F24A8D, 0xB5708A4E}},
    {"swiglu", {{"x", {3, 74}}}, {}, "math", true,
     {0x8091101E, 0x665C235D, 0x15DF1001}},
    {"residual", {{"branch", {3, 37}}, {"scale", {37}}, {"residual", {3, 37}}}, {}, nullptr, true,
     {0x6CE73105, 0x69079C9F, 0xE9973D6A}},
    {"cast_rope", {{"x", {1, 2, 2, 41}}, {"cos", {1, 2, 1, 38}}, {"sin", {1, 2, 1, 38}}}, {},
     nullptr, true,
     {0xF229855B, 0x93019634, 0xF229855B}},
    {"rms_rope",
     {{"q", {1, 2, 2, 41}}, {"k", {1, 2, 1, 41}}, {"cos", {1, 2, 1, 38}}, {"sin", {1, 2, 1, 38}}},
     {{"eps", nullptr, 0x1p-20F}}, nullptr, false,
     {0xCB09CAA4, 0x1F732118, 0xD02D9951}},
    {"silu_pad_frames", {{"x", {2, 1, 1, 2, 19}}},
     {{"batch", nullptr, 1}, {"frames", nullptr, 2}, {"padding", nullptr, 1}, {"front", nullptr, 1}},
     "math", true,
     {0x32D17400, 0x386D1BBE, 0x18B43F4E}},
    {"gdn_gating", {{"a", {2, 19}}, {"b", {2, 19}}, {"A_log", {19}}, {"dt_bias", {19}}},
     {{"beta", nullptr, 0.75F}}, "math", true,
     {0x4C31BCD0, 0x97A25FB2, 0x9E8A67EB}},
    {"causal_conv1d",
     {{"x", {1, 6, 19}}, {"weight", {4, 19}}, {"bias", {19}}, {"residual", {1, 6, 19}},
      {"initial_state", {1, 19, 3}}},
     {{"activation", "silu"}}, "math", false,
     {0xBA4261BC, 0x0232C4AA, 0x288D5A0B}},
    {"causal_conv1d", {{"x", {1, 9, 19}}, {"weight", {2, 19}}, {"bias", {19}}},
     {{"order", "bias_first"}}, "activation", true,
     {0xB2C00DFD, 0x0051E48D, 0x37040A93}},
    {"causal_conv1d_states", {{"x", {1, 2, 19}}, {"initial_state", {1, 19, 3}}}, {}, nullptr, true,
     {0xCAE65C91, 0xB09723B1, 0x333322F2}},
    {"causal_conv1d_update",
     {{"x", {2, 1, 19}}, {"weight", {4, 19}}, {"bias", {19}}, {"state", {2, 19, 3}}},
     {{"activation", "silu"}}, "math", false,
     {0xC0D2D9A6, 0x3C4FB0BA, 0xDEA63D74}},
    {"causal_conv1d_backward",
     {{"x", {1, 18, 19}}, {"weight", {3, 19}}, {"bias", {19}}, {"initial_state", {1, 19, 2}},
      {"dy", {1, 18, 19}}},
     {}, "activation", false,
     {0x712D08A8, 0xE541AB86, 0xEBBF8C8A}},
    {"mamba3_siso",
     {{"Q", {1, 3, 1, 19}}, {"K", {1, 3, 1, 19}}, {"V", {1, 3, 1, 17}}, {"ADT", {1, 1, 3}},
      {"DT", {1, 1, 3}}, {"Trap", {1, 1, 3}}, {"Q_bias", {1, 19}}, {"K_bias", {1, 19}},
      {"Angles", {1, 3, 1, 5}}, {"D", {1}}, {"Z", {1, 3, 1, 17}}},
     {}, "angles", false,
     {0x24172B0F, 0x4F419F26, 0x65E6C72E}},
    {"gated_delta_rule",
     {{"q", {1, 3, 1, 19}}, {"k", {1, 3, 1, 19}}, {"v", {1, 3, 1, 17}}, {"g", {1, 3, 1}},
      {"beta", {1, 3, 1}}, {"initial_state", {1, 1, 19, 17}}},
     {{"l2norm", nullptr, 1}}, "math", false,
     {0x59603F5F, 0x7DE38FBF, 0x8E6D1C8C}},
};
// clang-format on

}  // namespace lastbit::detail
