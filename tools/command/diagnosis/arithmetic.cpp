#include "diagnosis/arithmetic.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "math/dot.hpp"
#include "math/orders.hpp"
#include "math/pow.hpp"

namespace lastbit::cases {
namespace {

bool is_subnormal(DType dtype, double value) {
  return value != 0 && std::abs(value) < smallest_normal(dtype);
}

uint32_t nearest_bits(DType dtype, double value) {
  return bits_of(dtype, static_cast<float>(value));
}
double nearest(DType dtype, double value) { return value_of(dtype, nearest_bits(dtype, value)); }

uint32_t truncated_bits(DType dtype, double value) {
  const uint32_t bits = nearest_bits(dtype, value);
  return std::abs(value_of(dtype, bits)) > std::abs(value) ? bits - 1 : bits;
}

double in_float64(Function function, double x, double divisor) {
  switch (function) {
    case Function::ex2_ftz:
    case Function::ex2_approx:
      return std::exp2(x);
    case Function::rcp_ftz:
      return 1 / x;
    case Function::rsqrt_ftz:
    case Function::rsqrt_approx:
      return 1 / std::sqrt(x);
    case Function::div_full:
      return x / divisor;
    case Function::log_precise:
      return std::log(x);
    case Function::sin_precise:
      return std::sin(x);
    case Function::cos_precise:
      return std::cos(x);
    case Function::sqrt_ftz:
    case Function::sqrt_precise:
      return std::sqrt(x);
    case Function::lg2_ftz:
    case Function::log2_precise:
      return std::log2(x);
    case Function::tanh_precise:
      return std::tanh(x);
    case Function::erf_precise:
      return std::erf(x);
    case Function::log1p_precise:
      return std::log1p(x);
    case Function::expm1_precise:
      return std::expm1(x);
    case Function::softplus_precise:
      return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case Function::gelu_precise:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Function::gelu_tanh_precise:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    default:
      return x;
  }
}

/// A size whose rounding shows in a function's usual formulas, as 1 does in 1 + erf(x).
double hidden_size(Function function, double x, double result) {
  switch (function) {
    case Function::gelu_precise:
    case Function::gelu_tanh_precise:
      return std::abs(x) / 2;
    case Function::sin_precise:
    case Function::cos_precise:
      return 2 + std::abs(x);
    case Function::ex2_ftz:
    case Function::ex2_approx:
      return result == 0 ? 0 : std::abs(x) * result / 2;
    case Function::log_precise:
    case Function::lg2_ftz:
    case Function::log2_precise:
    case Function::tanh_precise:
    case Function::erf_precise:
    case Function::softplus_precise:
      return 1;
    default:
      return 0;
  }
}

/// The faults that are no faults in a kernel with 16-bit intermediates.
constexpr Faults kIntermediateRoundings =
    bit_of(Fault::rounded_parameters) | bit_of(Fault::rounded_before_activation) |
    bit_of(Fault::rounded_before_residual) | bit_of(Fault::rounded_before_weight) |
    bit_of(Fault::rounded_before_bias) | bit_of(Fault::bf16_initial_state);

}  // namespace

Arithmetic Arithmetic::float64(Faults faults) {
  Arithmetic arithmetic(DType::f32, Math::automatic, faults);
  arithmetic.is_float64_ = true;
  return arithmetic;
}

Arithmetic Arithmetic::noisy(const Noise& noise, Faults faults) {
  Arithmetic arithmetic = float64(faults | bit_of(Fault::sequential_sum));  // It errs most.
  arithmetic.noise_ = noise;
  return arithmetic;
}

void Arithmetic::limit(int64_t steps, const Deadline& deadline) {
  most_steps_ = steps;
  deadline_ = deadline;
  next_check_ = 0;
}

void Arithmetic::check_limits() {
  constexpr int64_t kStepsBetweenClocks = 1 << 14;
  if (steps_ >= most_steps_) throw Exhausted{};
  deadline_.check();
  next_check_ = steps_ + kStepsBetweenClocks;
}

double Arithmetic::flush(double value) {
  if (!is_subnormal(DType::f32, value)) return value;
  if (is_float64_) return flushing_ && noise_ ? noise_->flushed(value) : value;
  return flushing_ || has(Fault::flushed_subnormals) ? std::copysign(0.0, value) : value;
}

double Arithmetic::constant(double value) const {
  return is_float64_ ? value : static_cast<float>(value);
}

double Arithmetic::result(double value) {
  step();
  return flush(noise_ ? noise_->in_float32(value) : constant(value));
}

double Arithmetic::function_result(double value, double more) {
  step();
  if (!noise_) return value;
  return noise_->flushed(noise_->blurred(value, 2 * Noise::kStep * (std::abs(value) + more)));
}

double Arithmetic::load(const Array& array, int64_t position) {
  step();
  const double value = array.value(position);
  const bool flushed = is_subnormal(array.dtype(), value) && has(Fault::flushed_subnormal_inputs);
  return flushed ? std::copysign(0.0, value) : value;
}

double Arithmetic::parameter(const Array& array, int64_t position) {
  return round_if(Fault::rounded_parameters, load(array, position));
}

uint32_t Arithmetic::store(DType dtype, double value) {
  step();
  uint32_t bits = nearest_bits(dtype, value);
  if (!is_float(dtype)) return bits;
  if (!std::isnan(value) && value_of(dtype, bits) != value) {
    const uint32_t below = truncated_bits(dtype, value);
    const bool is_tie = value_of(dtype, below) + value_of(dtype, below + 1) == 2 * value;
    if (has(Fault::truncated_store)) bits = below;
    if (is_tie && has(Fault::ties_away_store)) bits = below + 1;
  }
  if (is_subnormal(dtype, value_of(dtype, bits)) && has(Fault::flushed_subnormal_outputs)) {
    return nearest_bits(dtype, std::copysign(0.0, value));
  }
  return bits;
}

double Arithmetic::mul(double a, double b) {
  return flushing_ ? fused(a, b, -0.0) : result(flush(a) * flush(b));
}

double Arithmetic::sqrt(double a) { return result(std::sqrt(flush(a))); }

double Arithmetic::fused(double a, double b, double c) {
  if (is_float64_) {
    const double product = flush(a) * flush(b);  // Another kernel may round it.
    return result(blurred(product, Noise::kStep / 2 * std::abs(product)) + flush(c));
  }
  const auto operand = [&](double value) { return static_cast<float>(flush(value)); };
  return result((flushing_ ? detail::fma_ftz : detail::fma)(operand(a), operand(b), operand(c)));
}

double Arithmetic::fma(double a, double b, double c) {
  return has(Fault::unfused_fma) ? add(mul(a, b), c) : fused(a, b, c);
}

double Arithmetic::mul_add(double a, double b, double c, DType dtype) {
  return has(Fault::contracted_fma) ? fused(a, b, c) : add(round(dtype, mul(a, b)), c);
}

double Arithmetic::round(DType dtype, double value, Site site) {
  if (noise_) return narrowed(dtype == DType::f32 ? value : noise_->rounded(dtype, value));
  if (dtype == DType::f32 || is_float64_) return value;
  const double rounded = nearest(dtype, value);
  if (rounded == value || has(Fault::dropped_rounding) ||
      (site == Site::input && has(Fault::dropped_input_rounding)) ||
      (site == Site::table && has(Fault::dropped_table_rounding)) ||
      (site == Site::product && has(Fault::dropped_product_rounding))) {
    return value;
  }
  return has(Fault::truncated_intermediates) ? value_of(dtype, truncated_bits(dtype, value))
                                             : rounded;
}

double Arithmetic::round_if(Fault fault, double value) { return round_if(fault, value, dtype_); }

double Arithmetic::round_if(Fault fault, double value, DType dtype) {
  if (is_float64_) return (bit_of(fault) & kIntermediateRoundings) != 0 ? narrowed(value) : value;
  if (dtype == DType::f32) return value;
  // Once asked, a fault that is absent costs no rounding.
  if ((asked_ & ~faults_ & bit_of(fault)) != 0) return value;
  const double rounded = nearest(dtype, value);
  return rounded != value && has(fault) ? rounded : value;
}

double Arithmetic::factor(DType dtype, double value) {
  constexpr uint32_t kMask = detail::kTf32Bits;
  if (is_float64_ || dtype != DType::f32 || !std::isfinite(value)) return value;
  const uint32_t bits = nearest_bits(dtype, value);
  if (has(Fault::tf32_truncated)) return value_of(dtype, bits & kMask);
  // Ties go away from zero, as in cvt.rna.tf32.f32.
  return has(Fault::tf32_rounded) ? value_of(dtype, (bits + ~kMask / 2 + 1) & kMask) : value;
}

double Arithmetic::as_accumulator(double value) {
  return round_if(Fault::accumulate_16bit_products, round_if(Fault::accumulate_16bit, value));
}

double Arithmetic::accumulate(double a, double b, double sum) {
  if (is_float64_) return fused(narrowed(flush(a) * flush(b)), 1, sum);
  if (dtype_ != DType::f32 && has(Fault::accumulate_16bit_products)) {
    return join(nearest(dtype_, mul(a, b)), sum);
  }
  return as_accumulator(fma(a, b, sum));
}

double Arithmetic::sequential_dot(int64_t count, const double* a, const double* b) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum = accumulate(a[i], b[i], sum);
  return sum;
}

