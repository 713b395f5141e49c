// What the C interface adds to the C++ one. The programs in consumer/ run every operation from C.

#include <bit>
#include <cstring>
#include <string>

#include "lastbit/lastbit.h"
#include "lastbit/lastbit.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

bool says(const lb_error& error, const char* words) {
  return std::strstr(error.message, words) != nullptr;
}

/// A swiglu call in a struct of a later release.
struct Grown {
  lb_swiglu_args args;
  int64_t new_member;
  float x[4] = {0.3F, -1.7F, 1, 1};
  float y[2] = {9, 9};

  explicit Grown(size_t size = sizeof(lb_swiglu_args)) {
    const int64_t shapes[] = {4, 2};
    std::memset(&args, 0xEE, sizeof args);
    lb_swiglu_init(&args, size);
    args.x = lb_contiguous(x, LB_F32, 1, &shapes[0]);
    args.y = lb_contiguous(y, LB_F32, 1, &shapes[1]);
  }
  bool holds(Function silu) const {
    return y[0] == evaluate(silu, x[0]) && y[1] == evaluate(silu, x[1]);
  }
};

/// Runs a generated call through the C functions of its operation.
template <class CArgs, class Args>
void check_operation(const char* name, void (*init)(CArgs*, size_t),
                     lb_code (*run)(const CArgs*, const lb_context*, lb_error*)) {
  CAPTURE(name);
  const Operation& operation = *find_operation(name);
  CArgs args;
  void* const members = &args.struct_size + 1;
  init(&args, sizeof args);
  Call defaults(operation);
  std::memcpy(static_cast<void*>(&defaults.at<Args>()), members, sizeof(Args));
  CHECK(to_string(defaults) == to_string(Call(operation)));

  Source source(1, false);
  const Generator generate = find_generator(operation);
  if (generate == nullptr) return skip("this build leaves out the operation's tests");
  const Sample sample(generate(source));
  const Sample expected = result_of(sample.call);
  std::memcpy(members, &sample.call.at<Args>(), sizeof(Args));
  CHECK(run(&args, nullptr, nullptr) == LB_OK);
  CHECK_OK(outputs_fault(sample.call, expected.call));
}

TEST_CASE("C: every operation has the C++ defaults and results") {
#define CHECK_OPERATION(name, Args) \
  check_operation<lb_##name##_args, Args>(#name, lb_##name##_init, lb_##name);
  LASTBIT_FOR_EACH_OPERATION(CHECK_OPERATION)
}

