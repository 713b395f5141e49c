#pragma once

// The arithmetic that the models are written in. Without faults it has the specification's
// roundings; with some, a faulty kernel's; as `float64` none at all; and as `noisy` random ones.
// Values travel as doubles, in which one float32 operation can be done and then rounded without a
// second error.

#include <cstdint>
#include <optional>

#include "cases/array.hpp"
#include "diagnosis/deadline.hpp"
#include "diagnosis/noise.hpp"
#include "diagnosis/variants.hpp"
#include "lastbit/math.hpp"

namespace lastbit::cases {

/// What an intermediate rounding applies to, in operations that have several.
enum class Site : uint8_t { other, input, table, product };
/// Which of a rotation's two products is fused into their sum.
enum class Fusion : uint8_t { none, cos, sin, first, second };

struct Pair {
  double first;
  double second;
};

class Arithmetic {
 public:
  /// `dtype` is that of the operation's main input.
  Arithmetic(DType dtype, Math math, Faults faults) : dtype_(dtype), math_(math), faults_(faults) {}
  static Arithmetic float64(Faults faults = 0);
  /// It is float64 too, and each step adds the error that a right kernel might have there.
  static Arithmetic noisy(const Noise& noise, Faults faults);

  /// Ask only where the answer can matter: the search tries just the faults that were asked about.
  bool has(Fault fault) {
    asked_ |= bit_of(fault);
    return (faults_ & bit_of(fault)) != 0;
  }
  Faults asked() const { return asked_; }
  int64_t steps() const { return steps_; }
  /// Past either, any step throws Exhausted.
  void limit(int64_t steps, const Deadline& deadline);
  DType main_dtype() const { return dtype_; }
  bool is_float64() const { return is_float64_; }
  /// For code that the specification itself runs with flush-to-zero.
  void set_flushing(bool flushing) { flushing_ = flushing; }

  double load(const Array& array, int64_t position);
  double parameter(const Array& array, int64_t position);
  uint32_t store(DType dtype, double value);

  /// An option's value, in float32.
  double constant(double value) const;
  double add(double a, double b) { return result(flush(a) + flush(b)); }
  double mul(double a, double b);
  double div(double a, double b) { return result(flush(a) / flush(b)); }
  double sqrt(double a);
  /// a * b + c where the specification fuses them.
  double fma(double a, double b, double c);
  /// a * b + c where it rounds the product, to `dtype`.
  double mul_add(double a, double b, double c, DType dtype = DType::f32);

  /// A rounding that the specification has.
  double round(DType dtype, double value, Site site = Site::other);
  /// One to the main dtype that only `fault` has.
  double round_if(Fault fault, double value);
  /// One to `dtype`.
  double round_if(Fault fault, double value, DType dtype);
  /// Roundings that only a kernel with 16-bit intermediates has. Like the next, they move only a
  /// noisy value.
  double narrowed(double value, int roundings = 1) {
    return noise_ ? noise_->narrowed(value, roundings) : value;
  }
  /// An error of up to `reach` that another right formula has.
  double blurred(double value, double reach) {
    return noise_ ? noise_->blurred(value, reach) : value;
  }
  /// A factor of a matrix product.
  double factor(DType dtype, double value);

  /// A term joins a sum, and two sums join.
  double accumulate(double a, double b, double sum);
  double join(double a, double b) { return as_accumulator(add(a, b)); }
  /// The sum of the products, or without `b` of `a`, if a fault gives it another order.
  std::optional<double> reordered(int64_t count, const double* a, const double* b = nullptr);
  /// For float64: a sum in whatever order, in an accumulator of so many significant bits.
  double in_any_order(const Sum& sum, int digits = 24) {
    return noise_ ? noise_->summed(sum, digits) : sum.total;
  }
  /// For float64: of the products, or without `b` of `a`.
  Sum sum_of(int64_t count, const double* a, const double* b);
  double dot32(int64_t count, const double* a, const double* b);
  double dot16(int64_t count, const double* a, const double* b);

  /// (first cos - second sin, first sin + second cos), with a cos and a sin for each result.
  /// Products that are not fused are rounded to `dtype`.
  Pair rotate(Pair x, Pair cos, Pair sin, DType dtype, Fusion specified);

  double exp(double x);
  /// The exponential of a scan, whose chunked form subtracts two running sums of the exponents.
  double decay(double x) { return exp(blurred(x, 128 * Noise::kStep * std::abs(x))); }
  /// A division in the flavour's way.
  double quotient(double a, double b);
  double sigmoid(double x) { return logistic(1, x); }
  double silu(double x);
  double silu_product(double x);
  double softplus(double x);
  double activate(GateFunction function, double x);
  double pow(double base, double exponent);
  /// A function that has no flavours.
  double apply(Function function, double x, double divisor = 1);

 private:
  void step() {
    if (++steps_ >= next_check_) check_limits();
  }
  void check_limits();
  double flush(double value);
  double result(double value);
  /// A function's float64 result, with an error of two steps of itself and of `more`.
  double function_result(double value, double more);
  double fused(double a, double b, double c);
  double as_accumulator(double value);
  double sequential_dot(int64_t count, const double* a, const double* b);
  double logistic(double numerator, double x) { return quotient(numerator, add(1, exp(-x))); }
  /// Math::automatic stands for the correctly rounded functions.
  Math flavour();

  DType dtype_;
  Math math_;
  Faults faults_;
  Faults asked_ = 0;
  int64_t steps_ = 0;
  int64_t most_steps_ = INT64_MAX;
  int64_t next_check_ = INT64_MAX;
  Deadline deadline_{0};
  bool is_float64_ = false;
  bool flushing_ = false;
  std::optional<Noise> noise_;
};

}  // namespace lastbit::cases