Sum Arithmetic::sum_of(int64_t count, const double* a, const double* b) {
  Sum sum;
  for (int64_t i = 0; i < count; ++i) b != nullptr ? sum.add(a[i], b[i]) : sum.add(a[i]);
  steps_ += count;
  step();
  return sum;
}

std::optional<double> Arithmetic::reordered(int64_t count, const double* a, const double* b) {
  if (is_float64_) return in_any_order(sum_of(count, a, b));
  if (has(Fault::float64_sum)) {
    double sum = 0;
    for (int64_t i = 0; i < count; ++i, step()) sum += b != nullptr ? a[i] * b[i] : a[i];
    return result(sum);
  }
  const bool is_pairwise = has(Fault::pairwise_sum);
  if (!has(Fault::halved_sum) && !is_pairwise) return std::nullopt;
  std::vector<double> terms(std::bit_ceil(static_cast<size_t>(count)));
  for (int64_t i = 0; i < count; ++i) {
    terms[static_cast<size_t>(i)] = b != nullptr ? mul(a[i], b[i]) : a[i];
  }
  for (size_t half = terms.size() / 2; half > 0; half /= 2) {
    for (size_t j = 0; j < half; ++j) {
      terms[j] =
          is_pairwise ? join(terms[2 * j], terms[2 * j + 1]) : join(terms[j], terms[j + half]);
    }
  }
  return terms[0];
}