TEST_CASE("C: optional numbers and enumerators are the C++ ones") {
  const auto integer = std::bit_cast<std::optional<int64_t>>(lb_int(-7));
  const auto real = std::bit_cast<std::optional<double>>(lb_real(0.5));
  CHECK(integer.value_or(0) == -7);
  CHECK(real.value_or(0) == 0.5);
  CHECK(!std::bit_cast<std::optional<double>>(lb_optional_real{0.5, false}).has_value());

  const auto named = []<class Enum>(Enum, std::initializer_list<int> values) {
    std::string joined;
    for (const int value : values) joined += std::string(name_of(static_cast<Enum>(value))) + " ";
    CHECK(values.size() == names(Enum{}).size());
    return joined;
  };
  CHECK(named(DType{}, {LB_F32, LB_F16, LB_BF16, LB_I32, LB_I64, LB_U8, LB_BOOLEAN, LB_E4M3,
                        LB_E5M2}) == "f32 f16 bf16 i32 i64 u8 boolean e4m3 e5m2 ");
  CHECK(named(Backend{}, {LB_BACKEND_AUTOMATIC, LB_BACKEND_SCALAR, LB_BACKEND_SIMD,
                          LB_BACKEND_CUDA}) == "automatic scalar simd cuda ");
  CHECK(named(Target{}, {LB_TARGET_BEST, LB_TARGET_AVX2, LB_TARGET_AVX512, LB_TARGET_NEON,
                         LB_TARGET_SVE, LB_TARGET_RVV}) == "best avx2 avx512 neon sve rvv ");
  CHECK(named(Math{}, {LB_MATH_AUTOMATIC, LB_MATH_CUDA_FAST, LB_MATH_CUDA_PRECISE,
                       LB_MATH_PORTABLE}) == "automatic cuda_fast cuda_precise portable ");
  CHECK(named(Activation{}, {LB_ACTIVATION_IDENTITY, LB_ACTIVATION_RELU, LB_ACTIVATION_SILU}) ==
        "identity relu silu ");
  CHECK(
      named(Function{},
            {LB_FUNCTION_IDENTITY,         LB_FUNCTION_EX2_FTZ,       LB_FUNCTION_RCP_FTZ,
             LB_FUNCTION_RSQRT_FTZ,        LB_FUNCTION_EX2_APPROX,    LB_FUNCTION_RSQRT_APPROX,
             LB_FUNCTION_DIV_FULL,         LB_FUNCTION_EXP_FAST,      LB_FUNCTION_SIGMOID_FAST,
             LB_FUNCTION_SILU_FAST,        LB_FUNCTION_EXP_PRECISE,   LB_FUNCTION_LOG_PRECISE,
             LB_FUNCTION_SIN_PRECISE,      LB_FUNCTION_COS_PRECISE,   LB_FUNCTION_SIGMOID_PRECISE,
             LB_FUNCTION_SILU_PRECISE,     LB_FUNCTION_EXP_PORTABLE,  LB_FUNCTION_SIGMOID_PORTABLE,
             LB_FUNCTION_SILU_PORTABLE,    LB_FUNCTION_SQRT_FTZ,      LB_FUNCTION_LG2_FTZ,
             LB_FUNCTION_TANH_PRECISE,     LB_FUNCTION_ERF_PRECISE,   LB_FUNCTION_LOG1P_PRECISE,
             LB_FUNCTION_SOFTPLUS_PRECISE, LB_FUNCTION_GELU_PRECISE,  LB_FUNCTION_GELU_TANH_PRECISE,
             LB_FUNCTION_SQRT_PRECISE,     LB_FUNCTION_EXPM1_PRECISE, LB_FUNCTION_LOG2_PRECISE}) ==
      "identity ex2_ftz rcp_ftz rsqrt_ftz ex2_approx rsqrt_approx div_full exp_fast sigmoid_fast "
      "silu_fast exp_precise log_precise sin_precise cos_precise sigmoid_precise silu_precise "
      "exp_portable sigmoid_portable silu_portable sqrt_ftz lg2_ftz tanh_precise erf_precise "
      "log1p_precise softplus_precise gelu_precise gelu_tanh_precise sqrt_precise expm1_precise "
      "log2_precise ");
  CHECK(named(ProductOrder{}, {LB_PRODUCT_ORDER_GPU, LB_PRODUCT_ORDER_TF32,
                               LB_PRODUCT_ORDER_PORTABLE}) == "gpu tf32 portable ");
  CHECK(named(GateFunction{}, {LB_GATE_FUNCTION_SILU, LB_GATE_FUNCTION_SIGMOID,
                               LB_GATE_FUNCTION_GELU, LB_GATE_FUNCTION_GELU_TANH}) ==
        "silu sigmoid gelu gelu_tanh ");
  CHECK(named(PadMode{}, {LB_PAD_MODE_REFLECT, LB_PAD_MODE_ZEROS, LB_PAD_MODE_REPLICATE}) ==
        "reflect zeros replicate ");
  CHECK(named(BinaryFunction{},
              {LB_BINARY_FUNCTION_ADD, LB_BINARY_FUNCTION_SUBTRACT, LB_BINARY_FUNCTION_MULTIPLY,
               LB_BINARY_FUNCTION_DIVIDE, LB_BINARY_FUNCTION_MINIMUM, LB_BINARY_FUNCTION_MAXIMUM,
               LB_BINARY_FUNCTION_GREATER}) ==
        "add subtract multiply divide minimum maximum greater ");
}

TEST_CASE("C: an older struct gets the defaults of the members that it lacks") {
  Grown call(offsetof(lb_swiglu_args, math));
  CHECK(call.args.math == 0xEE);
  CHECK(lb_swiglu(&call.args, nullptr, nullptr) == LB_OK);
  CHECK(call.holds(Function::silu_fast));

  call.args.y = lb_absent();
  CHECK(lb_swiglu_describe_outputs(&call.args, nullptr) == LB_OK);
  CHECK(call.args.y.shape[0] == 2);
  CHECK(call.args.math == 0xEE);

  lb_context context;
  std::memset(&context, 0, sizeof context);  // Zero is not a valid min_work_per_thread.
  lb_context_init(&context, offsetof(lb_context, min_work_per_thread));
  CHECK(context.min_work_per_thread == 0);
  Grown current;
  CHECK(lb_swiglu(&current.args, &context, nullptr) == LB_OK);
}

TEST_CASE("C: a newer struct is taken until a member that this release lacks is set") {
  Grown call(sizeof(lb_swiglu_args) + sizeof(int64_t));
  lb_error error;
  call.args.math = LB_MATH_PORTABLE;
  call.new_member += 1;
  CHECK(lb_swiglu(&call.args, nullptr, &error) == LB_INVALID_ARGUMENT);
  CHECK(says(error, "swiglu: args: expected only members that this release knows"));
  CHECK(call.y[0] == 9);
  call.new_member -= 1;
  CHECK(lb_swiglu(&call.args, nullptr, &error) == LB_OK);
  CHECK(error.message[0] == '\0');
  CHECK(call.holds(Function::silu_portable));
}

