// Proves that lastbit.h mirrors the C++ headers. A new member goes at the end of both structs, past
// their old size, and is listed here.

#include <cstddef>
#include <type_traits>

#include "c_api/bridge.hpp"
#include "lastbit/operations.hpp"
#include "lastbit/self_test.hpp"

namespace lastbit::detail::c_api {
namespace {

/// Asserts that the C struct holds the C++ one after `header` bytes, given M(member) for each.
#define MIRRORS(CStruct, CppStruct, header, ...)                                    \
  static_assert([]<class C, class Cpp, size_t kHeader>() {                          \
    for (const bool same : {__VA_ARGS__}) {                                         \
      if (!same) return false;                                                      \
    }                                                                               \
    return sizeof(C) == kHeader + sizeof(Cpp) && std::is_trivially_copyable_v<Cpp>; \
  }.operator()<CStruct, CppStruct, header>())
#define M(member)                                            \
  (offsetof(C, member) == kHeader + offsetof(Cpp, member) && \
   sizeof(C::member) == sizeof(Cpp::member))

MIRRORS(lb_tensor, Tensor, 0, M(data), M(dtype), M(device), M(rank), M(shape[LB_MAX_RANK]),
        M(strides[LB_MAX_RANK]));
MIRRORS(lb_mamba3_state, Mamba3State, 0, M(angle), M(ssm), M(k), M(v), M(gamma));
MIRRORS(lb_context, Context, kHeaderBytes, M(backend), M(target), M(threads), M(parallel_for),
        M(pool), M(scratch), M(scratch_bytes), M(stream), M(device_error), M(min_work_per_thread),
        M(min_streaming_bytes));

MIRRORS(lb_elementwise_args, ElementwiseArgs, kHeaderBytes, M(x), M(divisor), M(y), M(function));
MIRRORS(lb_swiglu_args, SwigluArgs, kHeaderBytes, M(x), M(gate), M(value), M(y), M(math));
MIRRORS(lb_residual_args, ResidualArgs, kHeaderBytes, M(branch), M(scale), M(residual), M(y));
MIRRORS(lb_cast_rope_args, CastRopeArgs, kHeaderBytes, M(x), M(cos), M(sin), M(y));
MIRRORS(lb_rms_rope_args, RmsRopeArgs, kHeaderBytes, M(q), M(k), M(cos), M(sin), M(eps));
MIRRORS(lb_silu_pad_frames_args, SiluPadFramesArgs, kHeaderBytes, M(x), M(y), M(batch), M(frames),
        M(padding), M(front), M(math));
MIRRORS(lb_gdn_gating_args, GdnGatingArgs, kHeaderBytes, M(a), M(b), M(A_log), M(dt_bias), M(g),
        M(beta_out), M(beta), M(threshold), M(math));
MIRRORS(lb_causal_conv1d_args, CausalConv1dArgs, kHeaderBytes, M(x), M(weight), M(bias),
        M(residual), M(initial_state), M(cu_seqlens), M(seq_idx), M(y), M(final_state),
        M(activation), M(order), M(math), M(state_len));
MIRRORS(lb_causal_conv1d_states_args, CausalConv1dStatesArgs, kHeaderBytes, M(x), M(initial_state),
        M(cu_seqlens), M(final_state), M(state_len));
MIRRORS(lb_causal_conv1d_update_args, CausalConv1dUpdateArgs, kHeaderBytes, M(x), M(weight),
        M(bias), M(residual), M(state), M(state_indices), M(cache_seqlens), M(y), M(activation),
        M(order), M(math));
MIRRORS(lb_causal_conv1d_backward_args, CausalConv1dBackwardArgs, kHeaderBytes, M(x), M(weight),
        M(bias), M(residual), M(initial_state), M(cu_seqlens), M(seq_idx), M(dy), M(d_final_state),
        M(dx), M(d_weight), M(d_bias), M(d_residual), M(d_initial_state), M(activation), M(order),
        M(math), M(state_len));
MIRRORS(lb_mamba3_siso_args, Mamba3SisoArgs, kHeaderBytes, M(Q), M(K), M(V), M(ADT), M(DT), M(Trap),
        M(Q_bias), M(K_bias), M(Angles), M(D), M(Z), M(cu_seqlens), M(initial_state), M(y),
        M(final_state), M(angles), M(math));
MIRRORS(lb_gated_delta_rule_args, GatedDeltaRuleArgs, kHeaderBytes, M(q), M(k), M(v), M(g), M(beta),
        M(initial_state), M(cu_seqlens), M(state_indices), M(y), M(final_state), M(scale),
        M(l2norm), M(math));

// The three standard libraries all put an optional's flag after its value; a test checks that.
static_assert(sizeof(lb_optional_int) == sizeof(std::optional<int64_t>));
static_assert(sizeof(lb_optional_real) == sizeof(std::optional<double>));

constexpr bool same(int c, auto cpp) { return c == static_cast<int>(cpp); }

// Enumerators only ever join at the end, so the last one of each stands for all; a test has the
// rest.
static_assert(same(LB_SELF_TEST_FAILED, Code::self_test_failed) && same(LB_I64, DType::i64) &&
              same(LB_DEVICE_CUDA, Device::cuda) && same(LB_BACKEND_CUDA, Backend::cuda) &&
              same(LB_TARGET_RVV, Target::rvv) && same(LB_MATH_PORTABLE, Math::portable) &&
              same(LB_ACTIVATION_SILU, Activation::silu) &&
              same(LB_ORDER_BIAS_FIRST, Order::bias_first) &&
              same(LB_ANGLES_TANH_WRAPPED, AngleMode::tanh_wrapped) &&
              same(LB_FUNCTION_SILU_PORTABLE, Function::silu_portable));
static_assert(same(LB_RANK_ABSENT, Tensor::kAbsent) &&
              same(LB_SELF_TEST_SCRATCH_BYTES, kSelfTestScratchBytes));

}  // namespace
}  // namespace lastbit::detail::c_api