double Arithmetic::dot32(int64_t count, const double* a, const double* b) {
  if (!is_float64_ && has(Fault::sequential_sum)) return sequential_dot(count, a, b);
  if (const auto sum = reordered(count, a, b)) return *sum;
  double sums[32] = {};
  for (int64_t i = 0; i < count; ++i) sums[i % 32] = accumulate(a[i], b[i], sums[i % 32]);
  for (int half = 16; half > 0; half /= 2) {
    for (int j = 0; j < half; ++j) sums[j] = join(sums[j], sums[j + half]);
  }
  return sums[0];
}

double Arithmetic::dot16(int64_t count, const double* a, const double* b) {
  if (!is_float64_ && has(Fault::sequential_sum)) return sequential_dot(count, a, b);
  if (const auto sum = reordered(count, a, b)) return *sum;
  double total = 0;
  for (int64_t first = 0; first < count; first += detail::kDotRun) {
    const int64_t run = std::min(detail::kDotRun, count - first);
    total = join(total, sequential_dot(run, a + first, b + first));
  }
  return total;
}

Pair Arithmetic::rotate(Pair x, Pair cos, Pair sin, DType dtype, Fusion specified) {
  Fusion fusion = specified;
  if (specified != Fusion::none && (has(Fault::unfused_fma) || has(Fault::unfused_rotation))) {
    fusion = Fusion::none;
  }
  if (has(Fault::contracted_fma)) fusion = Fusion::cos;
  if (has(Fault::contracted_fma_sin)) fusion = Fusion::sin;
  if (specified != Fusion::first && has(Fault::contracted_fma_first)) fusion = Fusion::first;
  if (has(Fault::contracted_fma_second)) fusion = Fusion::second;
  const auto product = [&](double a, double b) { return round(dtype, mul(a, b), Site::product); };
  const auto combine = [&](double own, double c, double other, double s, Fusion own_side) {
    if (fusion == Fusion::none) return add(product(own, c), product(other, s));
    if (fusion == Fusion::cos || fusion == own_side) return fused(own, c, product(other, s));
    return fused(other, s, product(own, c));
  };
  return {combine(x.first, cos.first, x.second, -sin.first, Fusion::first),
          combine(x.second, cos.second, x.first, sin.second, Fusion::second)};
}