TEST_CASE("C: bad structs and pointers are refused") {
  Grown call;
  lb_error error;
  CHECK(lb_swiglu(nullptr, nullptr, &error) == LB_INVALID_ARGUMENT);
  CHECK(says(error, "swiglu: args: expected a struct, got a null pointer"));
  CHECK(lb_swiglu_scratch_size(&call.args, nullptr, nullptr, &error) == LB_INVALID_ARGUMENT);
  CHECK(says(error, "swiglu: bytes: expected a pointer"));
  const lb_context zeroed{};
  CHECK(lb_swiglu(&call.args, &zeroed, &error) == LB_INVALID_ARGUMENT);
  CHECK(says(error, "context: expected the struct_size that its init function sets, got 0"));
  for (const uint64_t size : {0ULL, 8ULL, 457ULL, 1ULL << 40}) {
    call.args.struct_size = size;
    CHECK(lb_swiglu(&call.args, nullptr, &error) == LB_INVALID_ARGUMENT);
    CHECK(says(error, "args: expected the struct_size"));
  }
  call.args.struct_size = offsetof(lb_swiglu_args, y.strides);
  CHECK(lb_swiglu(&call.args, nullptr, &error) == LB_INVALID_ARGUMENT);
  CHECK(says(error, "swiglu: y: expected a whole tensor"));
  call.args.struct_size = sizeof call.args;

  call.args.y.dtype = LB_I32;
  CHECK(lb_swiglu(&call.args, nullptr, &error) == LB_INVALID_DTYPE);
  call.args.y = lb_contiguous(call.y, LB_F32, 1, nullptr);
  CHECK(lb_swiglu(&call.args, nullptr, &error) == LB_INVALID_ARGUMENT);
  CHECK(says(error, "swiglu: y: expected a valid view"));
  CHECK(call.y[0] == 9);
}

TEST_CASE("C: a failed description leaves the outputs as they were") {
  const int64_t shape[] = {1, 2, 3};
  lb_causal_conv1d_backward_args args;
  lb_causal_conv1d_backward_init(&args, sizeof args);
  args.x = args.dy = lb_contiguous(nullptr, LB_F32, 3, shape);
  args.weight = lb_contiguous(nullptr, LB_F32, 2, shape + 1);
  args.d_final_state = args.weight;
  CHECK(lb_causal_conv1d_backward_describe_outputs(&args, nullptr) == LB_INVALID_ARGUMENT);
  CHECK(args.dx.rank == LB_RANK_ABSENT);
  args.d_final_state = lb_absent();
  CHECK(lb_causal_conv1d_backward_describe_outputs(&args, nullptr) == LB_OK);
  CHECK(args.dx.rank == 3);
}

TEST_CASE("C: views, conversions and queries") {
  const auto text = [](const lb_tensor& view) { return to_string(std::bit_cast<Tensor>(view)); };
  const float data[6] = {};
  const int64_t shape[] = {2, 3};
  const int64_t strides[] = {1, 2};
  const lb_tensor matrix = lb_contiguous(data, LB_F32, 2, shape);
  CHECK(text(lb_strided(data, LB_F16, 2, shape, strides)) == "f16[2, 3] strides [1, 2]");
  CHECK(text(lb_transpose(matrix, 0, -1)) == "f32[3, 2] strides [1, 3]");
  CHECK(text(lb_unsqueeze(matrix, 0, 5)) == "f32[5, 2, 3] strides [0, 3, 1]");
  CHECK(text(lb_slice(matrix, 1, 1, 3)) == "f32[2, 2] strides [3, 1]");
  CHECK(lb_select(matrix, 0, 1).data == data + 3);
  CHECK(lb_float_to_f16(1.5F) == 0x3E00);
  CHECK(lb_float_to_bf16(1.5F) == 0x3FC0);
  CHECK(lb_f16_to_float(0x3E00) == 1.5F);
  CHECK(lb_bf16_to_float(0x3FC0) == 1.5F);
  CHECK(lb_evaluate(LB_FUNCTION_DIV_FULL, 3, 2) == 1.5F);
  CHECK(std::string(lb_version()) == version());
  CHECK(lb_default_threads() == default_threads());
  CHECK(lb_backend_is_available(LB_BACKEND_SCALAR));
  CHECK(!lb_backend_is_available(200));
  CHECK(!lb_target_is_available(200));
  CHECK(std::string(lb_target_name(200)) == "unknown");
}

TEST_CASE("the self-test passes on every backend") {
  for (const Setting& setting : backend_settings()) {
    CAPTURE(setting.name);
    CHECK_OK(self_test(setting.context));
  }
}

}  // namespace
}  // namespace lastbit::test
