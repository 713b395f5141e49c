// The C functions that belong to no operation: views, conversions, options and queries.

#include <bit>

#include "c_api/bridge.hpp"
#include "lastbit/convert.hpp"
#include "lastbit/names.hpp"
#include "lastbit/team.hpp"

using lastbit::Dims;
using lastbit::DType;
using lastbit::Target;
using lastbit::Tensor;

namespace {

lb_tensor to_c(const Tensor& tensor) { return std::bit_cast<lb_tensor>(tensor); }
Tensor from_c(const lb_tensor& tensor) { return std::bit_cast<Tensor>(tensor); }

/// A negative rank makes the view malformed.
Dims dims_of(const int64_t* values, int rank) {
  return {values, values == nullptr && rank > 0 ? -1 : rank};
}

}  // namespace

lb_tensor lb_absent() { return to_c({}); }

lb_tensor lb_contiguous(const void* data, lb_dtype dtype, int rank, const int64_t* shape) {
  return to_c(Tensor::contiguous(data, DType{dtype}, dims_of(shape, rank)));
}

lb_tensor lb_strided(const void* data, lb_dtype dtype, int rank, const int64_t* shape,
                     const int64_t* strides) {
  return to_c(Tensor::strided(data, DType{dtype}, dims_of(shape, rank), dims_of(strides, rank)));
}

lb_tensor lb_slice(lb_tensor tensor, int axis, int64_t begin, int64_t end) {
  return to_c(from_c(tensor).slice(axis, begin, end));
}

lb_tensor lb_select(lb_tensor tensor, int axis, int64_t index) {
  return to_c(from_c(tensor).select(axis, index));
}

lb_tensor lb_transpose(lb_tensor tensor, int first, int second) {
  return to_c(from_c(tensor).transpose(first, second));
}

lb_tensor lb_unsqueeze(lb_tensor tensor, int axis, int64_t length) {
  return to_c(from_c(tensor).unsqueeze(axis, length));
}

float lb_f16_to_float(uint16_t bits) { return lastbit::f16_to_float(bits); }
float lb_bf16_to_float(uint16_t bits) { return lastbit::bf16_to_float(bits); }
uint16_t lb_float_to_f16(float value) { return lastbit::float_to_f16(value); }
uint16_t lb_float_to_bf16(float value) { return lastbit::float_to_bf16(value); }

float lb_evaluate(lb_function function, float x, float divisor) {
  return lastbit::evaluate(lastbit::Function{function}, x, divisor);
}

lb_optional_int lb_int(int64_t value) { return {value, true}; }
lb_optional_real lb_real(double value) { return {value, true}; }

void lb_context_init(lb_context* context, size_t size) {
  const lastbit::detail::c_api::Sized<lastbit::Context> defaults{};
  lastbit::detail::c_api::initialise(context, size, &defaults, sizeof defaults);
}

lb_code lb_with_team(const lb_context* context, void (*body)(void* state, const lb_context* team),
                     void* state, lb_error* error) {
  namespace c_api = lastbit::detail::c_api;
  lastbit::Context converted;
  if (!c_api::read_context("with_team", context, converted, error)) return LB_INVALID_ARGUMENT;
  if (body == nullptr) return c_api::report(with_team(converted, nullptr, nullptr), error);
  const auto run = [&](const lastbit::Context& team) {
    const auto in_c =
        std::bit_cast<lb_context>(c_api::Sized<lastbit::Context>{sizeof *context, team});
    body(state, &in_c);
  };
  return c_api::report(with_team(converted, run), error);
}

const char* lb_version() { return lastbit::version(); }
bool lb_backend_is_available(lb_backend backend) { return is_available(lastbit::Backend{backend}); }
bool lb_target_is_available(lb_target target) { return is_available(Target{target}); }
bool lb_extension_is_available(lb_extension extension) {
  return is_available(lastbit::Extension{extension});
}
lb_target lb_best_target() { return static_cast<lb_target>(lastbit::best_target()); }
const char* lb_target_name(lb_target target) { return name_of(Target{target}); }
int lb_default_threads() { return lastbit::default_threads(); }