Math Arithmetic::flavour() {
  if (is_float64_ || has(Fault::math_rounded)) return Math::automatic;
  if (math_ != Math::cuda_fast && has(Fault::math_cuda_fast)) return Math::cuda_fast;
  if (math_ != Math::cuda_precise && has(Fault::math_cuda_precise)) return Math::cuda_precise;
  return math_ != Math::portable && has(Fault::math_portable) ? Math::portable : math_;
}

double Arithmetic::exp(double x) {
  if (is_float64_) {
    const double power = std::exp(x);
    return function_result(power, power == 0 ? 0 : std::abs(x) * power / 2);
  }
  const Math math = flavour();
  if (math == Math::automatic) return result(std::exp(x));
  if (math == Math::cuda_fast) return apply(Function::exp_fast, x);
  return apply(math == Math::cuda_precise ? Function::exp_precise : Function::exp_portable, x);
}

double Arithmetic::quotient(double a, double b) {
  // A fast division flushes the reciprocal.
  if (noise_) return function_result(a * noise_->flushed(1 / b), 0);
  return flavour() == Math::cuda_fast ? apply(Function::div_full, a, b) : div(a, b);
}

double Arithmetic::softplus(double x) {
  if (is_float64_) return apply(Function::softplus_precise, x);
  return x > detail::kSoftplusThreshold ? x : apply(Function::log1p_precise, exp(x));
}

double Arithmetic::activate(GateFunction function, double x) {
  if (function == GateFunction::silu) return silu(x);
  if (function == GateFunction::sigmoid) return sigmoid(x);
  return apply(
      function == GateFunction::gelu ? Function::gelu_precise : Function::gelu_tanh_precise, x);
}

double Arithmetic::pow(double base, double exponent) {
  if (is_float64_) {
    const double power = std::pow(base, exponent);
    return function_result(power, power == 0 ? 0 : std::abs(power * std::log(std::abs(power))));
  }
  if (has(Fault::math_rounded)) return result(std::pow(base, exponent));
  return result(
      detail::pow_precise(static_cast<float>(flush(base)), static_cast<float>(flush(exponent))));
}

double Arithmetic::silu(double x) {
  return has(Fault::silu_as_product) ? mul(x, sigmoid(x)) : logistic(x, x);
}

double Arithmetic::silu_product(double x) {
  return has(Fault::silu_as_quotient) ? logistic(x, x) : mul(x, sigmoid(x));
}

double Arithmetic::apply(Function function, double x, double divisor) {
  if (is_float64_) {
    const double value = in_float64(function, x, divisor);
    return function_result(value, hidden_size(function, x, value));
  }
  const bool is_rsqrt = function == Function::rsqrt_ftz || function == Function::rsqrt_approx;
  if (is_rsqrt && has(Fault::ieee_rsqrt)) return div(1, sqrt(x));
  return result(
      evaluate(function, static_cast<float>(flush(x)), static_cast<float>(flush(divisor))));
}

}  // namespace lastbit::cases
