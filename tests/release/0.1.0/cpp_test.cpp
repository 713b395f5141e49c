// The C++ interface of release 0.1.0: names, types, order and defaults. Most of the test is that
// this file compiles; the library's own functions are among the recorded symbols too.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <type_traits>

#include "lastbit/cast_rope.hpp"
#include "lastbit/catalog.hpp"
#include "lastbit/causal_conv1d.hpp"
#include "lastbit/context.hpp"
#include "lastbit/convert.hpp"
#include "lastbit/elementwise.hpp"
#include "lastbit/gated_delta_rule.hpp"
#include "lastbit/gdn_gating.hpp"
#include "lastbit/lastbit.hpp"
#include "lastbit/mamba3_siso.hpp"
#include "lastbit/math.hpp"
#include "lastbit/names.hpp"
#include "lastbit/operation.hpp"
#include "lastbit/operations.hpp"
#include "lastbit/residual.hpp"
#include "lastbit/rms_rope.hpp"
#include "lastbit/self_test.hpp"
#include "lastbit/silu_pad_frames.hpp"
#include "lastbit/status.hpp"
#include "lastbit/swiglu.hpp"
#include "lastbit/tensor.hpp"

namespace lastbit::test {
namespace {

template <class Enum>
constexpr bool counts_up(std::initializer_list<Enum> values) {
  int expected = 0;
  return std::ranges::all_of(values,
                             [&](Enum value) { return static_cast<int>(value) == expected++; });
}

static_assert(counts_up({Role::input, Role::index, Role::output, Role::inout}));
static_assert(counts_up({Presence::required, Presence::optional}));
static_assert(counts_up({OptionType::math, OptionType::function, OptionType::activation,
                         OptionType::order, OptionType::angles, OptionType::boolean,
                         OptionType::integer, OptionType::optional_integer, OptionType::real,
                         OptionType::optional_real}));
static_assert(counts_up({Activation::identity, Activation::relu, Activation::silu}));
static_assert(counts_up({Order::bias_last, Order::bias_first}));
static_assert(counts_up({Backend::automatic, Backend::scalar, Backend::simd, Backend::cuda}));
static_assert(counts_up({Target::best, Target::avx2, Target::avx512, Target::neon, Target::sve,
                         Target::rvv}));
static_assert(counts_up({AngleMode::raw, AngleMode::tanh_wrapped}));
static_assert(counts_up({Math::automatic, Math::cuda_fast, Math::cuda_precise, Math::portable}));
static_assert(counts_up({Function::identity, Function::ex2_ftz, Function::rcp_ftz,
                         Function::rsqrt_ftz, Function::ex2_approx, Function::rsqrt_approx,
                         Function::div_full, Function::exp_fast, Function::sigmoid_fast,
                         Function::silu_fast, Function::exp_precise, Function::log_precise,
                         Function::sin_precise, Function::cos_precise, Function::sigmoid_precise,
                         Function::silu_precise, Function::exp_portable, Function::sigmoid_portable,
                         Function::silu_portable}));
static_assert(counts_up({Code::ok, Code::invalid_argument, Code::invalid_dtype, Code::unavailable,
                         Code::out_of_memory, Code::device_error, Code::self_test_failed}));
static_assert(counts_up({DType::f32, DType::f16, DType::bf16, DType::i32, DType::i64}));
static_assert(counts_up({Device::cpu, Device::cuda}));

/// Given each member's offset plus 1, or 0 if its type or default differs: whether they come in
/// this order.
constexpr bool are_in_order(std::initializer_list<size_t> places) {
  return *places.begin() > 0 && std::ranges::is_sorted(places);
}

#define MEMBERS(Name, ...) \
  static_assert([]<class Struct>() { return are_in_order({__VA_ARGS__}); }.operator()<Name>())
#define PLACE_IF(name, Type, holds) \
  (std::is_same_v<decltype(Struct::name), Type> && (holds) ? offsetof(Struct, name) + 1 : 0)
#define M(name, Type, ...) \
  PLACE_IF(name, Type, Struct{}.name == std::type_identity_t<Type>(__VA_ARGS__))
#define T(name) PLACE_IF(name, Tensor, !Struct{}.name.present())
#define S(name) PLACE_IF(name, Mamba3State, !Struct{}.name.ssm.present())

MEMBERS(CastRopeArgs, T(x), T(cos), T(sin), T(y));
MEMBERS(CausalConv1dArgs, T(x), T(weight), T(bias), T(residual), T(initial_state), T(cu_seqlens),
        T(seq_idx), T(y), T(final_state), M(activation, Activation, Activation::identity),
        M(order, Order, Order::bias_last), M(math, Math, Math::automatic),
        M(state_len, std::optional<int64_t>, std::nullopt));
MEMBERS(CausalConv1dStatesArgs, T(x), T(initial_state), T(cu_seqlens), T(final_state),
        M(state_len, std::optional<int64_t>, std::nullopt));
MEMBERS(CausalConv1dUpdateArgs, T(x), T(weight), T(bias), T(residual), T(state), T(state_indices),
        T(cache_seqlens), T(y), M(activation, Activation, Activation::identity),
        M(order, Order, Order::bias_last), M(math, Math, Math::automatic));
MEMBERS(CausalConv1dBackwardArgs, T(x), T(weight), T(bias), T(residual), T(initial_state),
        T(cu_seqlens), T(seq_idx), T(dy), T(d_final_state), T(dx), T(d_weight), T(d_bias),
        T(d_residual), T(d_initial_state), M(activation, Activation, Activation::identity),
        M(order, Order, Order::bias_last), M(math, Math, Math::automatic),
        M(state_len, std::optional<int64_t>, std::nullopt));
MEMBERS(Context, M(backend, Backend, Backend::automatic), M(target, Target, Target::best),
        M(threads, int, 0), M(parallel_for, ParallelFor, nullptr), M(pool, void*, nullptr),
        M(scratch, void*, nullptr), M(scratch_bytes, size_t, 0), M(stream, void*, nullptr),
        M(device_error, int32_t*, nullptr), M(min_work_per_thread, int64_t, int64_t{1} << 17),
        M(min_streaming_bytes, int64_t, int64_t{16} << 20));
MEMBERS(ElementwiseArgs, T(x), T(divisor), T(y), M(function, Function, Function::identity));
MEMBERS(GatedDeltaRuleArgs, T(q), T(k), T(v), T(g), T(beta), T(initial_state), T(cu_seqlens),
        T(state_indices), T(y), T(final_state), M(scale, std::optional<double>, std::nullopt),
        M(l2norm, bool, false), M(math, Math, Math::automatic));
MEMBERS(GdnGatingArgs, T(a), T(b), T(A_log), T(dt_bias), T(g), T(beta_out), M(beta, double, 1.0),
        M(threshold, double, 20.0), M(math, Math, Math::automatic));
MEMBERS(Mamba3State, T(angle), T(ssm), T(k), T(v), T(gamma));
MEMBERS(Mamba3SisoArgs, T(Q), T(K), T(V), T(ADT), T(DT), T(Trap), T(Q_bias), T(K_bias), T(Angles),
        T(D), T(Z), T(cu_seqlens), S(initial_state), T(y), S(final_state),
        M(angles, AngleMode, AngleMode::raw), M(math, Math, Math::automatic));
MEMBERS(ResidualArgs, T(branch), T(scale), T(residual), T(y));
MEMBERS(RmsRopeArgs, T(q), T(k), T(cos), T(sin), M(eps, std::optional<double>, std::nullopt));
MEMBERS(SiluPadFramesArgs, T(x), T(y), M(batch, int64_t, 0), M(frames, int64_t, 0),
        M(padding, int64_t, 0), M(front, int64_t, 0), M(math, Math, Math::automatic));
MEMBERS(SwigluArgs, T(x), T(gate), T(value), T(y), M(math, Math, Math::automatic));

template <class Args>
constexpr bool is_operation(Status (* /*run*/)(const Args&, const Context&)) {
  return requires(Args & args, size_t & bytes) {
    { describe_outputs(args) } -> std::same_as<Status>;
    { scratch_size(args, Context{}, bytes) } -> std::same_as<Status>;
  };
}

static_assert(is_operation<CastRopeArgs>(cast_rope));
static_assert(is_operation<CausalConv1dArgs>(causal_conv1d));
static_assert(is_operation<CausalConv1dStatesArgs>(causal_conv1d_states));
static_assert(is_operation<CausalConv1dUpdateArgs>(causal_conv1d_update));
static_assert(is_operation<CausalConv1dBackwardArgs>(causal_conv1d_backward));
static_assert(is_operation<ElementwiseArgs>(elementwise));
static_assert(is_operation<GatedDeltaRuleArgs>(gated_delta_rule));
static_assert(is_operation<GdnGatingArgs>(gdn_gating));
static_assert(is_operation<Mamba3SisoArgs>(mamba3_siso));
static_assert(is_operation<ResidualArgs>(residual));
static_assert(is_operation<RmsRopeArgs>(rms_rope));
static_assert(is_operation<SiluPadFramesArgs>(silu_pad_frames));
static_assert(is_operation<SwigluArgs>(swiglu));

static_assert(kMaxRank == 6 && kNan32 == 0x7FFFFFFF && kNan16 == 0x7FFF && Tensor::kAbsent == -1 &&
              Tensor::kMalformed == -2 && Status::kCapacity >= 222 &&
              kSelfTestScratchBytes == 16384 && Call::kMaxArgsBytes >= sizeof(Mamba3SisoArgs));
static_assert(float_to_bf16(bf16_to_float(0x3F81)) == 0x3F81 && float_to_f16(f16_to_float(1)) == 1);
static_assert(size_of(DType::bf16) == 2 && is_float(DType::f16) && is_index(DType::i64));

TEST_CASE("release 0.1.0: a program that uses views and a call") {
  float values[] = {0, 1, 2, 3, 4, 5};
  const Tensor x = Tensor::contiguous(values, DType::f32, {2, 3}, Device::cpu);
  const Tensor y = Tensor::strided(values, DType::f32, Dims(x.shape, 2), {3, 1});
  const Tensor column = x.transpose(0, 1).select(0, 1).unsqueeze(0).slice(-1, 0, 2);
  CHECK((column.present() && !column.is_contiguous() && column.dims().rank == 2));
  CHECK((column.rows() == 1 && column.width() == 2 && column.step() == 3 && column.size() == 2));
  const Status status = elementwise({.x = x, .y = y, .function = Function::ex2_ftz});
  CHECK((status.ok() && status.code() == Code::ok && *status.message() == '\0'));
  CHECK(values[5] == evaluate(Function::ex2_ftz, 5));
}

TEST_CASE("release 0.1.0: a program that uses the catalog") {
  const Operation& operation = *find_operation("elementwise");
  const TensorField& x = operation.tensors[0];
  const TensorField& y = operation.tensors[2];
  const OptionField& option = operation.options[0];
  CHECK((operations()[0] == &operation && x.role == Role::input && x.is_read() && y.is_written()));
  CHECK((x.presence == Presence::required && std::string_view(y.in_place_of[0]) == x.name));
  CHECK(choices(option.type).size() == names(Function{}).size());

  float value = 3;
  size_t bytes = 1;
  Call call(operation);
  *call.input("x") = Tensor::contiguous(&value, DType::f32, {1});
  CHECK((call.set_choice(option.name, "ex2_ftz").ok() && !call.set_number("absent", 1).ok()));
  CHECK((call.describe_outputs().ok() && call.scratch_size({}, bytes).ok() && bytes == 0));
  call.output("y")->data = call.tensor(x).data;
  CHECK((call.run().ok() && value == 8 && call.at<Tensor>(y.offset).data == &value));

  ElementwiseArgs args;
  operation.construct(&args);
  CHECK((parse("function", name_of(Function::rcp_ftz), args.function).ok()));
  args.x = args.y = call.at<ElementwiseArgs>().x;
  CHECK((operation.scratch_size(&args, {}, bytes).ok() && operation.run(&args, {}).ok()));
  CHECK((operation.describe_outputs(&args).ok() && value == 0.125F));
}

#define LASTBIT_COUNT(name, Args) 1,
constexpr int kListed[] = {LASTBIT_FOR_EACH_OPERATION(LASTBIT_COUNT)};
static_assert(std::size(kListed) >= 13);

}  // namespace
}  // namespace lastbit::test
